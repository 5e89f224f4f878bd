"""Nothing is overwritten unasked, half-written, or run as a formula."""

import csv
import os

import pandas as pd
import pytest

from fasmtfl.io.storage.output import atomic_file, atomic_folder, check_destination, write_csv


def contents(folder):
    return {str(p.relative_to(folder)): p.is_file() and p.read_text() for p in folder.rglob("*")}


def write_results(path, *, interrupt=False, **options):
    with atomic_folder(path, results=["*.csv"], **options) as staging:
        (staging / "a.csv").write_text("new")
        (staging / "b.csv").write_text("new")
        if interrupt:
            raise KeyboardInterrupt


def write_file(path, *, interrupt=False, **options):
    with atomic_file(path, **options) as temporary:
        temporary.write_text("new")
        if interrupt:
            raise KeyboardInterrupt


@pytest.mark.parametrize("write", [write_file, write_results])
def test_an_interrupted_write_leaves_nothing(tmp_path, write):
    with pytest.raises(KeyboardInterrupt):
        write(tmp_path / "deep/out", interrupt=True)
    assert contents(tmp_path) == {}
    write(tmp_path / "deep/out")
    written = contents(tmp_path)
    assert "new" in written.values()
    with pytest.raises(FileExistsError, match="--overwrite"):
        write(tmp_path / "deep/out")
    with pytest.raises(KeyboardInterrupt):
        write(tmp_path / "deep/out", interrupt=True, overwrite=True)
    assert contents(tmp_path) == written


def test_overwriting_replaces_earlier_results_and_nothing_else(tmp_path):
    for name in ["a.csv", "stale.csv", "notes.txt"]:
        (tmp_path / name).write_text("old")
    write_results(tmp_path, overwrite=True)
    assert contents(tmp_path) == {"a.csv": "new", "b.csv": "new", "notes.txt": "old"}


@pytest.mark.parametrize("failing", range(4))
def test_a_failure_while_swapping_restores_the_earlier_results(tmp_path, monkeypatch, failing):
    for name in ["a.csv", "stale.csv"]:
        (tmp_path / name).write_text("old")
    calls, replace = iter(range(99)), os.replace

    def flaky(source, target):
        if next(calls) == failing:
            raise OSError("disk gone")
        replace(source, target)

    monkeypatch.setattr(os, "replace", flaky)
    with pytest.raises(OSError, match="disk gone"):
        write_results(tmp_path, overwrite=True)
    assert contents(tmp_path) == {"a.csv": "old", "stale.csv": "old"}


def test_bad_destinations_are_found_beforehand(tmp_path):
    (source := tmp_path / "scores.csv").write_text("input")
    (tmp_path / "link.csv").symlink_to(source)
    for path, folder in [(source, False), (tmp_path / "link.csv", False), (tmp_path, True)]:
        with pytest.raises(FileExistsError, match="would replace the input"):
            check_destination(path, folder=folder, overwrite=True, inputs=[source])
    with pytest.raises(OSError, match="Cannot write"):
        check_destination(source / "below")
    with pytest.raises(FileExistsError, match="not a plain file"):
        check_destination(tmp_path, overwrite=True)
    assert source.read_text() == "input"


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    texts = ["=1+1", "@cmd", " +A1", "-2+3", "a\r=1", "-4", "007"]
    frame = pd.DataFrame({"=name": texts, "kind": pd.Categorical(texts), "value": -0.1})
    write_csv(frame, tmp_path / "out.csv")
    with open(tmp_path / "out.csv", newline="") as stream:
        header, *rows = csv.reader(stream)
    assert header == ["'=name", "kind", "value"]
    expected = ["'=1+1", "'@cmd", "' +A1", "'-2+3", "a\r=1", "-4", "007"]
    assert rows == [[text, text, "-0.1"] for text in expected]
    assert frame["=name"].tolist() == texts
