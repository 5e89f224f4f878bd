"""The command, run as a user runs it, on simulated files."""

import re
import shlex
import signal
import subprocess
import sys
import warnings
from functools import partial
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest
from distributed import LocalCluster
from sklearn.exceptions import ConvergenceWarning

from fasmtfl import FASMTFL, StudyModel, evaluate, load_model, make_cohort, save_model
from fasmtfl.cli import commands, main
from fasmtfl.cli.options import MODEL_NAMES, build_parser, parse
from fasmtfl.phantom import make_phantom
from fasmtfl.report import page
from fasmtfl.study.models import DEFAULT_MODELS, MODELS

MANUAL = Path(__file__).parents[1] / "docs"
STUDY = "features.csv --scores scores.csv --targets ADAS,MMSE"
QUICK = "--folds 3 --inner-folds 3 --jobs 1"


@pytest.fixture
def cohort(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cohort = make_cohort(120, 12, 2, missing=0.05)
    rows = np.arange(120)
    scores = cohort.Y.assign(age=60 + rows % 23, site=np.where(rows % 4 < 2, "a", "b"))
    scores.assign(family=rows // 2).sample(frac=1, random_state=0).to_csv("scores.csv")
    cohort.X.to_csv("features.csv")
    return cohort


@pytest.fixture
def no_report(monkeypatch):
    """Drawing takes most of a small run, and has tests of its own."""
    monkeypatch.setattr(page, "write_analysis", lambda _, path, **options: path.write_text("page"))


@pytest.fixture
def run(capsys):
    def call(line):
        try:
            status = main(line.split())
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return call


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def test_help_loads_no_numerical_library():
    code = "import sys; from fasmtfl.cli import main\ntry: main(['evaluate', '--help'])\n"
    code += "finally: print({'numpy', 'pandas', 'sklearn', 'matplotlib'} & set(sys.modules))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "--targets" in done.stdout
    assert done.stdout.endswith("set()\n")


def test_every_model_and_option_is_offered_and_documented():
    assert set(MODEL_NAMES) == set(MODELS)
    manual = (MANUAL / "command.md").read_text(encoding="utf-8")
    subcommands = build_parser()._subparsers._group_actions[0].choices.values()
    offered = {word for c in subcommands for word in re.findall(r"--[a-z][\w-]+", c.format_help())}
    assert offered - set(re.findall(r"--[a-z][\w-]+", manual)) == set()


def test_the_manuals_commands_parse():
    pages = [path.read_text(encoding="utf-8") for path in MANUAL.rglob("*.md")]
    blocks = re.findall(r"```sh\n(.*?)```", "".join(pages).replace("\\\n", ""), re.DOTALL)
    lines = re.findall(r"^fasmtfl (.*)", "".join(blocks), re.MULTILINE)
    used = {parse(shlex.split(line, comments=True)).command for line in lines}
    assert used == {"demo", "inspect", "evaluate", "fit", "predict", "validate"}


def test_evaluate_writes_what_the_library_computes(cohort, run):
    status, out, err = run(
        f"evaluate {STUDY} {QUICK} --models mtfl,ridge --seed 3 --site none --out results"
    )
    assert (status, err) == (0, "")
    scored = cohort.Y.notna().any(axis=1)
    expected = evaluate(
        cohort.X[scored],
        cohort.Y[scored],
        models=["mtfl", "ridge"],
        cv=3,
        inner_cv=3,
        random_state=3,
    )
    written = pd.read_csv("results/predictions.csv")
    assert list(written) == ["id", "fold", "model", "score", "observed", "predicted"]
    pd.testing.assert_frame_equal(written, expected.predictions, check_dtype=False)
    assert set(pd.read_csv("results/metrics.csv").model) == {"mtfl", "ridge"}
    top = pd.read_csv("results/biomarkers.csv").iloc[0]
    assert top.feature in cohort.biomarkers
    (row,) = re.findall(r"^ADAS  .*", out, re.MULTILINE)  # one table; the report has the rest
    r = expected.metrics.query("model == 'mtfl' and score == 'ADAS' and metric == 'CC'")["mean"]
    assert f"{r.item():.2f}" in row.split()
    assert "imulated" not in out + Path("results/report.html").read_text(encoding="utf-8")


def test_a_score_with_two_observed_values_is_named_and_stops_nothing(cohort, run, no_report):
    scores = pd.read_csv("scores.csv", index_col=0)
    scores.assign(rare=pd.Series([3.5, 8.0], scores.index[:2])).to_csv("scores.csv")
    status, _, err = run(f"evaluate {STUDY},rare {QUICK} --stability 0 --out results")
    assert status == 0
    assert "rare" in err
    predicted = pd.read_csv("results/predictions.csv").predicted
    assert predicted.notna().all()


def test_few_groups_lower_the_folds_or_name_the_option(cohort, run, no_report):
    scores = pd.read_csv("scores.csv")
    scores.assign(family=scores.family % 4).fillna(20).to_csv("scores.csv", index=False)
    line = f"evaluate {STUDY} --groups family --site none --models ridge --jobs 1 --out results"
    status, _, err = run(line)
    assert status == 1
    assert "only 4 groups. Lower --folds" in err
    assert run(f"{line} --folds 4 --permutations 19")[::2] == (0, "")
    assert pd.read_csv("results/predictions.csv").fold.nunique() == 4


def test_options_reach_the_analysis(cohort, run):
    status, _, err = run(
        f"evaluate {STUDY} {QUICK} --models fas,ridge --reference ridge --repeats 2 "
        "--covariates age,site --groups family --exclude Left-* --where site!=c --missing -4,-1 "
        "--graph partial --threshold 0.3 --penalty laplacian --binary-edges --lambda1 5,10 "
        "--lambda2 1 --ridge 0 --stability 4 --permutations 19 --blocks site --out results"
    )
    assert (status, err) == (0, "")
    predictions = pd.read_csv("results/predictions.csv")
    first = predictions[predictions.fold < 3]
    family = (first.id.str[4:].astype(int) - 1) // 2
    assert predictions.fold.nunique() == 6
    assert (first.groupby(family).fold.nunique() == 1).all()
    tuning = pd.read_csv("results/tuning.csv").query("model == 'fas'")
    assert set(tuning.lambda1) <= {5, 10}
    assert set(tuning.lambda2) == {1}
    kept = {name for name in cohort.X if not name.startswith("Left-")}
    for table in ("biomarkers", "stability", "correlations"):
        assert set(pd.read_csv(f"results/{table}.csv").feature) == kept
    assert set(pd.read_csv("results/comparison.csv").reference) == {"covariates", "ridge"}
    assert pd.read_csv("results/permutations.csv").p_value.min() == 0.05
    text = " ".join(Path("results/report.html").read_text(encoding="utf-8").split())
    for setting in [
        "laplacian penalty",
        "exceeds 0.3 in magnitude and whose partial",
        "only each link&#39;s sign",
        "19 permutations of whole groups within sites",
        "candidates for lambda1 were 5 and 10",
        "included age and site without a penalty",
    ]:
        assert setting in text


def test_demo_is_labelled_and_never_replaces_an_earlier_one(tmp_path, monkeypatch, run):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(commands, "make_cohort", partial(make_cohort, 100, 12, 1))
    Path("fasmtfl-demo").mkdir()
    status, out, _ = run(f"demo {QUICK}")
    assert status == 0
    assert out.startswith("Simulated data")
    assert not list(Path("fasmtfl-demo").iterdir())
    text = Path("fasmtfl-demo-2/report.html").read_text(encoding="utf-8")
    assert "Simulated data" in text
    assert "What the blend is made of" in text


def test_fit_and_predict_match_the_library(cohort, run):
    assert run(f"fit {STUDY} --jobs 1 --site none --out model")[0] == 0
    cohort.X.iloc[[7], ::-1].to_csv("new.csv")
    assert run("predict model new.csv --out plain")[0] == 0
    assert run("predict model new.csv --intervals 0.8 --out bounded")[0] == 0
    assert "infinite" in run("predict model new.csv --intervals 0.999 --out unbounded")[2]
    scored = cohort.Y.notna().any(axis=1)
    model, new = StudyModel().fit(cohort.X[scored], cohort.Y[scored]), cohort.X.iloc[[7]]
    plain, bounded = pd.read_csv("plain"), pd.read_csv("bounded")
    assert load_model("model").model == "blend"
    assert list(plain) == ["id", "ADAS", "MMSE"]
    assert plain.id.tolist() == ["sim-0008"]
    np.testing.assert_allclose(plain[["ADAS", "MMSE"]], model.predict(new), rtol=1e-5)
    for side, bound in zip(("lower", "upper"), model.predict_interval(new, 0.8), strict=True):
        np.testing.assert_allclose(bounded[[f"ADAS_{side}", f"MMSE_{side}"]], bound, rtol=1e-4)


def test_predict_takes_a_model_saved_from_python(cohort, run):
    model = FASMTFL().fit(cohort.X, cohort.Y.ADAS)
    save_model(model, "named")
    save_model(FASMTFL().fit(cohort.X.to_numpy(), cohort.Y), "unnamed")
    assert run("predict named features.csv --out p.csv")[0] == 0
    np.testing.assert_allclose(pd.read_csv("p.csv").ADAS, model.predict(cohort.X))
    assert "no intervals" in run("predict named features.csv --intervals --out q.csv")[2]
    assert "fitted on an array" in run("predict unnamed features.csv --out q.csv")[2]
    assert not Path("q.csv").exists()


def test_images_give_maps_from_the_models_asked_for(tmp_path, monkeypatch, run):
    monkeypatch.chdir(tmp_path)
    phantom = make_phantom(60, voxel_size=12, radius=14, effect=3)
    # One side alone tells, so that a mirrored map would be noticed.
    x = np.argwhere(phantom.mask)[:, 0] * 12 + phantom.affine[0, 3]
    phantom.X[:, x > 0] = phantom.X[::-1, x > 0]
    for number, values in enumerate(phantom.X):
        volume = np.zeros(phantom.mask.shape, np.float32)
        volume[phantom.mask] = values
        nibabel.Nifti1Image(volume, phantom.affine).to_filename(f"sub-{number}.nii")
    ids = [f"sub-{number}" for number in range(60)]
    pd.DataFrame({"id": ids, "../up": phantom.Y[:, 0], "age": np.arange(60) % 7}).to_csv(
        "scores.csv", index=False
    )
    study = "sub-*.nii --scores scores.csv --targets ../up --covariates age"
    status, _, err = run(f"evaluate {study} {QUICK} --out default")
    assert (status, err) == (0, "")
    assert tuple(pd.read_csv("default/predictions.csv").model.unique()) == DEFAULT_MODELS
    assert run(f"evaluate {study} {QUICK} --models blend,rvm,ridge --out results")[0] == 0
    assert set(pd.read_csv("results/biomarkers.csv").model) == {"blend"}
    for name in (
        "weights_blend",
        "weights_rvm",
        "weights_ridge",
        "pattern_rvm",
        "correlation",
        "t",
        "t-fdr",
    ):
        image = nibabel.load(f"results/map-{name}__up.nii.gz")
        peak = np.unravel_index(image.get_fdata().argmax(), image.shape)
        assert np.linalg.norm((image.affine @ [*peak, 1])[:3] - [-28, -18, -20]) < 18
    assert "standardised weights of blend" in Path("results/report.html").read_text(
        encoding="utf-8"
    )
    assert run(f"fit {study} --model ridge --smooth 8 --out model")[0] == 0
    assert run("predict model sub-3.nii --scores scores.csv --out p.csv")[0] == 0
    assert pd.read_csv("p.csv").id.tolist() == ["sub-3"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("evaluate absent.csv --targets ADAS --out r", "absent.csv"),
        (f"evaluate {STUDY},IQ --out r", "IQ"),
        (f"evaluate {STUDY}", "--out"),
        (f"evaluate {STUDY} --models fas,svm --out r", "'svm'"),
        (f"evaluate {STUDY} --lambda1 -1,2 --out r", "not negative"),
        (f"evaluate {STUDY} --jobs 0 --out r", "--jobs"),
        (f"evaluate {STUDY} --groups site --out r", "only 2 groups"),
        (f"evaluate {STUDY} --blocks site --out r", "--permutations"),
        (f"evaluate {STUDY} --models ridge --penalty lasso --out r", "penalty"),
        (f"evaluate {STUDY} --models ridge --reference fas --out r", "reference"),
        (f"evaluate {STUDY} --atlas scores.csv --out r", "scores.csv"),
        (f"evaluate {STUDY} --smooth 8 --out r", "--smooth"),
        (f"evaluate {STUDY} --out scores.csv/r", "Cannot write"),
        (f"fit {STUDY} --out scores.csv --overwrite", "replace the input"),
        (
            "fit feat*.csv --scores scores.csv --targets ADAS --out features.csv --overwrite",
            "input",
        ),
        ("predict scores.csv features.csv --out p.csv", "not a fasmtfl model"),
        ("predict absent features.csv --out p.csv", "absent: No such file"),
        ("predict m features.csv --intervals 90 --out p.csv", "such as 0.9"),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(cohort, run, line, cause):
    before = contents()
    status, _, err = run(line)
    assert status in (1, 2)
    assert err.startswith("fasmtfl: error: ")
    assert err.count("\n") == 1
    assert cause in err
    assert contents() == before


def test_results_are_replaced_only_on_request(cohort, run, no_report):
    line = f"evaluate {STUDY} {QUICK} --models ridge --out results"
    assert run(f"{line} --stability 2")[0] == 0
    Path("results/notes.txt").write_text("mine")
    before = contents()
    status, out, err = run(line)
    assert (status, out) == (1, "")  # nothing was even read
    assert "--overwrite" in err
    assert contents() == before
    assert run(f"{line} --stability 0 --overwrite")[0] == 0
    assert Path("results/notes.txt").read_text() == "mine"
    assert not Path("results/stability.csv").exists()


def test_an_interrupt_while_writing_leaves_nothing(cohort, run, monkeypatch):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr(page, "write_analysis", interrupt)
    before = contents()
    assert run(f"evaluate {STUDY} {QUICK} --models ridge --out results")[0] == 130
    assert contents() == before


def test_sigterm_while_writing_leaves_nothing(cohort):
    code = (
        "import os, signal, sys; from fasmtfl.cli import main; from fasmtfl.report import page\n"
        "page.write_analysis = lambda *_, **__: signal.raise_signal(signal.SIGTERM)\n"
        "status = main(); print(os.environ['VECLIB_MAXIMUM_THREADS']); sys.exit(status)"
    )
    line = f"evaluate {STUDY} {QUICK} --models ridge --stability 0 --out results"
    before = contents()
    done = subprocess.run([sys.executable, "-c", code, *line.split()], capture_output=True)
    assert (done.returncode, done.stderr) == (143, b"fasmtfl: interrupted\n")
    assert done.stdout.endswith(b"\n1\n")
    assert contents() == before


def test_ctrl_c_ends_a_long_run(cohort):
    line = f"-m fasmtfl evaluate {STUDY} --repeats 1000 --jobs 2 --out results"
    before = contents()
    with subprocess.Popen(
        [sys.executable, *line.split()],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=partial(signal.signal, signal.SIGINT, signal.default_int_handler),
    ) as process:
        try:
            next(text for text in process.stdout if text.startswith("Using"))
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.5)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=30)[1] == "fasmtfl: interrupted\n"
        finally:
            process.kill()
    assert process.returncode == 130
    assert contents() == before


@pytest.mark.filterwarnings("always")
def test_each_warning_is_shown_once(cohort, run, monkeypatch):
    fit = StudyModel.fit_study

    def noisy_fit(self, *arguments, **named):
        for gap in (1, 2):
            warnings.warn(f"gap {gap}", ConvergenceWarning, stacklevel=1)
            warnings.warn("odd data", UserWarning, stacklevel=1)
        fit(self, *arguments, **named).converged_ = False
        return self

    monkeypatch.setattr(StudyModel, "fit_study", noisy_fit)
    status, _, err = run(f"evaluate {STUDY} {QUICK} --models ridge --out results")
    expected = ["ridge did not converge when fitted on all subjects.", "gap 1", "odd data"]
    assert status == 0
    assert err.splitlines() == [f"fasmtfl: warning: {text}" for text in expected]
    text = Path("results/report.html").read_text(encoding="utf-8")
    assert all(f"<li>{warning}</li>" in text for warning in expected)


def test_names_cannot_steer_the_terminal_or_a_spreadsheet(cohort, run, no_report):
    names = {"Left-Hippocampus": "=1+1", "lh_entorhinal_thickness": "red\x1b[31m"}
    cohort.X.rename(columns=names).to_csv("features.csv")
    status, out, _ = run(f"evaluate {STUDY} {QUICK} --include * --models ridge --out results")
    assert status == 0
    assert r"red\x1b[31m" in out
    for table in ("biomarkers", "correlations"):
        assert "'=1+1" in set(pd.read_csv(f"results/{table}.csv").feature)


def test_a_cluster_gives_the_same_results(cohort, run, no_report):
    line = f"evaluate {STUDY} {QUICK} --models mtfl,ridge"
    assert run(f"{line} --out here")[0] == 0
    options = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=2, processes=False, **options) as cluster:
        assert run(f"{line} --scheduler {cluster.scheduler_address} --out there")[0] == 0
        assert cluster.scheduler.transition_counter > 20
    for name in ("predictions.csv", "biomarkers.csv"):
        assert Path("here", name).read_bytes() == Path("there", name).read_bytes()


