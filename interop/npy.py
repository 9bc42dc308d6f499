"""Reads and writes `.npy` files that keep bfloat16, fp8 and the 4-bit types, and never hold pickles."""

import ast
import math
import os
import re
import stat
import warnings
from contextlib import nullcontext, suppress
from io import BytesIO, FileIO
from typing import Any, BinaryIO, NamedTuple

import numpy
import numpy.lib.format

from ._array.dtype import DType, as_dtype
from ._array.tensor import empty
from ._array.types import Array, DTypeLike
from ._cpu.files import MappedFile
from ._exchange.handover import to_numpy
from ._exchange.reading import from_buffer, read_array
from ._files.arrays import FOR_SAVING, PathLike, Source, binary_file, is_path, write_elements, writing
from ._files.kinds import PREFIX_BYTES, identify
from ._system.memory import usable_memory

__all__ = ["load", "save"]

_READ_BYTES = 4 << 20  # the most that one read asks for
_MAX_HEADER_BYTES = 10_000  # NumPy's limit too: parsing a longer literal is not safe
# For each version of the format: the bytes that hold the header's length, and the header's encoding.
_HEADER_FORMS = {(1, 0): (2, "latin1"), (2, 0): (4, "latin1"), (3, 0): (4, "utf8")}


class _Header(NamedTuple):
    """The dict at the start of a `.npy` file, with the format's own keys."""

    descr: object  # the dtype: a string such as "<f4", or a list of a record's fields
    fortran_order: bool
    shape: tuple[int, ...]


def save(path: PathLike | BinaryIO, x: Array) -> None:
    """Write an array to a `.npy` file, which `numpy.load` can open too.

    A dtype that NumPy lacks, such as bfloat16, is stored as its bits in a record whose one field has the dtype's name.
    The file is replaced atomically, so a reader of `path` finds the old file or the new one, whole.

    Args:
        path: The exact path to write, to which no suffix is added; or a binary file object.
        x: An array of any framework, strides and device. Its layout labels are not stored.

    Example:
        >>> interop.npy.save("weights.npy", interop.convert(np.float32([1, 2]), "bfloat16"))
        >>> interop.npy.load("weights.npy").dtype.name
        'bfloat16'
    """
    tensor = read_array(x, "x", FOR_SAVING)
    if tensor.dtype._kind == "opaque":
        raise TypeError(
            f'x is {tensor.dtype}, which NumPy lacks; save interop.view(x).reinterpret("uint8"), or use safetensors'
        )
    fortran_order = tensor.is_column_major and not tensor.is_row_major
    descr = _record_of(tensor.dtype) if _needs_record(tensor.dtype) else tensor.dtype.numpy.str
    with writing(path) as file:
        numpy.lib.format.write_array_header_1_0(file, _Header(descr, fortran_order, tensor.shape)._asdict())
        ordered = tensor.transpose() if fortran_order else tensor
        write_elements(file, ordered, ordered.shape, tensor.dtype)


def load(path: Source, *, dtype: DTypeLike = None, mmap: bool = False) -> numpy.ndarray[Any, Any]:
    """Read a `.npy` file into a NumPy array. A pickle is never loaded.

    Args:
        path: The file's path, a binary file object, or the file's bytes.
        dtype: The type of a file in which `numpy.save` has lost it, as it does for bfloat16 and fp8 (`V2`, `V1` or
            `<f1`). For any other file this is only a check, and never converts.
        mmap: Whether to map the file read-only instead of reading it. That needs the path of a regular file, which
            must stay as it is while the array lives.

    Returns:
        A new, writable array in native byte order; or with `mmap`, a read-only one in the file's byte order.

    Raises:
        ValueError: The file is damaged, holds Python objects, or has another type than `dtype`.
        TypeError: It holds strings, dates or records, or has lost its type and `dtype` is not given.

    Example:
        >>> np.save("counts.npy", np.int32([[1, 2], [3, 4]]))
        >>> interop.npy.load("counts.npy").tolist()
        [[1, 2], [3, 4]]
    """
    wanted = None if dtype is None else as_dtype(dtype)
    if isinstance(path, bytes | bytearray | memoryview) and not is_path(path):
        path = BytesIO(path)
    name = os.fsdecode(path) if is_path(path) else "the file"
    with open(path, "rb") if is_path(path) else nullcontext(binary_file(path, "read")) as file:
        header = _read_header(file, name)
        element, swapped = _element_type(header.descr, wanted, name)
        shape = header.shape[::-1] if header.fortran_order else header.shape
        nbytes = math.prod(shape) * element.itemsize
        held = _bytes_left(file)
        if mmap and (file is path or held is None):
            raise ValueError("mmap=True needs the path of a regular file; leave it out to read this one")
        if held is not None:
            _check_length(name, nbytes, held)
        elif nbytes > _READ_BYTES and nbytes > (limit := usable_memory()):
            _check_length(name, nbytes, _count_bytes(file, limit))
        if mmap:
            # The pages are copy-on-write, so a library that ignores the read-only flag does not crash on writing.
            memory = memoryview(MappedFile(file, file.tell() + nbytes)).toreadonly()
            tensor = from_buffer(memory, element, shape, offset=file.tell())
        else:
            tensor = empty(shape, element)
            _check_length(name, nbytes, _read_into(file, tensor.as_bytes()))
    array = to_numpy(tensor)
    if swapped:
        array = array.view(array.dtype.newbyteorder()) if mmap else array.byteswap(inplace=True)
    return array.T if header.fortran_order else array


