"""Model files: identical predictions, no subject's data, and clear refusals. Data is simulated."""

import importlib
import inspect
import io
import json
import pkgutil
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from model_files.make import describe
from scipy import sparse
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, PredefinedSplit, RepeatedKFold

import fasmtfl
from fasmtfl import FASMTFL, FASMTFLCV, KernelRidgeCV, StudyModel, load_model, save_model
from fasmtfl.core.estimator import ScoreRegressor
from fasmtfl.core.stored import KINDS
from fasmtfl.io.cohort import load_new_subjects
from fasmtfl.io.recipe import ImageRecipe, TableRecipe
from fasmtfl.study.models import MODELS
from fasmtfl.study.own_model import OwnRegressor

KEPT = Path(__file__).parent / "model_files"
N_ROWS = 37
RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(N_ROWS, 6)), columns=list("abcdeé"))
Y = pd.DataFrame({"u": X["a"] + 0.3 * RNG.normal(size=N_ROWS), "v": X["b"] - X["é"]})
Y.iloc[3, 1] = np.nan
GRAPH = sparse.coo_array(np.eye(6, k=1) + np.eye(6, k=-1))


ESTIMATORS = [cls for cls in KINDS if issubclass(cls, ScoreRegressor) and cls is not OwnRegressor]


class OwnSplitter(KFold):
    pass


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rewrite(path, contents, **options):
    with zipfile.ZipFile(path, "w", **options) as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    return path


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model"
    save_model(FASMTFL(graph=GRAPH).fit(X, Y), path, recipe=TableRecipe.for_columns(X, Y))
    return path


@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize(
    "data", [(X, Y), (X.to_numpy(np.float32), Y["u"].to_numpy())], ids=["frames", "arrays"]
)
def test_every_estimator_predicts_the_same_after_loading(tmp_path, kind, data):
    model = kind()
    save_model(model.fit(*data), tmp_path / "first")
    loaded = load_model(tmp_path / "first")
    np.testing.assert_array_equal(loaded.predict(data[0]), model.predict(data[0]))
    assert vars(loaded).keys() == vars(model).keys()
    save_model(loaded, tmp_path / "second")
    assert members(tmp_path / "second") == members(tmp_path / "first")


@pytest.mark.parametrize("name", MODELS)
def test_every_model_of_a_study_keeps_its_intervals(tmp_path, name):
    model = StudyModel(name, covariates=["c"], cv=2).fit(X, Y)
    save_model(model, tmp_path / "model")
    loaded = load_model(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict_interval(X), model.predict_interval(X))
    if model.standardized_coef_ is not None:
        pd.testing.assert_frame_equal(loaded.biomarkers(), model.biomarkers())


def test_every_estimator_class_has_a_stable_name():
    for module in pkgutil.walk_packages(fasmtfl.__path__, "fasmtfl."):
        if module.name.startswith(
            ("fasmtfl.fas.", "fasmtfl.kernel.", "fasmtfl.blend.", "fasmtfl.study.")
        ):
            importlib.import_module(module.name)
    kinds = [ScoreRegressor]
    for kind in kinds:
        kinds += [sub for sub in kind.__subclasses__() if sub.__module__.startswith("fasmtfl.")]
    assert {kind for kind in kinds if not inspect.isabstract(kind)} == {*ESTIMATORS, OwnRegressor}
    assert len(set(KINDS.values())) == len(KINDS)


@pytest.mark.parametrize(
    "model",
    [
        FASMTFL(np.float32(2), graph=GRAPH, covariates=pd.Index(["c"])),
        fasmtfl.FASMTFLCV(
            np.array([3.0, 1]), (0, 1), range(1), cv=KFold(3, shuffle=True, random_state=1)
        ),
        KernelRidgeCV(cv=RepeatedKFold(n_splits=2, n_repeats=2, random_state=0)),
        KernelRidgeCV(cv=PredefinedSplit(np.arange(N_ROWS) % 2)),
        KernelRidgeCV(cv=list(KFold(2).split(X)), kernel="rbf"),
    ],
)
def test_a_loaded_model_can_be_fitted_again(tmp_path, model):
    save_model(model.fit(X, Y), tmp_path / "model")
    again = clone(load_model(tmp_path / "model")).fit(X, Y)
    np.testing.assert_allclose(again.predict(X), model.predict(X))


