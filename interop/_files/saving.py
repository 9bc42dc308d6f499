"""Writes a file or a folder atomically, so that it appears whole or not at all."""

import errno
import os
import secrets
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from .drafts import drafting, is_draft_of

_WRITE_PERMISSIONS = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


@contextmanager
def replace_atomically(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a new file to write, which replaces `path` if the `with` block ends without an error.

    The new file takes the permissions and the owner of the old one.
    """
    name = os.fsdecode(path)
    target, old = name, _status_of(name, follows_links=False)
    if old is not None and stat.S_ISLNK(old.st_mode):  # Replacing a link's target keeps the link.
        target, old = os.path.realpath(name), _status_of(name, follows_links=True)
    if (old is not None and stat.S_ISDIR(old.st_mode)) or not os.path.basename(name):
        raise IsADirectoryError(errno.EISDIR, "path names a folder, not a regular file", name)
    if old is not None and not stat.S_ISREG(old.st_mode):
        raise ValueError(f"path {target!r} is not a regular file, so it cannot be replaced")
    # Renaming would ignore the protection, and root ignores it anyway.
    if old is not None and not (old.st_mode & _WRITE_PERMISSIONS and os.access(target, os.W_OK)):
        raise PermissionError(errno.EACCES, "the file is write-protected", name)
    if not os.path.isabs(target):  # The working folder may change while the file is written.
        target = os.path.realpath(target)
    try:
        with drafting(*os.path.split(target)) as draft:
            with open(draft, "xb") as file:
                _copy_permissions(draft, old)
                yield file
                sync(file)
            os.replace(draft, target)
    except OSError as error:
        if sys.platform == "win32" and error.filename2:
            error.strerror = f"{error.strerror}; Windows cannot replace a file that is open, or mapped by a live array"
        if error.filename is None or ".draft" in str(error.filename):  # Errors about other files keep their names.
            error.filename = name
        raise


@contextmanager
def fill_folder_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a new folder to fill, which becomes `path` if the `with` block ends without an error.

    `path` must be new, or an empty folder.
    """
    target = Path(os.fsdecode(path)).resolve()
    if target.exists() and not (target.is_dir() and all(is_draft_of(each, target.name) for each in os.listdir(target))):
        raise FileExistsError(errno.EEXIST, "folder must be new or empty", os.fsdecode(path))
    # A mount point cannot be replaced, and a shell would be left in a working folder that is gone.
    must_stay = target.exists() and (
        os.path.ismount(target) or target == Path.cwd() or not os.access(target.parent, os.W_OK)
    )
    with _creating_folder(target.parent), drafting(target if must_stay else target.parent, target.name) as outer:
        draft = Path(outer, secrets.token_hex(8))  # A dead program's workers cannot write to a new name.
        os.mkdir(outer)
        draft.mkdir()
        _copy_permissions(draft, _status_of(target, follows_links=True))
        yield draft
        if must_stay:
            _move_entries(draft, target)
            return
        if sys.platform == "win32" and target.exists():
            target.rmdir()
        draft.rename(target)


@contextmanager
def _creating_folder(folder: Path) -> Iterator[None]:
    """Make a folder and its parents. If the `with` block fails, remove those that are new and still empty."""
    new = [each for each in (folder, *folder.parents) if not each.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except BaseException:
        with suppress(OSError):
            for each in new:
                each.rmdir()
        raise


def sync(file: BinaryIO) -> None:
    """Wait until all that was written to `file` is on its disk."""
    file.flush()
    os.fsync(file.fileno())


def _status_of(path: str | Path, *, follows_links: bool) -> os.stat_result | None:
    """Return the status of `path`, or None if nothing is there."""
    try:
        return os.stat(path, follow_symlinks=follows_links)
    except (FileNotFoundError, NotADirectoryError):
        return None


def _copy_permissions(draft: str | Path, old: os.stat_result | None) -> None:
    """Give `draft` the permissions, the group and the owner of any `old` entry, as far as this user may."""
    if old is None:
        return
    new = os.stat(draft)
    if sys.platform != "win32" and (new.st_uid, new.st_gid) != (old.st_uid, old.st_gid):
        with suppress(OSError):  # A member may set the group.
            os.chown(draft, -1, old.st_gid)
        with suppress(OSError):  # Only root may give a file away, and in a container not to everyone.
            os.chown(draft, old.st_uid, -1)
    if new.st_mode != old.st_mode:
        os.chmod(draft, stat.S_IMODE(old.st_mode))


def _move_entries(draft: Path, target: Path) -> None:
    """Move the entries of `draft` into `target` one by one, and move them all back if one fails.

    JSON files go last, since they describe the others.
    """
    moved = []
    try:
        for entry in sorted(draft.iterdir(), key=lambda entry: entry.suffix == ".json"):
            moved.append(entry.rename(target / entry.name))
    except BaseException:
        for entry in moved:
            entry.rename(draft / entry.name)
        raise
