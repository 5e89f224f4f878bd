"""Writing files so that nothing is lost, half-written or run as a formula."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fasmtfl.io.messages import listing, option

if TYPE_CHECKING:
    import pandas as pd

PathLike = str | os.PathLike[str]

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def check_destination(
    path: PathLike,
    *,
    folder: bool = False,
    results: Sequence[str] = (),
    overwrite: bool = False,
    inputs: Iterable[PathLike] = (),
) -> Path:
    """Raise OSError now if writing to `path` later would fail or destroy something.

    Parameters
    ----------
    path : the file to write or, with `folder`, the folder to write into.
    results : glob patterns for the files that a run writes into the folder. Without them,
        anything in the folder counts as an earlier result.
    overwrite : whether earlier results may be replaced.
    inputs : files that may never be replaced.

    Returns
    -------
    The absolute path, with links followed. Nothing is created.
    """
    target = Path(os.path.realpath(Path(path).expanduser()))
    if target.exists() and not (target.is_dir() if folder else target.is_file()):
        raise FileExistsError(f"{path} exists and is not a {'folder' if folder else 'plain file'}.")
    earlier = _matching(target, results or ["*"]) if folder else [target] * target.exists()
    for source in inputs if earlier else ():
        if os.path.exists(source) and any(os.path.samefile(source, file) for file in earlier):
            raise FileExistsError(f"Writing to {path} would replace the input {source}.")
    if earlier and not overwrite:
        found = f"holds {listing(file.name for file in earlier)}" if folder else "exists"
        raise FileExistsError(
            f"{path} already {found}. Choose another place, or allow it with {option('overwrite')}."
        )
    try:
        # Permission bits do not tell of read-only disks or quotas; trying does.
        os.rmdir(_new_staging_folder(target if folder else target.parent))
    except OSError as error:
        raise type(error)(f"Cannot write to {path}: {error.strerror}.") from None
    return target


def _matching(folder: Path, patterns: Sequence[str]) -> list[Path]:
    return sorted({file for pattern in patterns for file in folder.glob(pattern) if file.exists()})


def _new_staging_folder(near: Path) -> Path:
    """A hidden folder on the same disk as `near`, so that moving out of it is atomic."""
    existing = next(folder for folder in [near, *near.parents] if folder.exists())
    return Path(tempfile.mkdtemp(prefix=".fasmtfl-", dir=existing))


@contextmanager
def _staged(name: str, near: Path) -> Iterator[Path]:
    staging = _new_staging_folder(near)
    try:
        yield staging / name
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _move(source: Path, target: Path) -> None:
    for file in source.rglob("*") if source.is_dir() else [source]:
        if file.is_file():
            with open(file, "rb+") as stream:
                os.fsync(stream.fileno())
    target.parent.mkdir(parents=True, exist_ok=True)
    os.replace(source, target)


@contextmanager
def atomic_file(path: PathLike, *, overwrite: bool = False) -> Iterator[Path]:
    """Give a temporary path to write to, which becomes `path` if the block succeeds."""
    target = check_destination(path, overwrite=overwrite)
    with _staged(target.name, target.parent) as temporary:
        yield temporary
        check_destination(path, overwrite=overwrite)
        _move(temporary, target)


@contextmanager
def atomic_folder(
    path: PathLike, *, results: Sequence[str] = (), overwrite: bool = False
) -> Iterator[Path]:
    """Give an empty folder to write to, whose files all reach `path` if the block succeeds.

    With `overwrite`, earlier files that match the `results` patterns go, so that two runs are
    never mixed. Other files in `path` stay.
    """
    target = check_destination(path, folder=True, results=results, overwrite=overwrite)
    with _staged("new", target) as new:
        new.mkdir()
        yield new
        if not target.exists():
            _move(new, target)
            return
        clashes = {target / file.name for file in new.iterdir()}
        earlier = sorted({*_matching(target, results), *filter(os.path.lexists, clashes)})
        earlier = [file for file in earlier if file != new.parent]
        for file in earlier:
            check_destination(file, overwrite=overwrite)
        _swap(new, target, earlier)


def _swap(new: Path, target: Path, earlier: list[Path]) -> None:
    """Move the new files in and the earlier ones out, or leave everything as it was."""
    moves = [(file, new.parent / f"old-{number}") for number, file in enumerate(earlier)]
    moves += [(file, target / file.name) for file in sorted(new.iterdir())]
    started = 0
    try:
        for source, destination in moves:
            started += 1
            (_move if source.parent == new else os.replace)(source, destination)
    except BaseException:
        for source, destination in reversed(moves[:started]):
            if not os.path.lexists(source):
                os.replace(destination, source)
        raise


def write_csv(frame: "pd.DataFrame", path: PathLike, *, overwrite: bool = False) -> None:
    """Write a table without its index. Text that a spreadsheet would run gets an apostrophe."""
    safe = frame.rename(columns=_as_text)
    for position, dtype in enumerate(frame.dtypes):
        if dtype.kind not in "biufM":
            safe.isetitem(position, frame.iloc[:, position].astype(object).map(_as_text))
    with atomic_file(path, overwrite=overwrite) as temporary:
        # Only with this line end is a lone carriage return inside a cell quoted.
        safe.to_csv(temporary, index=False, lineterminator="\r\n", compression=None)


def _as_text(cell: Any) -> Any:
    risky = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if risky else cell
