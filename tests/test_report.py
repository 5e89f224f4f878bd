"""The verdict, its wording, and the page."""

import base64
import re
import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest

from fasmtfl import evaluate, make_cohort
from fasmtfl.analysis import Analysis, analyze
from fasmtfl.io.messages import Note
from fasmtfl.report.answer import answer, enumeration
from fasmtfl.report.folder import write_results
from fasmtfl.report.page import write_report
from fasmtfl.study.permutation import PermutationTest
from fasmtfl.study.verdict import judge

MARKUP = '<script>alert("x")</script>'
FORMULA = r"$\frac{$ 海馬"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.words = set(), [], []
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join("".join(self.words).split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.words.append(data)

    def labels(self):
        sources = [address for address in self.addresses if address.startswith("data:")]
        figures = [ElementTree.fromstring(base64.b64decode(s.split(",")[1])) for s in sources]
        return {text.text for svg in figures for text in svg.iterfind(".//{*}text")}


def judged(X, Y, **options):
    evaluation = evaluate(X, Y, models=["ridge", "covariates"], inner_cv=3, **options)
    return Analysis(evaluation, judge(evaluation), ["ridge"], [])


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(200, 4)), columns=["age", "b", "c", "d"])
    noise = rng.normal(size=(200, 2))
    return X, pd.DataFrame({"memory": X.age + 0.5 * noise[:, 0], "mood": noise[:, 1]})


def test_only_scores_with_signal_are_claimed(data):
    analysis = judged(*data)
    assert (analysis.verdict.model, analysis.verdict.scores) == ("ridge", ["memory"])
    assert answer(analysis).headline == (
        "The features predict memory better than chance. For mood the gain, if any, is not clear."
    )


def test_a_sure_but_small_gain_is_called_slight():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 1))
    found = answer(judged(X, pd.Series(0.15 * X[:, 0] + rng.normal(size=5000), name="mood")))
    assert found.headline == "The features predict mood slightly better than chance."


def test_signal_that_the_covariates_carry_is_not_claimed(data):
    found = answer(judged(*data, covariates=["age"]))
    assert found.finding == "nothing"
    assert (
        found.headline
        == "The features do not predict memory or mood clearly better than age alone."
    )


def test_noise_is_rarely_claimed():
    rng = np.random.default_rng(1)
    cohorts = [(rng.normal(size=(60, 5)), rng.normal(size=(60, 2))) for _ in range(20)]
    assert sum(judged(X, Y, cv=5).verdict.found for X, Y in cohorts) <= 2


def with_permutations(analysis, p, count):
    table = pd.DataFrame({"score": ["memory", "mood"], "p_corrected": [p, 0.9]})
    test = PermutationTest(table, p, pd.DataFrame(), {"n_permutations": count}, pd.DataFrame())
    return replace(analysis, permutation=test, verdict=judge(analysis.evaluation, test))


@pytest.mark.parametrize(("covariates", "p"), [(None, 0.4), (["age"], 0.01)])
def test_a_permutation_test_that_disagrees_leaves_no_finding(data, covariates, p):
    analysis = with_permutations(judged(*data, covariates=covariates), p, 99)
    assert not analysis.verdict.found
    assert "evidence is mixed" in answer(analysis).headline


def test_too_few_permutations_do_not_overrule_a_finding(data):
    found = answer(with_permutations(judged(*data), 0.1, 9))
    assert found.finding == "found"
    assert "too small" in found.details[1]


def test_enumeration():
    assert [enumeration("abcd"[:n], 3) for n in range(5)] == [
        *("", "a", "a and b", "a, b and c", "a, b and 2 more")
    ]


def test_names_stay_text_and_the_page_needs_no_network(tmp_path):
    cohort = make_cohort(150, 10, 2)
    names = {"Left-Hippocampus": MARKUP, "lh_entorhinal_thickness": f"_{FORMULA}\x00"}
    cohort = replace(
        cohort, X=cohort.X.rename(columns=names), Y=cohort.Y.set_axis(["<b>a</b>", "$b$"], axis=1)
    )
    analysis = analyze(cohort, models=["fas"], cv=3, inner_cv=3, n_subsamples=4)
    note = Note(MARKUP, "subjects", "left out 7 subjects", tuple(f"<u>{n}" for n in range(7)))
    analysis = replace(analysis, cohort=replace(analysis.cohort, notes=[note]), warnings=[MARKUP])
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        before = dict(dict.items(matplotlib.rcParams))
        write_report(analysis, tmp_path / "page", title=MARKUP)
        assert dict(dict.items(matplotlib.rcParams)) == before
    page = Page(tmp_path / "page")
    assert not page.tags & {"script", "b", "u", "link", "iframe"}
    assert all(address.startswith(("#", "data:image/svg")) for address in page.addresses)
    assert "<u>6" in page.text
    assert page.text.index(answer(analysis).headline) < page.text.index("How well")
    assert {MARKUP, f"_{FORMULA} ", "$b$"} <= page.labels()


