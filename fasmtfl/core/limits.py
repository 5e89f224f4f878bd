"""The limits on this process's memory: the machine's, its control group's and its own."""

import math
import os
import resource
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

_PAGE = resource.getpagesize()
_RAISE = "raise that limit"


class Limit(NamedTuple):
    """A limit in bytes, and how much of what it counts the process holds now."""

    size: float
    held: float
    name: str
    advice: str  # how to get more
    counts_untouched: bool = False  # whether memory counts from when it is reserved

    @property
    def free(self) -> float:
        return max(self.size - self.held, 0)


def tightest_limit() -> Limit:
    """The limit that leaves the least."""
    mapped, data, resident = _held()
    limits = [
        Limit(_physical(), resident, "this machine's memory", "use a larger machine"),
        Limit(_cgroup(), resident, "the job's memory limit (cgroup)", "ask for more memory"),
        Limit(_rlimit(resource.RLIMIT_AS), mapped, "the limit of `ulimit -v`", _RAISE, True),
        Limit(_rlimit(resource.RLIMIT_DATA), data, "the limit of `ulimit -d`", _RAISE, True),
    ]
    return min(limits, key=lambda limit: limit.free)


def _held() -> tuple[int, int, int]:
    """Bytes of address space, of data, and resident but for files; zeros without Linux's /proc."""
    try:
        with open("/proc/self/statm", "rb", buffering=0) as stream:
            mapped, resident, of_files, _, _, data, _ = map(int, stream.read(256).split())
    except OSError:
        return 0, 0, 0
    return mapped * _PAGE, data * _PAGE, (resident - of_files) * _PAGE


@cache
def _physical() -> float:
    return os.sysconf("SC_PHYS_PAGES") * _PAGE


def _rlimit(kind: int) -> float:
    soft, _ = resource.getrlimit(kind)
    return math.inf if soft == resource.RLIM_INFINITY else soft


@cache
def _cgroup() -> float:
    return cgroup_limit(Path("/proc/self"))


def cgroup_limit(process: Path) -> float:
    """The least memory limit of a process's control group and its parents, from its /proc folder.

    SLURM limits the job, and runs the process in an unlimited group some levels below.
    """
    return min(
        (int(text) for path in _limit_files(process) if (text := _read(path).strip()).isdecimal()),
        default=math.inf,
    )


def _limit_files(process: Path) -> Iterator[Path]:
    # A line is number:controllers:group. Version 2 names no controller.
    lines = [line.split(":", 2) for line in _read(process / "cgroup").splitlines()]
    groups = {name: PurePosixPath(line[2]) for line in lines for name in line[1].split(",")}
    for mount in map(str.split, _read(process / "mountinfo").splitlines()):
        root, folder, kind, options = mount[3], Path(mount[4]), mount[-3], mount[-1].split(",")
        if kind == "cgroup2" and "" in groups:
            group, names = groups[""], ["memory.max", "memory.high"]
        elif kind == "cgroup" and "memory" in options and "memory" in groups:
            group, names = groups["memory"], ["memory.limit_in_bytes"]
        else:
            continue
        # A container mounts its own group as the top, and sees nothing above it.
        if group.is_relative_to(root):
            below = group.relative_to(root)
            yield from (folder / each / name for each in [below, *below.parents] for name in names)


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
