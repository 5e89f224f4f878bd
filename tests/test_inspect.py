"""The reading that every run shows, and `fasmtfl inspect`."""

from pathlib import Path

import pandas as pd
import pytest
from reading_inputs import (
    PEOPLE,
    SCORES,
    VOLUMES,
    features,
    in_empty_folder,  # noqa: F401
    scores,
)

from fasmtfl import load_cohort
from fasmtfl.cli import main
from fasmtfl.report.render import make_environment

STUDY = "f.csv --scores s.csv --id-pattern {person}_MR{visit}"
FIT = "--targets y --covariates age --recode age:89+=90 --icv eTIV"
READING = [
    "f.csv: id 'id', visit from the names; 12 rows of 6 people; 2 features: 1 thickness, 1 volume; "
    "also read: eTIV.",
    "s.csv: id 'id', visit 'visit'; 12 rows of 6 people; also read: y, age.",
]


@pytest.fixture
def run(capsys):
    people, visits = sorted(PEOPLE[:6] * 2), [1, 2] * 6
    ids = [f"{person}_MR{visit}" for person, visit in zip(people, visits, strict=True)]
    features(ids, lh_insula_thickness=2 + SCORES / 20, eTIV=VOLUMES[::-1])
    scores(people, visit=visits, age=["89+", *(70 + SCORES[1:])])

    def call(line):
        return main(line.split()), *capsys.readouterr()

    return call


def test_inspect_shows_the_reading_and_writes_nothing(run):
    status, out, err = run(f"inspect {STUDY} {FIT}")
    assert (status, err) == (0, "")
    assert out.splitlines()[:2] == READING
    assert "Divided 1 feature of volume or area by eTIV (Left-Hippocampus)" in out
    assert "Read 12 rows of 6 people, and 3 features" in run(f"inspect {STUDY}")[1]
    assert sorted(path.name for path in Path().iterdir()) == ["f.csv", "s.csv"]


def test_fit_and_predict_show_it_first_and_a_model_file_shows_what_it_reads(run):
    status, out, _ = run(f"fit {STUDY} {FIT} --model ridge --jobs 1 --out m")
    assert (status, out.splitlines()[:2]) == (0, READING)
    status, out, _ = run("predict m f.csv --scores s.csv --out p.csv")
    assert (status, out.splitlines()[0]) == (0, READING[0])
    assert pd.read_csv("p.csv")["visit"].tolist() == [1, 2] * 6
    assert run("inspect m")[1].splitlines() == [
        "m: a fitted ridge model.",
        "Predicts: y",
        "Reads: 2 features: 1 thickness, 1 volume",
        "Columns: lh_insula_thickness, Left-Hippocampus",
        "Divided by eTIV: Left-Hippocampus",
        "Covariates: age",
        "Id pattern: {person}_MR{visit}",
        "Recoded: age:89+=90",
    ]
    assert "model file alone" in run("inspect m f.csv")[2]


def test_names_stay_text_in_the_terminal_and_the_page(run):
    path = features(name="<b>.csv", **{"<i>\x1b[31m": VOLUMES, "<u>": VOLUMES})
    assert r"<i>\x1b[31m" in run(f"inspect {path}")[1]
    cohort = load_cohort(path, targets=None)
    page = make_environment().get_template("reading.html.j2").render(cohort=cohort)
    assert "&lt;b&gt;.csv" in page
    assert "<i>" not in page