def test_a_report_without_signal_says_so_first(tmp_path):
    cohort = make_cohort(100, 10, 1, signal="none")
    write_report(analyze(cohort, models=["ridge"], cv=3), tmp_path / "page")
    text = Page(tmp_path / "page").text
    assert "The features do not predict ADAS clearly better than chance." in text
    assert "these weights may be noise" in text
    assert "leading features, " not in text


@pytest.mark.parametrize("model", ["covariates", "kernel_ridge", "mtfl"])
def test_results_without_weights_or_with_a_constant_score(tmp_path, model):
    cohort = make_cohort(24, 1, 1)
    cohort.Y["ADAS"] = 5.0
    analysis = analyze(cohort, models=[model], cv=2, inner_cv=2)
    assert "biomarkers.csv" in write_results(analysis, tmp_path)
    text = Page(tmp_path / "report.html").text
    assert "ADAS is constant" in text
    assert "No model" in text if model == "covariates" else "do not predict" in text
    assert " nan" not in text


def test_an_evaluation_is_enough_and_pyplot_is_never_loaded(tmp_path):
    code = """if True:
        import sys, fasmtfl
        cohort = fasmtfl.make_cohort(60, 5, 1)
        found = fasmtfl.evaluate(cohort.X, cohort.Y, models=["ridge", "covariates"], cv=3)
        fasmtfl.write_report(found, sys.argv[1])
        assert "matplotlib.pyplot" not in sys.modules"""
    subprocess.run([sys.executable, "-c", code, tmp_path / "page"], check=True)
    assert "60 subjects" in Page(tmp_path / "page").text


def test_refusals(data, tmp_path):
    (tmp_path / "page").write_text("mine")
    with pytest.raises(FileExistsError):
        write_report(judged(*data, cv=2), tmp_path / "page")
    assert (tmp_path / "page").read_text() == "mine"
    with pytest.raises(ValueError, match="add it to evaluate's models"):
        write_report(evaluate(*data, models=["ridge"], cv=2), tmp_path / "other")
    with pytest.raises(ValueError, match="Expected a cohort"):
        analyze(data[0])


@pytest.mark.parametrize("thin", [None, False])
def test_a_thinned_graph_is_stated(tmp_path, thin):
    cohort = make_cohort(60, 50, 2)
    shared = 3 * np.random.default_rng(0).normal(size=(60, 1))
    cohort = replace(cohort, X=cohort.X / cohort.X.std() + shared)
    analysis = analyze(cohort, models=["fas"], cv=2, n_subsamples=0, fas_params={"thin": thin})
    write_report(analysis, tmp_path / "report.html")
    assert analysis.evaluation.settings["graph_thinned"] == (thin is None)
    assert ("thinned to" in (tmp_path / "report.html").read_text("utf-8")) == (thin is None)


def test_the_primary_model_leads_and_the_rest_is_folded(tmp_path):
    analysis = analyze(make_cohort(60, 8, 1), models=["fas", "ridge"], cv=2, n_subsamples=0)
    write_report(analysis, tmp_path / "page")
    text = (tmp_path / "page").read_text("utf-8")
    folds = re.findall(r'<details class="fold" id="(\w+)">(.*?)</details>', text, re.DOTALL)
    assert [name for name, _ in folds] == ["comparison", "tuning"]
    assert ">ridge<" in folds[0][1]
    assert ">ridge<" not in text[: text.index("<details")]
    assert text.index("Which features matter") < text.index("<details")
    assert set(re.findall(r'href="#([\w-]+)"', text)) <= set(re.findall(r'id="([\w-]+)"', text))


def test_the_references_are_those_that_the_text_cites(data, tmp_path):
    write_report(judged(*data, cv=2), tmp_path / "page")
    text = (tmp_path / "page").read_text("utf-8")
    assert re.findall(r'<li id="ref-(\w+)"', text) == ["collins", "holm", "mccullagh", "nadeau"]
    assert "52(3), 239\N{EN DASH}281. doi:10.1023/A:1024068626366" in Page(tmp_path / "page").text
