"""Writing arrays to files: whole or not at all, and through a few MiB of memory."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from .._array.tensor import Tensor
from .._exchange.handover import to_numpy, view

_PIECE_BYTES = 2 << 20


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
                with suppress(PermissionError):  # only root may give a file away
                    shutil.chown(draft, target.stat().st_uid, target.stat().st_gid)
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        error.filename = name
        raise
    finally:
        draft.unlink(missing_ok=True)


def write_elements(file: BinaryIO, tensor: Tensor) -> None:
    """Row-major and in native byte order, from any device."""
    if tensor.nbytes <= _PIECE_BYTES:
        piece = view(to_numpy(tensor))
        rest = view(to_numpy(piece, copy=not piece.is_row_major)).as_bytes()
        while rest:  # an unbuffered file may take only a part
            written = file.write(rest)
            rest = rest[len(rest) if written is None else written :]
    elif len(tensor) == 1:
        write_elements(file, tensor[0])
    else:
        step = max(1, _PIECE_BYTES * len(tensor) // tensor.nbytes)
        for start in range(0, len(tensor), step):
            write_elements(file, tensor[start : start + step])
