"""Drafts: hidden folders in which a result is prepared, so that a failed or killed program leaves nothing for good.

The drafts for one file name have fixed, numbered names, and each is locked while it is in use. So the next program
finds a dead program's draft without listing the folder, and takes it over.
"""

import errno
import hashlib
import itertools
import os
import secrets
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path

_LOCK = "lock"  # the name of the lock file in each draft


@contextmanager
def drafting(folder: Path, name: str) -> Iterator[Path]:
    """Yield an unused path under `folder`, at which to prepare the entry `name`. Whatever is left there is removed."""
    drafts = (_draft_path(folder, name, number) for number in itertools.count())
    lock = None
    try:
        while lock is None:
            draft = next(drafts)
            lock = _claim(draft)
        _empty(draft)
        # Remove the drafts with higher numbers that dead programs have left.
        for other in itertools.takewhile(os.path.lexists, drafts):
            others_lock = _claim(other)
            if others_lock is not None:
                _remove(other, others_lock)
        yield draft / secrets.token_hex(8)  # A dead program's workers cannot write to a new name.
    finally:
        if lock is not None:
            _remove(draft, lock)


def is_draft_of(path: Path, name: str) -> bool:
    """Say whether `path` is a draft of the entry `name`, alive or dead."""
    return path.stem == _draft_path(path.parent, name, 0).stem


def _draft_path(folder: Path, name: str, number: int) -> Path:
    """Return the path of one draft of the entry `name`. A hash stands for the name, which may be long."""
    return folder / f".{hashlib.sha256(os.fsencode(name)).hexdigest()[:16]}.draft{number}"


def _claim(draft: Path) -> FileIO | None:
    """Make or take over a draft. Return its open lock file, or None if the draft is somebody else's."""
    try:
        draft.mkdir()
        is_new = True
    except FileExistsError:
        is_new = False
    try:
        return _lock(draft, is_new)
    except OSError as error:
        if is_new and not isinstance(error, FileNotFoundError | FileExistsError | BlockingIOError):
            with suppress(OSError):
                shutil.rmtree(draft)
            raise
        return None


def _open_lock(draft: Path, flags: int) -> FileIO:
    """Open a draft's lock file. Ctrl-C comes only between steps of Python, and `map` has none before FileIO owns it."""
    return next(map(FileIO, map(os.open, [draft / _LOCK], [flags], [0o600])))


if sys.platform == "win32":

    def _lock(draft: Path, is_new: bool) -> FileIO | None:
        """Lock a draft, or raise OSError. A file that is open cannot be deleted, which serves as the lock."""
        (draft / _LOCK).unlink(missing_ok=True)
        return _open_lock(draft, os.O_CREAT | os.O_EXCL | os.O_TEMPORARY)

else:
    import fcntl

    def _lock(draft: Path, is_new: bool) -> FileIO | None:
        """Lock a draft, or raise OSError. Return None for an old one that is not a folder of this user's."""
        status = draft.lstat()
        if not is_new and not (stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid()):
            return None
        lock = _open_lock(draft, os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not os.path.samestat(os.fstat(lock.fileno()), os.stat(draft / _LOCK)):
                raise FileNotFoundError  # Its holder has removed it meanwhile.
        except OSError as error:
            # Some cluster file systems have no locks. There a draft is its maker's for good.
            if not (is_new and error.errno in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)):
                lock.close()
                raise
        return lock


def _empty(draft: Path) -> None:
    """Remove everything in a draft but its lock file."""
    for entry in list(draft.iterdir()):
        if entry.is_dir():
            # Once it is renamed, a worker that could not be stopped can add no file to it.
            shutil.rmtree(entry.rename(draft / secrets.token_hex(8)), ignore_errors=True)
        elif entry.name != _LOCK:
            entry.unlink()


def _remove(draft: Path, lock: FileIO) -> None:
    """Remove a draft that this program has claimed, as far as possible, and release its lock."""
    with lock, suppress(OSError):
        _empty(draft)
        (draft / _LOCK).unlink()
    with suppress(OSError):  # Another program may have claimed it by now.
        draft.rmdir()
