"""The job's memory limit: finding it, sharing it among tasks, and naming it in a refusal."""

import math
import subprocess
import sys
import threading

import joblib
import pytest

from fasmtfl import cli
from fasmtfl.core import limits, memory, parallel
from fasmtfl.core.memory import available_memory, require_memory
from fasmtfl.core.parallel import run_tasks

GIB = 2**30
UNLIMITED_V1 = 9223372036854771712
V1 = "cgroup cgroup rw,memory"
V2 = "cgroup2 cgroup2 rw,nsdelegate"
STEP = "slurm/job_7/step_0"


@pytest.mark.parametrize(
    ("groups", "root", "kind", "files", "expected"),
    [
        (f"0::/{STEP}", "/", V2, {f"{STEP}/memory.max": "max", "slurm/job_7/memory.max": 5}, 5),
        (f"0::/{STEP}", "/", V2, {f"{STEP}/memory.high": 3, "slurm/memory.max": 5}, 3),
        (f"0::/{STEP}", "/", V2, {"slurm/job_8/memory.max": 5}, math.inf),
        ("0::/", "/", V2, {"memory.max": 4}, 4),
        (
            f"5:cpu,cpuacct:/\n4:memory:/{STEP}\n0::/",
            "/",
            V1,
            {f"{STEP}/memory.limit_in_bytes": UNLIMITED_V1, "slurm/job_7/memory.limit_in_bytes": 6},
            6,
        ),
        ("4:memory:/docker/a:b", "/docker/a:b", V1, {"memory.limit_in_bytes": 2}, 2),
        ("4:memory:/elsewhere", "/docker/a", V1, {"memory.limit_in_bytes": 2}, math.inf),
        ("4:cpu:/", "/", "cgroup cgroup rw,cpu", {"memory.limit_in_bytes": 2}, math.inf),
    ],
)
def test_the_least_limit_of_a_group_and_its_parents(tmp_path, groups, root, kind, files, expected):
    mounted = tmp_path / "mounted"
    for name, value in files.items():
        (mounted / name).parent.mkdir(parents=True, exist_ok=True)
        (mounted / name).write_text(f"{value}\n")
    (tmp_path / "cgroup").write_text(groups + "\n")
    (tmp_path / "mountinfo").write_text(
        "22 1 8:1 / / rw,relatime - ext4 /dev/sda1 rw\n"
        f"30 22 0:26 {root} {mounted} rw,nosuid shared:4 - {kind}\n"
    )
    assert limits.cgroup_limit(tmp_path) == expected


def test_a_system_without_control_groups_has_no_such_limit(tmp_path):
    assert limits.cgroup_limit(tmp_path) == math.inf


@pytest.fixture
def job(monkeypatch):
    """A job of 9 GiB that holds 1 GiB."""
    monkeypatch.setattr(limits, "_physical", lambda: 64 * GIB)
    monkeypatch.setattr(limits, "_cgroup", lambda: 9 * GIB)
    monkeypatch.setattr(limits, "_held", lambda: (0, 0, GIB))


def share(_):
    return available_memory() / GIB


def test_tasks_that_run_at_once_share_what_is_left(job):
    assert run_tasks(share, range(3)) == [8, 8, 8]
    assert run_tasks(share, range(2), n_jobs=4) == [4, 4]
    assert run_tasks(lambda _: run_tasks(share, range(2)), range(2), n_jobs=2) == [[4, 4]] * 2
    nested = run_tasks(lambda _: run_tasks(share, range(2), n_jobs=2), range(2), n_jobs=2)
    assert nested == [[2, 2]] * 2
    assert available_memory() == 8 * GIB


def test_processes_share_it_too(job):
    with joblib.parallel_config(backend="loky"):
        assert run_tasks(lambda _: memory.task_share.get(), range(2), n_jobs=2) == [4 * GIB] * 2


@pytest.mark.parametrize(("needed", "expected"), [(1, 2), (3, 4), (5, 8), (50, 8)])
def test_no_more_tasks_start_than_fit(job, needed, expected):
    assert run_tasks(share, range(4), n_jobs=4, task_bytes=needed * GIB) == [expected] * 4


def test_fewer_run_at_once_before_one_is_refused(job):
    finished, lock = [], threading.Lock()

    def task(size):
        require_memory(size * GIB, "A fold", "Use fewer rows.")
        with lock:
            finished.append(size)
        return size

    sizes = [1, 3, 0.5, 7, 1.5, 2.5]
    assert run_tasks(task, sizes, n_jobs=4) == sizes
    assert sorted(finished) == sorted(sizes)
    with pytest.raises(MemoryError) as caught:
        run_tasks(task, [1, 8.5, 1], n_jobs=4)
    assert str(caught.value) == (
        "A fold needs 8.5 GiB. Use fewer rows. Or ask for more memory: "
        "the job's memory limit (cgroup) is 9.0 GiB, of which 8.0 GiB is free."
    )


def test_no_task_starts_without_room_for_its_thread(job, monkeypatch):
    monkeypatch.setattr(limits, "_held", lambda: (0, 0, 8.8 * GIB))
    assert run_tasks(share, range(2), n_jobs=2) == pytest.approx([0.2, 0.2])
    monkeypatch.setattr(limits, "_held", lambda: (0, 0, 8.9 * GIB))
    parallel._claim_blas_buffers.cache_clear()
    # A control group does not count the buffers until they are used; a ulimit does.
    assert run_tasks(share, range(2)) == pytest.approx([0.1, 0.1])
    monkeypatch.setattr(limits, "_rlimit", lambda kind: GIB / 16)
    parallel._claim_blas_buffers.cache_clear()
    with pytest.raises(MemoryError, match="Even one task needs 128 MiB"):
        run_tasks(share, range(2))


def test_the_command_names_the_limit_after_a_failed_allocation(job, monkeypatch, capsys):
    def fail(args):
        raise MemoryError("Unable to allocate 20 GiB")

    monkeypatch.setattr("fasmtfl.cli.commands.run", fail)
    assert cli.main(["demo"]) == 1
    message = " ".join(capsys.readouterr().err.split())
    assert "20 GiB" in message
    assert "(cgroup) is 9.0 GiB" in message


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says what a process holds")
@pytest.mark.parametrize(("kind", "field", "flag"), [("AS", 0, "-v"), ("DATA", 1, "-d")])
def test_a_real_limit_is_respected(kind, field, flag):
    program = f"""
import resource
import numpy as np
from fasmtfl import KernelRidgeCV
from fasmtfl.core import limits
from fasmtfl.core.memory import available_memory
from fasmtfl.core.parallel import run_tasks

run_tasks(abs, [0])
kind = resource.RLIMIT_{kind}
resource.setrlimit(kind, (limits._held()[{field}] + 2**30, resource.getrlimit(kind)[1]))
held = np.empty(2**28, dtype=np.uint8)
assert 0.7 < available_memory() / 2**30 < 0.76

# Only one of these can be held at a time.
assert run_tasks(lambda _: np.ones(400 * 2**20, np.uint8).max(), range(3), n_jobs=2) == [1] * 3
X = np.random.default_rng(0).normal(size=(8000, 5))
try:
    KernelRidgeCV(kernel="rbf").fit(X, X[:, 0])
except MemoryError as error:
    print(error)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "8,000 rows needs 2.4 GiB" in done.stdout
    assert f"`ulimit {flag}`" in done.stdout
