"""Drafts: hidden files and folders in which a result is prepared, so that a failed program leaves nothing for good.

The drafts for one name have fixed, numbered names, and beside each lies a file that is locked while it is in use. So
the next program finds a dead program's draft without listing the folder, and removes it.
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

_LOCK = "-lock"  # follows the name of a draft in that of its lock file


@contextmanager
def drafting(folder: str | os.PathLike[str], name: str) -> Iterator[str]:
    """Yield an unused path in `folder`, at which to prepare the entry `name`. Whatever is left there is removed."""
    start = os.path.join(folder, _start_of_drafts(name))
    drafts = (f"{start}{number}" for number in itertools.count())
    lock = None
    try:
        while lock is None:
            draft = next(drafts)
            lock = _claim(draft)
        # Remove the drafts with higher numbers that dead programs have left.
        for other in itertools.takewhile(lambda other: os.path.lexists(other + _LOCK), drafts):
            others_lock = _claim(other)
            if others_lock is not None:
                _release(other, others_lock)
        yield draft
    finally:
        if lock is not None:
            _release(draft, lock)


def is_draft_of(entry: str, name: str) -> bool:
    """Say whether `entry` is the name of a draft of `name`, alive or dead, or of its lock file."""
    return entry.startswith(_start_of_drafts(name))


def _start_of_drafts(name: str) -> str:
    """Return what the names of the drafts of `name` start with. A hash stands for the name, which may be long."""
    return f".{hashlib.sha256(os.fsencode(name)).hexdigest()[:16]}.draft"


def _claim(draft: str) -> FileIO | None:
    """Lock a draft and remove any old one. Return its open lock file, or None if the draft is somebody else's."""
    lock = _lock(draft + _LOCK)
    if lock is None or _remove(draft):
        return lock
    _release(draft, lock)
    return None


def _open_lock(path: str, flags: int) -> FileIO:
    """Open a lock file. Ctrl-C comes only between steps of Python, and `map` has none before FileIO owns it."""
    return next(map(FileIO, map(os.open, [path], [flags], [0o600])))


if sys.platform == "win32":

    def _lock(path: str) -> FileIO | None:
        """Lock a file, or return None if it is locked. An open file cannot be deleted, which serves as the lock."""
        with suppress(OSError):
            os.unlink(path)
        try:
            return _open_lock(path, os.O_CREAT | os.O_EXCL | os.O_TEMPORARY)
        except FileExistsError:
            return None

else:
    import fcntl

    def _lock(path: str) -> FileIO | None:
        """Lock a new or an abandoned file. Return None for one that is locked, or is not this user's."""
        try:
            lock, is_new = _open_lock(path, os.O_CREAT | os.O_EXCL | os.O_RDWR), True
        except FileExistsError:
            try:
                lock, is_new = _open_lock(path, os.O_RDWR | os.O_NOFOLLOW), False
            except OSError:
                return None
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            status = os.fstat(lock.fileno())
            # Its holder may have removed it meanwhile.
            if os.path.samestat(status, os.lstat(path)) and (is_new or status.st_uid == os.geteuid()):
                return lock
        except (BlockingIOError, FileNotFoundError):
            pass
        except OSError as error:
            # Some cluster file systems have no locks. There a draft is its maker's for good.
            if is_new and error.errno in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
                return lock
            if is_new:
                with lock:
                    os.unlink(path)
                raise
        lock.close()
        return None


def _remove(draft: str) -> bool:
    """Remove a draft as far as possible, and say whether it is gone."""
    if not os.path.lexists(draft):
        return True
    with suppress(OSError):
        status = os.lstat(draft)
        if not stat.S_ISDIR(status.st_mode):
            os.unlink(draft)
            return True
        if sys.platform != "win32" and status.st_uid != os.geteuid():  # Its owner could swap it for a link meanwhile.
            return False
        for entry in os.listdir(draft):  # Once it is renamed, a worker that could not be stopped can add no file to it.
            os.rename(os.path.join(draft, entry), os.path.join(draft, secrets.token_hex(8)))
        shutil.rmtree(draft, ignore_errors=True)
    return not os.path.lexists(draft)


def _release(draft: str, lock: FileIO) -> None:
    """Remove a draft that this program has claimed, and then its lock file."""
    with lock, suppress(OSError):
        _remove(draft)
        os.unlink(draft + _LOCK)
