"""The report's figures as files for a journal."""

import os
import re
import subprocess
import sys
import warnings
from dataclasses import replace
from fnmatch import fnmatchcase

import pytest
from matplotlib.figure import Figure

from fasmtfl import analyze, make_cohort, write_results
from fasmtfl.report import gallery
from fasmtfl.report.folder import RESULT_FILES


def test_each_figure_of_the_page_is_a_file_that_overwrite_clears(tmp_path):
    cohort = make_cohort(100, 12, 2)
    analysis = analyze(cohort, models=["fas"], cv=2, inner_cv=2, n_subsamples=4, n_permutations=2)
    files = write_results(analysis, tmp_path)
    figures = sorted(tmp_path.glob("figure-*.pdf"))
    assert len(figures) == (tmp_path / "report.html").read_text("utf-8").count("<img") == 9
    assert all(any(fnmatchcase(name, pattern) for pattern in RESULT_FILES) for name in files)
    for figure in figures:
        content = figure.read_bytes()
        width = re.search(rb"/MediaBox \[ 0 0 ([\d.]+)", content)[1]
        assert float(width) / 72 * 25.4 < 170.1
        assert b"/FontFile2" in content
        assert b"/Type3" not in content
    (tmp_path / "figure-1.pdf").write_text("mine")
    files = write_results(replace(analysis, stability=None), tmp_path, overwrite=True)
    assert "figure-stability.pdf" not in files
    assert {file.name for file in tmp_path.iterdir()} == {*files, "figure-1.pdf"}


def test_a_dense_layer_has_300_dots_per_inch(tmp_path):
    with gallery.open_gallery(tmp_path) as figures:
        figure = Figure(figsize=(2, 1))
        figure.add_axes((0, 0, 1, 1)).pcolormesh([[0, 1]], rasterized=True)
        figures.add("dense", figure)
    assert re.search(rb"/Width 600\s+/Height 300", (tmp_path / "figure-dense.pdf").read_bytes())


def test_two_runs_write_the_same_bytes(tmp_path):
    code = """if True:
        import pathlib, sys
        from fasmtfl.report.gallery import open_gallery
        with open_gallery(pathlib.Path(sys.argv[1])) as gallery:
            gallery.single("a", lambda ax: ax.imshow([[-1, 1]]).axes.set_title("λ память"), 2)"""
    for run in ("1", "2"):
        (tmp_path / run).mkdir()
        environment = os.environ | {"PYTHONHASHSEED": run, "TZ": f"UTC+{run}"}
        subprocess.run([sys.executable, "-c", code, tmp_path / run], check=True, env=environment)
    first, second = (file.read_bytes() for file in tmp_path.glob("*/figure-a.pdf"))
    assert first == second


def draw_titles(folder, *titles):
    with gallery.open_gallery(folder) as figures:
        for number, title in enumerate(titles):
            figures.single(str(number), lambda ax, title=title: ax.set_title(title), 1)


def test_only_a_file_without_a_font_for_a_name_is_warned_of(tmp_path, monkeypatch):
    monkeypatch.setattr(gallery, "_OTHER_SCRIPTS", ("No Such Font",))
    with pytest.warns(UserWarning, match=r"boxes in figure-1\.pdf, for") as caught:
        draw_titles(tmp_path, "память μνήμη", "記憶")
    assert len(caught) == 1
    with warnings.catch_warnings(action="error"):
        draw_titles(None, "記憶")


def test_another_font_supplies_what_the_first_lacks(tmp_path, monkeypatch):
    monkeypatch.setattr(gallery, "_OTHER_SCRIPTS", ("STIXGeneral",))  # comes with matplotlib
    with warnings.catch_warnings(action="error"):
        draw_titles(tmp_path, "a \N{HIRAGANA LETTER NO}")
    assert b"STIXGeneral" in (tmp_path / "figure-0.pdf").read_bytes()