def _bytes_left(file: Any) -> int | None:
    """Return how many bytes follow in a regular file or a BytesIO, or None for a stream, whose length is not known."""
    if isinstance(file, BytesIO):
        position = file.tell()
        end = file.seek(0, os.SEEK_END)
        return end - file.seek(position)
    if isinstance(getattr(file, "raw", file), FileIO):  # A decompressor's descriptor is that of the packed file.
        status = os.fstat(file.fileno())
        return status.st_size - file.tell() if stat.S_ISREG(status.st_mode) else None
    return None


def _count_bytes(file: Any, limit: float) -> int:
    """Read a stream to its end and return its length, or raise MemoryError if that is over `limit`."""
    count, scratch = 0, memoryview(bytearray(_READ_BYTES))
    while filled := _read_into(file, scratch):
        count += filled
        if count > limit:
            raise MemoryError("the array does not fit in memory; load it from a regular file, with mmap=True")
    return count


def _read_into(file: Any, memory: memoryview) -> int:
    """Read from `file` until `memory` is full or the file ends, and return how many bytes were read.

    It loops because a pipe gives a little at a time, and an archive's member would buffer all that is asked for.
    """
    filled = 0
    while filled < len(memory):
        count = file.readinto(memory[filled : filled + _READ_BYTES])
        if not count:
            break
        filled += count
    return filled


def _read_exactly(file: BinaryIO, count: int) -> bytes:
    """Return the next `count` bytes of `file`, or fewer only if it ends first."""
    text = memoryview(bytearray(count))
    return bytes(text[: _read_into(file, text)])


def _needs_record(dtype: DType) -> bool:
    """Say whether NumPy itself lacks `dtype`, so that a file must hold it as a record."""
    return not hasattr(numpy, dtype.name)


def _record_of(dtype: DType) -> list[tuple[str, str]]:
    """Return the `descr` for a type that NumPy lacks: its bits, in one field that is named after it."""
    return [(dtype.name, numpy.dtype(f"u{dtype.itemsize}").str)]


def _read_header(file: BinaryIO, name: str) -> _Header:
    """Read and check the header, and leave `file` at the first element. Errors call the file `name`.

    NumPy's readers are not used, as they refuse `<f1`, and none is public for version 3.
    """
    magic = _read_exactly(file, numpy.lib.format.MAGIC_LEN)
    try:
        version = numpy.lib.format.read_magic(BytesIO(magic))
    except ValueError:
        if kind := identify(magic + _read_exactly(file, PREFIX_BYTES), ".npy"):
            raise ValueError(f"{name} is not a .npy file: it is {kind}") from None
        raise ValueError(f"{name} is not a .npy file, or is truncated; a .npz or a pickle is never read") from None
    if version not in _HEADER_FORMS:
        raise ValueError(f"{name} has .npy format version {version}; versions 1 to 3 can be read")
    width, encoding = _HEADER_FORMS[version]
    length = int.from_bytes(_read_exactly(file, width), "little")
    if length > _MAX_HEADER_BYTES:
        raise ValueError(f"{name} claims a header of {length} bytes, which no array of numbers needs")
    text = _read_exactly(file, length)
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
    """Return the dtype that a header's `descr` stands for, and whether the elements are big-endian.

    `wanted` is the `dtype` argument of `load`.
    """
    match descr:
        case str() if descr.lstrip("<>|=").startswith("O"):
            raise ValueError(f"{name} holds pickled Python objects, which are never loaded")
        case str() if re.fullmatch(r"[<>|=]?(V1|V2|f1)", descr):
            typestr, stored = descr, _lost_type(descr, wanted, name)
        case str() if (plain := _plain_type(descr)) is not None:
            typestr, stored = numpy.dtype(descr).str, plain
        case [(str(field), str(typestr))] if _is_record(field, typestr):
            stored = as_dtype(field)
        case _:
            raise TypeError(f"{name} has dtype {descr!r}, which is not supported; numpy.load may open it")
    if wanted not in (None, stored):
        raise ValueError(f"dtype is {wanted}, but {name} holds {stored}; load it as it is, then convert or reinterpret")
    return stored, typestr.startswith(">") and stored.itemsize > 1


def _plain_type(descr: str) -> DType | None:
    """Return the dtype for one of NumPy's type strings, or None if interop lacks that type."""
    with suppress(TypeError, ValueError, SyntaxError), warnings.catch_warnings(action="ignore"):
        return as_dtype(numpy.dtype(descr).name)
    return None


def _lost_type(descr: str, wanted: DType | None, name: str) -> DType:
    """Return the `dtype` argument as the type of a file that has lost its own, after checking its size."""
    if wanted is None:
        raise TypeError(f"{name} holds {descr!r}, as numpy.save writes bfloat16 and fp8; say which type with dtype=")
    if wanted.itemsize != int(descr[-1]):
        raise ValueError(f"dtype is {wanted}, of {wanted.itemsize} bytes, but {name} holds {descr!r}")
    return wanted


def _is_record(field: str, typestr: str) -> bool:
    """Say whether a record's one field is what `save` writes for some dtype, in either byte order."""
    try:
        dtype = as_dtype(field)
    except TypeError:
        return False
    return _needs_record(dtype) and _record_of(dtype) == [(field, typestr.replace(">", "<"))]


def _check_length(name: str, needed: int, held: int) -> None:
    """Raise ValueError if a file has fewer bytes of data than its header needs."""
    if held < needed:
        raise ValueError(f"{name} is truncated: its header claims {needed} bytes of data, but it holds {held}")
