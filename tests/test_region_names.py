"""A table's numbered columns take the names of an atlas's labels."""

from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest

from fasmtfl import load_cohort
from fasmtfl.cli import commands, main
from fasmtfl.io.region_names import name_regions

NAMES = "1 Insula_L 3001\n2 Insula_R 3002\n3 Vermis_1 9110\n73 Putamen_L 7011\n"
LINE = "evaluate regions.csv --scores scores.csv --targets score --atlas-names names.txt --out r"
QUICK = "--models ridge --folds 2 --inner-folds 2 --stability 4 --jobs 1"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("names.txt").write_text(NAMES)


def read(columns):
    rng = np.random.default_rng(0)
    ids = pd.Index([f"sub-{number}" for number in range(60)], name="id")
    X = pd.DataFrame(rng.random((60, len(columns))), ids, columns)
    X.to_csv("regions.csv")
    (X.iloc[:, 0] + rng.normal(0, 0.1, 60)).rename("score").to_csv("scores.csv")
    return load_cohort("regions.csv", "scores.csv", targets="score", include="*")


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ("AAL_073 AAL_001 AAL_099 total", "Putamen_L Insula_L AAL_099 total"),
        ("gm_1 gm_2 wm_1 wm_2", "gm_Insula_L gm_Insula_R wm_Insula_L wm_Insula_R"),
        ("roi1 roi2 roi73 PC1", "Insula_L Insula_R Putamen_L PC1"),
        ("AAL_073 Vermis_1", "Putamen_L Vermis_1"),
    ],
)
def test_numbers_become_names(columns, expected):
    cohort = read(columns.split())
    named = name_regions(cohort, "names.txt")
    assert list(named.X) == named.recipe.features == expected.split()
    assert list(cohort.X) == columns.split()
    np.testing.assert_array_equal(named.X, cohort.X)
    assert ("AAL_099" in columns) == any("no name for 1 feature" in str(n) for n in named.notes)


def test_two_columns_never_get_one_name():
    with pytest.raises(ValueError, match="several columns would be called 'Insula_L'"):
        name_regions(read(["AAL_001", "Insula_L"]), "names.txt")


@pytest.mark.parametrize(
    ("first", "atlas"),
    [("AAL_073", ""), ("AAL_073", "--atlas atlas.nii"), ("Putamen_L", "--atlas atlas.nii")],
)
def test_every_result_has_the_names(capsys, first, atlas):
    read([first, "AAL_001" if first == "AAL_073" else "Insula_L"])
    labels = np.repeat(np.int16([1, 73]), 32).reshape(4, 4, 4)
    nibabel.Nifti1Image(labels, np.diag([8, 8, 8, 1])).to_filename("atlas.nii")
    assert main(f"{LINE} {QUICK} {atlas}".split()) == 0
    out = capsys.readouterr().out
    assert ("AAL_073 is Putamen_L" in out) == (first == "AAL_073")
    assert "Putamen_L" in Path("r/report.html").read_text("utf-8")
    for table in ("biomarkers", "stability", "correlations"):
        assert set(pd.read_csv(f"r/{table}.csv").feature) == {"Putamen_L", "Insula_L"}
    assert Path("r/figure-brain-regions_score.pdf").exists() == bool(atlas)


@pytest.mark.parametrize("names", ["2001 Insula_L\n2002 Insula_R\n", "no numbers here\n", ""])
def test_a_list_that_fits_no_column_is_refused_before_fitting(capsys, monkeypatch, names):
    read(["AAL_001", "AAL_002"])
    Path("names.txt").write_text(names)
    monkeypatch.delattr(commands, "analyze")
    assert main(LINE.split()) == 1
    assert "No feature is numbered after a label in names.txt" in capsys.readouterr().err
