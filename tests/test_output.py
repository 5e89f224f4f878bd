"""Nothing is overwritten unasked, half-written, or run as a formula."""

import csv
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from pathlib import Path
from socket import gethostname

import pandas as pd
import pytest

from fasmtfl.io.storage import staging as stagings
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


OLD = {"a.csv": "old", "stale.csv": "old", "notes.txt": "mine"}
NEW = {"a.csv": "new", "b.csv": "new", "notes.txt": "mine"}


def visible(folder):
    return {p.name: p.read_text() for p in folder.iterdir() if p.is_file()}


def with_earlier_results(folder):
    folder.mkdir()
    for name, text in OLD.items():
        (folder / name).write_text(text)
    return folder


def failing_at(step, fail, patch):
    """Call `fail` in place of this one among the calls that change a folder."""
    calls = count()

    def counted(call):
        return lambda *given, **named: fail() if next(calls) == step else call(*given, **named)

    for name in ["replace", "rename", "symlink", "unlink"]:
        patch.setattr(os, name, counted(getattr(os, name)))


def is_killed(step, write):
    if not (child := os.fork()):
        failing_at(step, lambda: os.kill(os.getpid(), signal.SIGKILL), pytest.MonkeyPatch())
        try:
            write()
        finally:
            os._exit(0)
    return os.waitpid(child, 0)[1] != 0


@pytest.mark.filterwarnings("ignore:.*fork.* may lead to deadlocks")
def test_a_kill_at_any_step_leaves_one_whole_set_and_the_next_run_clears_up(tmp_path):
    outcomes = set()
    for step in count():
        folder = with_earlier_results(tmp_path / str(step))
        if not is_killed(step, lambda folder=folder: write_results(folder, overwrite=True)):
            break
        assert visible(folder) in (OLD, NEW)
        outcomes.add(visible(folder) == NEW)
        check_destination(folder, folder=True, overwrite=True)
        assert {name: text for name, text in contents(folder).items() if text} in (OLD, NEW)
        assert not any(file.is_symlink() for file in folder.iterdir())
    assert outcomes == {False, True}


@pytest.mark.parametrize("error", [KeyboardInterrupt, OSError])
def test_an_error_at_any_step_leaves_one_whole_set(tmp_path, error):
    def fail():
        raise error

    for step in range(80):
        folder = with_earlier_results(tmp_path / str(step))
        with pytest.MonkeyPatch.context() as patch, suppress(error):
            failing_at(step, fail, patch)
            write_results(folder, overwrite=True)
        assert visible(folder) in (OLD, NEW)
        if error is KeyboardInterrupt:
            assert {name: text for name, text in contents(folder).items() if text} in (OLD, NEW)
    assert contents(folder) == NEW


@pytest.mark.parametrize("missing", [(os, "symlink"), (stagings.fcntl, "flock")])
def test_a_disk_without_links_or_locks_gets_the_results(tmp_path, monkeypatch, missing):
    def unsupported(*given):
        raise OSError("Operation not supported")

    monkeypatch.setattr(*missing, unsupported)
    write_results(folder := with_earlier_results(tmp_path / "out"), overwrite=True)
    assert contents(folder) == NEW


@pytest.mark.parametrize("overwrite", [False, True])
def test_runs_into_one_folder_never_mix(tmp_path, overwrite):
    def write(folder, run):
        with (
            suppress(FileExistsError),
            atomic_folder(folder, results=["*.csv"], overwrite=overwrite) as staging,
        ):
            for name in ["a", "b", "c", f"only_{run}"]:
                (staging / f"{name}.csv").write_text(run)
            time.sleep(0.01)

    for trial in range(10):
        folder = tmp_path / str(trial)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(write, [folder] * 4, "wxyz"))
        run = (folder / "a.csv").read_text()
        assert contents(folder) == {f"{name}.csv": run for name in ["a", "b", "c", f"only_{run}"]}


def test_only_a_folder_whose_run_is_over_is_cleared(tmp_path):
    def left_by(host, age):
        (folder := tmp_path / f".fasmtfl-{host}{age}" / "new").mkdir(parents=True)
        (lock := folder.parent / "lock").write_text(host)
        os.utime(lock, (time.time() - age,) * 2)
        return folder

    here, recent, old = left_by(gethostname(), 0), left_by("other", 0), left_by("other", 3600)
    with atomic_file(tmp_path / "running.csv") as running:
        running.write_text("new")
        check_destination(tmp_path / "next.csv")
        assert list(map(Path.exists, [running, here, recent, old])) == [True, False, True, False]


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
