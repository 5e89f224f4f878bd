"""Hidden folders in which files are written, and from which they reach their place together.

A run holds a lock on its folder, so a later run can tell one that a killed run left. It then
finishes what was decided there, and removes the rest.
"""

import errno
import fcntl
import json
import os
import shutil
import socket
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import IO

PREFIX = ".fasmtfl-"

_TURN = f"{PREFIX}turn"  # what the folder is called while its run may change the files beside it
_LOCK, _NEW, _OLD, _SHOWN, _STALE = "lock", "new", "old", "shown", "stale"
_LONGEST_WRITE = 600  # seconds; a lock that another machine holds may not show here
_PAUSE = 0.02


class Staging:
    """A hidden folder on the same disk as its destination, so that moving out of it is atomic."""

    def __init__(self, path: Path, lock: IO[str]) -> None:
        self._path, self._lock = path, lock

    @property
    def new(self) -> Path:
        """The folder to write into."""
        return self._path / _NEW

    def take_turn(self, folder: Path) -> None:
        """Move into `folder`, once no other run is changing it. The turn lasts until `close`."""
        deadline = time.monotonic() + 2 * _LONGEST_WRITE
        while not rename_if_free(self._path, folder / _TURN):
            if time.monotonic() > deadline:
                raise FileExistsError(f"Another run does not let go of {folder / _TURN}.")
            clear_abandoned(folder)
            time.sleep(_PAUSE)
        self._path = folder / _TURN

    def replace(self, earlier: Iterable[Path]) -> None:
        """During a turn, decide that the new files take the place of these. `close` does it."""
        (old := self._path / _OLD).mkdir()
        for file in earlier:
            shutil.copy2(file, old)
        stale = sorted(set(os.listdir(old)) - set(os.listdir(self.new)))
        (draft := self._path / "draft").write_text(json.dumps(stale))
        sync([draft, *old.iterdir()])
        os.replace(draft, self._path / _STALE)

    def close(self) -> None:
        """Carry out any replacement, and remove the folder. It is safe to repeat after a kill."""
        if (decision := self._path / _STALE).exists():
            self._switch(json.loads(decision.read_text()))
            decision.unlink()
        if self._path.name == _TURN:
            spent = tempfile.mkdtemp(prefix=PREFIX, dir=self._path.parent)
            self._path = self._path.rename(spent)
        # The lock goes last, as a folder without one is never cleared.
        for part in (_NEW, _OLD):
            shutil.rmtree(self._path / part, ignore_errors=True)
        self._lock.close()  # NFS keeps an open file, and so its folder
        shutil.rmtree(self._path, ignore_errors=True)

    def _switch(self, stale: list[str]) -> None:
        folder, shown = self._path.parent, self._path / _SHOWN
        names = os.listdir(self.new)
        # No rename moves several files. So each name becomes a link through one other link, which
        # turns from the old files to the new. A disk without links gets them one after another.
        if self._can_link() and os.path.basename(os.path.realpath(shown)) != _NEW:
            self._link(shown, _OLD)
            for name in [*names, *stale]:
                self._link(folder / name, f"{_TURN}/{_SHOWN}/{name}")
            self._link(shown, _NEW)
        for name in names:
            os.replace(self.new / name, folder / name)
        for name in stale:
            (folder / name).unlink(missing_ok=True)

    def _can_link(self) -> bool:
        try:
            self._link(self._path / "probe", _OLD)
        except OSError:
            return False
        return True

    def _link(self, path: Path, target: str) -> None:
        (draft := self._path / "draft").unlink(missing_ok=True)
        draft.symlink_to(target)
        os.replace(draft, path)


@contextmanager
def staging_near(folder: Path) -> Iterator[Staging]:
    """A new staging folder in `folder`, or in the nearest above it that exists."""
    path = Path(tempfile.mkdtemp(prefix=PREFIX, dir=nearest_existing(folder)))
    try:
        with open(path / _LOCK, "w") as lock, closing(Staging(path, lock)) as staging:
            with suppress(OSError):  # without locks, only its age shows that a folder is abandoned
                fcntl.flock(lock, fcntl.LOCK_EX)
                print(socket.gethostname(), file=lock, end="", flush=True)
            staging.new.mkdir()
            yield staging
    except KeyboardInterrupt:
        # It may have come in the midst of `close`.
        for place in {path.parent, folder}:
            clear_abandoned(place)
        raise


def clear_abandoned(folder: Path) -> None:
    """Close the staging folders that this user's killed runs left in `folder`."""
    for path in list(folder.glob(f"{PREFIX}*")):
        with suppress(OSError):
            if path.lstat().st_uid == os.getuid() and not path.is_symlink():
                _close_if_abandoned(path)


def _close_if_abandoned(path: Path) -> None:
    with open(path / _LOCK, "r+") as lock:
        if host := lock.read():
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        held = os.fstat(lock.fileno())
        is_dead = host == socket.gethostname() or time.time() - held.st_mtime > _LONGEST_WRITE
        # The turn may have passed to another run since the lock was opened.
        if is_dead and os.path.samestat(held, (path / _LOCK).stat()):
            Staging(path, lock).close()


def nearest_existing(folder: Path) -> Path:
    """The folder itself, or else the first above it that exists."""
    return next(each for each in [folder, *folder.parents] if each.exists())


def rename_if_free(folder: Path, target: Path) -> bool:
    """Rename a folder, unless one with files has that name."""
    try:
        os.rename(folder, target)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
        return False
    return True


def sync(files: Iterable[Path]) -> None:
    """Have these files on the disk before a rename shows them."""
    for file in files:
        with open(file, "rb") as stream:
            os.fsync(stream.fileno())
