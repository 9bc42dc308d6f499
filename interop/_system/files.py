"""Replacing a file whole or not at all."""

import errno
import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file that takes the place, the permissions and the owner of `path` once the block has ended well."""
    name = os.fsdecode(path)
    target = Path(name).resolve()  # so that a link stays a link
    if target.is_dir() or not os.path.basename(name):
        raise IsADirectoryError(errno.EISDIR, "path names a folder, not a regular file", name)
    if target.exists() and not target.is_file():
        raise ValueError(f"path {str(target)!r} is not a regular file, so it cannot be replaced")
    # Renaming would ignore the protection, and root ignores it anyway.
    if target.exists() and not (os.access(target, os.W_OK) and target.stat().st_mode & 0o222):
        raise PermissionError(errno.EACCES, "the file is write-protected", name)
    draft = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with open(draft, "xb") as file:
            if target.exists():
                if sys.platform != "win32":
                    with suppress(PermissionError):  # only root may give a file away
                        os.chown(draft, target.stat().st_uid, target.stat().st_gid)
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        if sys.platform == "win32" and error.filename2:
            error.strerror = f"{error.strerror}; Windows cannot replace a file that is open, or mapped by a live array"
        error.filename = name
        raise
    finally:
        draft.unlink(missing_ok=True)
