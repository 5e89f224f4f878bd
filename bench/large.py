"""A whole default `fasmtfl evaluate` on two big inputs, within 8 GiB. Run by `bench.sweep`."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from bench.command import write_images
from bench.shapes import with_gaps

LIMIT, JOBS = 8 * 2**30, 2
HEADER = ["Input", "Exit status", "Minutes", "Peak resident GiB"]


def table(folder):
    shape = with_gaps(40_000, 1_000, 30)
    return shape.write(folder), f"{shape}, with gaps"


def images(folder):
    features, targets, size = write_images(folder, 2_000)
    return f"{features} --scores scores.csv --targets {targets}", size


INPUTS = {"large-table": table, "large-images": images}


def run(name):
    """A row under `HEADER`."""
    with tempfile.TemporaryDirectory() as folder:
        # Written by another process, as a child's peak starts from its parent's.
        with ProcessPoolExecutor(1) as writer:
            study, size = writer.submit(INPUTS[name], Path(folder)).result()
        line = f"-m fasmtfl evaluate {study} --jobs {JOBS} --out results"
        limit = partial(resource.setrlimit, resource.RLIMIT_DATA, (LIMIT, LIMIT))
        start = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *line.split()], cwd=folder, stdout=subprocess.DEVNULL, preexec_fn=limit
        )
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        minutes = (time.perf_counter() - start) / 60
    return [size, process.returncode, minutes, usage.ru_maxrss / 2**20]