def test_stroke_regions(real_data, tmp_path, monkeypatch, run, no_report):
    monkeypatch.chdir(real_data / "stroke")
    study = "regions.csv --scores participants.tsv --targets nihss,gs_rankin_6isdeath"
    status, out, _ = run(f"evaluate {study} --models mtfl --jobs 1 --out {tmp_path}")
    assert status == 0
    assert "predict nihss and gs_rankin_6isdeath better than chance" in out
    r = pd.read_csv(tmp_path / "metrics.csv").query("metric == 'CC'").set_index("score")["mean"]
    assert r.nihss > 0.46
    assert r.gs_rankin_6isdeath > 0.39


def test_other_units_stop_a_prediction_unless_it_is_forced(cohort, run):
    assert run(f"fit {STUDY} --model ridge --out model")[0] == 0
    (cohort.X / 1000).to_csv("new.csv")
    status, _, err = run("predict model new.csv --out predicted.csv")
    assert (status, Path("predicted.csv").exists()) == (1, False)
    assert "other units" in err
    assert "--force" in err
    assert run("predict model new.csv --force --out predicted.csv")[0] == 0
    assert pd.read_csv("predicted.csv").MMSE.between(*cohort.Y.MMSE.agg(["min", "max"])).all()


@pytest.mark.parametrize("command", ["inspect {}", "fit {} --model ridge --out model"])
def test_a_gross_cell_is_named_without_an_evaluation(cohort, run, command):
    dirty = cohort.X.copy()
    dirty.loc[dirty.index[3], "Left-Hippocampus"] *= 1000
    dirty.to_csv("features.csv")
    status, _, err = run(command.format(STUDY))
    assert status == 0
    assert f"Left-Hippocampus of {dirty.index[3]}" in err


def test_a_file_that_holds_rows_says_so(cohort, run):
    assert "every subject" in run(f"fit {STUDY} --model kernel_ridge --out model")[2]
