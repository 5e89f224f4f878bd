"""Every named model and subcommand on many shapes, at the usual size and ten times it.

    python -m bench.sweep [NAME ...] [--cap SECONDS]

A name selects a shape, a model or a subcommand; `models` and `commands` select all of their kind.
A cell is the processor time of one run on one core, without start-up. A model is fitted with its
preparation, tuning and intervals, and predicts. The subcommands use one quick model, so that their
own work shows.

`large` is run only if named: the whole default `fasmtfl evaluate` on two big inputs, on two cores
within 8 GiB. `large-table` and `large-images` are its halves.
"""

import argparse
import contextlib
import importlib
import io
import multiprocessing
import signal
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from bench import large
from bench.shapes import SHAPES
from bench.timing import print_table
from fasmtfl import StudyModel, cli
from fasmtfl.core.parallel import single_threaded_blas
from fasmtfl.study.models import MODELS

SCALES = 1, 10
QUICK = "--model ridge --jobs 1"
COMMANDS = {
    "inspect": "inspect {study} --jobs 1",
    "evaluate": f"evaluate {{study}} {QUICK} --folds 5 --stability 20 --out results",
    "fit": f"fit {{study}} {QUICK} --out model --overwrite",
    "predict": "predict model features.csv {also} --jobs 1 --out predicted.csv",
    "demo": f"demo {QUICK} --folds 5 --stability 20 --out demo",
}
WORST = 8
NOTICEABLE = 1.0  # seconds; below it, no ratio matters


class Cell(NamedTuple):
    seconds: float
    note: str = ""  # ">" if it was stopped at the cap, or the error that ended it

    def __str__(self):
        return f"{self.note}{self.seconds:.3g}" if self.note in ("", ">") else self.note


def timed(call, cap):
    """The cell of a call, which is made in a process of its own so that it can be stopped."""

    def child(results):
        warnings.simplefilter("ignore")
        signal.setitimer(signal.ITIMER_PROF, cap)
        # Of this thread alone: after a fork, idle BLAS threads spin for a while.
        start, note = time.thread_time(), ""
        try:
            with single_threaded_blas:
                call()
        except Exception as error:
            note = type(error).__name__
        results.put(Cell(time.thread_time() - start, note))

    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    process = context.Process(target=child, args=[results])
    process.start()
    process.join()
    if process.exitcode == 0:
        return results.get()
    return Cell(cap, ">" if process.exitcode == -signal.SIGPROF else "crashed")


def fit_model(name, shape):
    X = pd.concat([shape.X, shape.covariates], axis=1)
    covariates = None if shape.covariates is None else list(shape.covariates)
    StudyModel(name, covariates=covariates).fit(X, shape.Y, groups=shape.families).predict(X)


def run_command(line, folder):
    with (
        contextlib.chdir(folder),
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()) as errors,
    ):
        if cli.main(line.split()):
            raise RuntimeError(errors.getvalue())


def time_shape(shape, models, commands, cap):
    """Cells by the name of the model or subcommand."""
    cells = {name: timed(partial(fit_model, name, shape), cap) for name in models}
    with tempfile.TemporaryDirectory() as folder:
        study = shape.write(Path(folder)) if commands else ""
        also = "" if shape.covariates is None else "--scores scores.csv"
        for name in commands:
            line = COMMANDS[name].format(study=study, also=also)
            cells[name] = timed(partial(run_command, line, folder), cap)
    return cells


def sweep(shapes, models, commands, cap):
    """Print a table for each shape, and return the cells by (shape, name), one for each scale."""
    rows = {}
    for label in shapes:
        sized = [SHAPES[label](scale) for scale in SCALES]
        on_data = [name for name in commands if name != "demo"]
        found = [time_shape(shape, models, on_data, cap) for shape in sized]
        rows |= {(label, name): [cells[name] for cells in found] for name in found[0]}
        table = [[str(shape), *cells.values()] for shape, cells in zip(sized, found, strict=True)]
        print_table([label, *found[0]], table)
    if "demo" in commands:
        with tempfile.TemporaryDirectory() as folder:
            cell = timed(partial(run_command, COMMANDS["demo"], folder), cap)
        print_table(["Its own cohort", "demo"], [["788 x 319 x 5", cell]])
    return rows


def print_worst(rows):
    """A ratio with a cell at the cap is a lower bound."""
    growth, against = [], []
    for (label, name), (usual, tenfold) in rows.items():
        if tenfold.seconds >= NOTICEABLE and not usual.note:
            growth.append((tenfold.seconds / usual.seconds, label, name, usual, tenfold))
        for scale, cell, paper in zip(SCALES, rows[label, name], rows["paper", name], strict=True):
            if label != "paper" and cell.seconds >= NOTICEABLE and not paper.note:
                against.append(
                    (cell.seconds / paper.seconds, f"{label} x{scale}", name, paper, cell)
                )
    for title, columns, found in [
        ("Growth", ["Usual size, s", "Ten times it, s"], growth),
        ("Against the paper's shape", ["The paper's shape, s", "This shape, s"], against),
    ]:
        print_table([title, "Shape", "Work", *columns], sorted(found, reverse=True)[:WORST])
    failed = [[*key, *cells] for key, cells in rows.items() if any(cell.note for cell in cells)]
    print_table(["Stopped or failed", "Work", "Usual size, s", "Ten times it, s"], failed)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    known = [*SHAPES, *MODELS, *COMMANDS, "models", "commands", "large", *large.INPUTS]
    parser.add_argument("names", nargs="*", help=", ".join(known))
    parser.add_argument("--cap", type=float, default=15.0, help="seconds for one cell")
    args = parser.parse_args()
    names = set(args.names)
    if unknown := names - set(known):
        parser.error(f"nothing is called {min(unknown)!r}")
    big = [name for name in large.INPUTS if names & {name, "large"}]
    if big:
        print_table(large.HEADER, [large.run(name) for name in big])
        if not names - {"large", *big}:
            return
    models = [name for name in MODELS if names & {name, "models"}]
    commands = [name for name in COMMANDS if names & {name, "commands"}]
    if not models and not commands:
        models, commands = list(MODELS), list(COMMANDS)
    if "predict" in commands:
        commands = [name for name in COMMANDS if name in (*commands, "fit")]
    # The paper's shape is what the others are set against.
    shapes = [name for name in SHAPES if name in {*names, "paper"} or not names & set(SHAPES)]
    for module in ("fasmtfl.cli.commands", "fasmtfl.report.page"):
        importlib.import_module(module)
    print_worst(sweep(shapes, models, commands, args.cap))


if __name__ == "__main__":
    main()