@pytest.mark.parametrize("cv", [OwnSplitter(2), KFold(2).split(X)], ids=["class", "generator"])
def test_a_parameter_that_is_not_data_does_not_stop_saving(tmp_path, cv):
    save_model(model := KernelRidgeCV(cv=cv).fit(X, Y), tmp_path / "model")
    loaded = load_model(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    with pytest.raises(ValueError, match="NotSaved"):
        loaded.fit(X, Y)


@pytest.mark.parametrize("name", ["fas", "mtfl", "lasso", "ridge", "rvm", "covariates"])
def test_a_linear_models_file_holds_no_subjects_data(tmp_path, name):
    table = X.join(Y).rename(index="person-{}".format)
    table.to_csv(tmp_path / "table.csv", index_label="id")
    cohort = fasmtfl.load_cohort(tmp_path / "table.csv", targets="u,v", covariates="c", include="*")
    model = StudyModel(name, cv=2).fit(cohort)
    save_model(model, tmp_path / "model", recipe=cohort.recipe)
    contents, cells = members(tmp_path / "model"), cohort.X.join(cohort.Y).stack().dropna()
    manifest = contents.pop("model.json").decode()
    assert "person" not in manifest
    assert not any(str(cell)[:9] in manifest for cell in cells)
    for array in (np.load(io.BytesIO(content)) for content in contents.values()):
        assert N_ROWS not in array.shape
        assert not np.isin(array, cells).any()


@pytest.mark.parametrize(
    "path", sorted(KEPT.glob("version_*/*.model")), ids=lambda p: f"{p.parent.name}-{p.stem}"
)
def test_files_of_every_format_version_open_whole(path, tmp_path):
    model, table = load_model(path), path.parent / "table.csv"
    expected = json.loads((path.parent / "expected.json").read_text())[path.stem]
    if "X" in expected:
        rows = np.array(expected.pop("X"))
    else:
        table = path.parent / "visits.csv" if model.recipe_.horizons else table
        features = path.parent if isinstance(model.recipe_, ImageRecipe) else table
        rows = load_new_subjects(model.recipe_, features, table).X[:2]
    save_model(model, tmp_path / "again")
    for found in describe(model, rows), describe(load_model(tmp_path / "again"), rows):
        assert found.keys() == expected.keys()
        for name, values in expected.items():
            if np.asarray(values).dtype.kind == "f":
                np.testing.assert_allclose(found[name], values, rtol=1e-5, err_msg=name)
            else:
                assert found[name] == values


def test_a_refitted_model_forgets_its_recipe(saved, tmp_path):
    save_model(load_model(saved).fit(X, Y), tmp_path / "refitted")
    assert not hasattr(load_model(tmp_path / "refitted"), "recipe_")


def test_a_study_of_a_users_own_estimator_is_saved_if_that_is_one_of_ours(tmp_path):
    model = StudyModel(fasmtfl.FASMTFLCV(covariates=["c"]), cv=3).fit(X, Y, np.arange(N_ROWS) // 2)
    save_model(model, tmp_path / "model")
    assert describe(load_model(tmp_path / "model"), X) == describe(model, X)
    with pytest.raises(ValueError, match="cannot hold a Ridge"):
        save_model(StudyModel(Ridge()).fit(X, Y), tmp_path / "other")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"calibration":', '"intervals":', "pipeline has an unknown key, 'intervals'"),
        ('"converged":true,', "", "lacks the key 'converged'"),
        ('"n_scores":2', '"n_scores":3', "does not fit the other sizes"),
        ('"flat":false', '"flat":"no"', "'flat' of its .* is of the wrong type"),
        ('"record":["linear"', '"record":["scaling"', "scaling has an unknown key"),
    ],
)
def test_keys_types_and_sizes_are_checked_on_loading(tmp_path, old, new, message):
    save_model(StudyModel("ridge").fit(X, Y), path := tmp_path / "model")
    contents = members(path)
    contents["model.json"] = contents["model.json"].decode().replace(old, new)
    with pytest.raises(ValueError, match=message):
        load_model(rewrite(path, contents))


def test_positions_outside_the_columns_are_refused(tmp_path):
    model = KernelRidgeCV(kernel="rbf").fit(X, Y)
    model.function_.expansion.scaling.index[0] = 10**9
    save_model(model, tmp_path / "model")
    with pytest.raises(ValueError, match="'columns' of its scaling"):
        load_model(tmp_path / "model")


def test_an_unfitted_part_is_refused(tmp_path):
    model = StudyModel("blend").fit(X, Y)
    model.estimator_.linear_ = FASMTFLCV()
    save_model(model, tmp_path / "model")
    with pytest.raises(ValueError, match=r"'linear' of its BlendCV is not fitted"):
        load_model(tmp_path / "model")


