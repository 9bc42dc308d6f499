"""`.npy` files that keep bfloat16 and fp8, are replaced atomically, and never hold pickles."""

import ast
import math
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader, BufferedWriter
from mmap import ACCESS_READ
from mmap import mmap as _map_file
from pathlib import Path
from typing import Any, NamedTuple

import numpy
import numpy.lib.format

from ._array.allocation import empty
from ._array.dtype import DType, as_dtype
from ._array.types import Array, DTypeLike
from ._exchange.buffers import from_buffer
from ._exchange.handover import to_numpy, view
from ._exchange.reading import read_array
from ._ops.convert import contiguous

__all__ = ["load", "save"]

_MAX_HEADER_BYTES = 10_000  # NumPy's limit too: parsing a longer literal is not safe
_HEADER_FORMS = {(1, 0): (2, "latin1"), (2, 0): (4, "latin1"), (3, 0): (4, "utf8")}  # bytes of length, and encoding


class _Header(NamedTuple):
    descr: object
    fortran_order: bool
    shape: tuple[int, ...]


def save(path: str | os.PathLike[str], x: Array) -> None:
    """Write any array to exactly `path`. A reader, or a failure, finds the old file or the new one, whole."""
    tensor = view(to_numpy(read_array(x, "x")))  # in host memory and native byte order
    fortran_order = tensor.is_column_major and not tensor.is_row_major
    elements = contiguous(tensor.transpose() if fortran_order else tensor)
    descr = _record_of(tensor.dtype) if _needs_record(tensor.dtype) else tensor.dtype.numpy.str
    with _replacing(path) as file:
        numpy.lib.format.write_array_header_1_0(file, _Header(descr, fortran_order, tensor.shape)._asdict())
        file.write(elements.as_bytes())  # NumPy's own writer misses a full disk when the array is small


def load(path: str | os.PathLike[str], *, dtype: DTypeLike = None, mmap: bool = False) -> numpy.ndarray[Any, Any]:
    """Read a `.npy` file into a new NumPy array, or with `mmap`, map it read-only.

    `dtype` names the type of a file in which `numpy.save` lost it (`V2`, `V1` or `<f1`). Any other file must have it.
    """
    name, wanted = os.fsdecode(path), None if dtype is None else as_dtype(dtype)
    with open(name, "rb") as file:
        header = _read_header(file, name)
        element, swapped = _element_type(header.descr, wanted, name)
        shape = header.shape[::-1] if header.fortran_order else header.shape
        nbytes, start = math.prod(shape) * element.itemsize, file.tell()
        _check_length(name, nbytes, os.fstat(file.fileno()).st_size - start)
        if mmap:
            tensor = from_buffer(_map_file(file.fileno(), 0, access=ACCESS_READ), element, shape, offset=start)
        else:
            tensor = empty(shape, element)
            _check_length(name, nbytes, file.readinto(tensor.as_bytes()))
    array = to_numpy(tensor)
    if swapped:
        array = array.view(array.dtype.newbyteorder()) if mmap else array.byteswap(inplace=True)
    return array.T if header.fortran_order else array


def _needs_record(dtype: DType) -> bool:
    return not hasattr(numpy, dtype.name)


def _record_of(dtype: DType) -> list[tuple[str, str]]:
    """A type that NumPy lacks is stored as its bits, in one field that is named after it."""
    return [(dtype.name, numpy.dtype(f"u{dtype.itemsize}").str)]


@contextmanager
def _replacing(path: str | os.PathLike[str]) -> Iterator[BufferedWriter]:
    target = Path(os.fsdecode(path)).resolve()  # so that a link stays a link
    if target.exists() and not target.is_file():
        refusal = IsADirectoryError if target.is_dir() else ValueError
        raise refusal(f"path {str(target)!r} is not a regular file, so it cannot be replaced")
    draft = target.with_name(f".{secrets.token_hex(8)}.npy.tmp")
    try:
        with open(draft, "xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        error.filename = os.fspath(path)
        raise
    finally:
        draft.unlink(missing_ok=True)


def _read_header(file: BufferedReader, name: str) -> _Header:
    """NumPy's readers are not used, as they refuse `<f1`, and none is public for version 3."""
    try:
        version = numpy.lib.format.read_magic(file)
    except ValueError:
        raise ValueError(f"{name} is not a .npy file, or is truncated; a .npz or a pickle is never read") from None
    if version not in _HEADER_FORMS:
        raise ValueError(f"{name} has .npy format version {version}; versions 1 to 3 can be read")
    width, encoding = _HEADER_FORMS[version]
    length = int.from_bytes(file.read(width), "little")
    if length > _MAX_HEADER_BYTES:
        raise ValueError(f"{name} claims a header of {length} bytes, which no array of numbers needs")
    text = file.read(length)
    try:
        # Python 2 wrote its integers as 3L.
        header = _Header(**ast.literal_eval(re.sub(r"(?<=\d)L\b", "", text.decode(encoding))))
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise ValueError(f"{name} has a damaged or truncated header: {text[:80]!r}") from None
    is_shape = isinstance(header.shape, tuple) and all(type(n) is int and n >= 0 for n in header.shape)
    if len(text) < length or not is_shape or not isinstance(header.fortran_order, bool):
        raise ValueError(f"{name} has a damaged or truncated header: {text[:80]!r}")
    return header


def _element_type(descr: object, wanted: DType | None, name: str) -> tuple[DType, bool]:
    """The dtype of the elements, and whether they are big-endian."""
    match descr:
        case str() if descr.lstrip("<>|=").startswith("O"):
            raise ValueError(f"{name} holds pickled Python objects, which are never loaded")
        case str() if re.fullmatch(r"[<>|=]?(V1|V2|f1)", descr):
            typestr, stored = descr, _recovered_type(descr, wanted, name)
        case str() if re.fullmatch(r"[<>|=]?(b1|[iu][1248]|f[248]|c8|c16)", descr):
            typestr, stored = descr, as_dtype(numpy.dtype(descr).name)
        case [(str(field), str(typestr))] if _is_record(field, typestr):
            stored = as_dtype(field)
        case _:
            raise TypeError(f"{name} has dtype {descr!r}, which is not supported; numpy.load may open it")
    if wanted not in (None, stored):
        raise ValueError(f"dtype is {wanted}, but {name} holds {stored}; load it as it is, then convert or reinterpret")
    return stored, typestr.startswith(">") and stored.itemsize > 1


def _recovered_type(descr: str, wanted: DType | None, name: str) -> DType:
    if wanted is None:
        raise TypeError(f"{name} holds {descr!r}, as numpy.save writes bfloat16 and fp8; say which type with dtype=")
    if wanted.itemsize != int(descr[-1]):
        raise ValueError(f"dtype is {wanted}, of {wanted.itemsize} bytes, but {name} holds {descr!r}")
    return wanted


def _is_record(field: str, typestr: str) -> bool:
    try:
        dtype = as_dtype(field)
    except TypeError:
        return False
    return _needs_record(dtype) and _record_of(dtype) == [(field, typestr.replace(">", "<"))]


def _check_length(name: str, needed: int, held: int) -> None:
    if held < needed:
        raise ValueError(f"{name} is truncated: its header claims {needed} bytes of data, but it holds {held}")
