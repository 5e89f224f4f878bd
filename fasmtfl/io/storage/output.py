"""Writing files so that nothing is lost, half-written or run as a formula."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fasmtfl.io.messages import listing, option
from fasmtfl.io.storage.staging import (
    PREFIX,
    clear_abandoned,
    nearest_existing,
    rename_if_free,
    staging_near,
    sync,
)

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
    The absolute path, with links followed. What a killed run left near it is cleared.
    """
    target = Path(os.path.realpath(Path(path).expanduser()))
    if target.exists() and not (target.is_dir() if folder else target.is_file()):
        raise FileExistsError(f"{path} exists and is not a {'folder' if folder else 'plain file'}.")
    clear_abandoned(nearest_existing(target.parent))
    if folder:
        clear_abandoned(target)
        earlier = _matching(target, results or ["*"])
    else:
        earlier = [target] if target.exists() else []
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
        with staging_near(target if folder else target.parent):
            return target
    except OSError as error:
        raise type(error)(f"Cannot write to {path}: {error.strerror}.") from None


def _matching(folder: Path, patterns: Sequence[str]) -> list[Path]:
    found = {file for pattern in patterns for file in folder.glob(pattern)}
    return sorted(file for file in found if file.exists() and not file.name.startswith(PREFIX))


@contextmanager
def atomic_file(path: PathLike, *, overwrite: bool = False) -> Iterator[Path]:
    """Give a temporary path to write to, which becomes `path` if the block succeeds."""
    target = check_destination(path, overwrite=overwrite)
    with staging_near(target.parent) as staging:
        yield (temporary := staging.new / target.name)
        sync([temporary])
        check_destination(path, overwrite=overwrite)
        target.parent.mkdir(parents=True, exist_ok=True)
        os.replace(temporary, target)


@contextmanager
def atomic_folder(
    path: PathLike, *, results: Sequence[str], overwrite: bool = False
) -> Iterator[Path]:
    """Give an empty folder to write to, whose files all reach `path` at once if the block succeeds.

    With `overwrite`, earlier files that match the `results` patterns go, so that two runs are
    never mixed. Other files in `path` stay.
    """
    target = check_destination(path, folder=True, results=results, overwrite=overwrite)
    with staging_near(target) as staging:
        yield staging.new
        sync(staging.new.iterdir())
        target.parent.mkdir(parents=True, exist_ok=True)
        if not target.exists() and rename_if_free(staging.new, target):
            return
        staging.take_turn(target)
        check_destination(path, folder=True, results=results, overwrite=overwrite)
        clashes = [target / file.name for file in staging.new.iterdir()]
        earlier = {*_matching(target, results), *filter(Path.exists, clashes)}
        for file in earlier:
            check_destination(file, overwrite=overwrite)
        staging.replace(earlier)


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