def test_what_cannot_be_saved_is_refused(tmp_path, saved):
    fitted = FASMTFL().fit(X, Y)
    for model, recipe, message in [
        (FASMTFL(), None, "not a fitted"),
        (Ridge().fit(X, X), None, "cannot hold a Ridge"),
        (fitted, TableRecipe.for_columns(X.columns[::-1], Y), "other columns"),
        (fitted, TableRecipe.for_columns(X, ["v", "u"]), "other scores"),
    ]:
        with pytest.raises(ValueError, match=message):
            save_model(model, tmp_path / "model", recipe=recipe)
    assert not list(tmp_path.iterdir())
    with pytest.raises(FileExistsError):
        save_model(fitted, saved)


def test_truncated_foreign_and_newer_files_are_refused(tmp_path, saved):
    path, whole = tmp_path / "model", saved.read_bytes()
    for content, message in [
        (whole[: len(whole) // 2], "cut short"),
        (whole[:-1], "cut short"),
        (b"", "not a fasmtfl model"),
        (b"\x80\x04K\x01.", "not a fasmtfl model"),
        (rewrite(io.BytesIO(), {"a.npy": npy([1])}).getvalue(), "not a fasmtfl model"),
        (whole.replace(b'"tol"', b'"tel"'), "damaged.*CRC"),
    ]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=message):
            load_model(path)
    newer = members(saved)["model.json"].replace(b'"version":2', b'"version":3')
    with pytest.raises(ValueError, match=r"format version 3.*newer fasmtfl"):
        load_model(rewrite(path, {"model.json": newer}))


def test_a_file_cannot_run_code_or_exhaust_memory(tmp_path, saved):
    good = members(saved)
    huge = npy(np.zeros(1)).replace(b"(1,), }" + b" " * 11, b"(100000000000,), }")
    foreign = good["model.json"].replace(b'["FASMTFL"', b'["os.system"')
    cases = [
        ({"arrays/0.npy": huge}, {}, "not as long as its header says"),
        ({"arrays/0.npy": npy(np.array([print]))}, {}, "other than numbers"),
        ({"arrays/1.npy": npy(np.full(10, 99, np.int32))}, {}, "indices"),
        ({"model.json": foreign}, {}, "has no 'os.system'"),
        ({"model.json": b"[" * 100_000}, {}, "damaged"),
        ({"model.json": b" " * 2**24}, {"compression": zipfile.ZIP_DEFLATED}, "compressed"),
    ]
    for change, options, message in cases:
        path = rewrite(tmp_path / "model", good | change, **options)
        tracemalloc.start()
        try:
            with pytest.raises(ValueError, match=message):
                load_model(path)
            assert tracemalloc.get_traced_memory()[1] < 2**21
        finally:
            tracemalloc.stop()


def loads_or_refuses(path):
    """The model, or None after a refusal that names the file."""
    try:
        return load_model(path)
    except ValueError as error:
        refusal = str(error)
    assert refusal.startswith(f"Cannot load {path}")
    return None


@settings(max_examples=200)
@given(st.lists(st.tuples(st.floats(0, 0.9999), st.integers(0, 255)), min_size=1, max_size=3))
def test_damaged_bytes_never_change_a_prediction(saved, edits):
    content = bytearray(saved.read_bytes())
    for place, byte in edits:
        content[int(place * len(content))] = byte
    (path := saved.with_name("damaged")).write_bytes(content)
    if model := loads_or_refuses(path):
        np.testing.assert_array_equal(model.predict(X), load_model(saved).predict(X))


@settings(max_examples=200)
@given(st.data())
def test_a_fuzzed_manifest_gives_a_model_or_a_refusal(saved, data):
    contents = members(saved)
    node = manifest = json.loads(contents["model.json"])
    while True:
        key = data.draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
        if not (node[key] and isinstance(node[key], dict | list)) or not data.draw(
            st.integers(0, 5)
        ):
            break
        node = node[key]
    strange = [None, -1, 10**18, "", [], {}, {"array": 0}, {"objects": [[10**12], []]}, [[1], 2]]
    node[key] = data.draw(st.sampled_from(strange))
    path = rewrite(saved.with_name("fuzzed"), contents | {"model.json": json.dumps(manifest)})
    assert isinstance(loads_or_refuses(path), FASMTFL | None)
