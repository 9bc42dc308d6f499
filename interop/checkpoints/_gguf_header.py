"""Parses the header of a GGUF file: its metadata, and the table of its tensors.

A file is little-endian, and holds these in order. A string is a uint64 length followed by UTF-8.

    "GGUF", a uint32 version, a uint64 count of tensors, a uint64 count of metadata entries
    each entry:    a string key, a uint32 type, the value (for an array: a uint32 type, a uint64 count, the values)
    each tensor:   a string name, a uint32 rank, uint64 extents from the last axis back, a uint32 type, a uint64 offset
    padding up to a multiple of `general.alignment`
    the tensors' data, from whose start the offsets count
"""

import struct
from typing import Any, BinaryIO, NamedTuple

from .._files.kinds import GGUF
from ._settings import FormatError

# These limits bound the time and the memory that a damaged header can cost.
MAX_HEADER_BYTES = 100_000_000
MAX_TENSORS = 500_000
MAX_VALUES = 4_000_000  # in all the metadata. The largest vocabularies need about a million.
MAX_NESTING = 8
MAX_RANK = 8

# The types of metadata values, by GGUF's numbers.
_STRUCT_CODES = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_STRING, _ARRAY = 8, 9

_DEFAULT_ALIGNMENT = 32
_CONTAINER_COST = 4  # an entry or an array takes as long to parse as this many values, and counts as that many
_READ_BYTES = 1 << 20  # the least that is read from the file at once
_unpack_length = struct.Struct("<Q").unpack_from


class TensorInfo(NamedTuple):
    """One row of the header's table of tensors."""

    shape: tuple[int, ...]  # in NumPy's order, which is the reverse of GGUF's
    type: int  # GGUF's number for the dtype or the block format
    offset: int  # in bytes, from the start of the file


def read_header(file: BinaryIO, size: int) -> tuple[dict[str, Any], dict[str, TensorInfo]]:
    """Return the metadata and the tensors of a file of `size` bytes, or raise FormatError."""
    parser = _Parser(file, size)
    magic, version = parser.read_numbers("4sI")
    if magic != GGUF:
        raise FormatError(f"it starts with {magic!r}, not with {GGUF!r}")
    if version not in (2, 3):
        is_byte_swapped = version != 0 and version % 2**24 == 0  # only its highest byte is set
        cause = "it is big-endian" if is_byte_swapped else f"it has version {version}"
        raise FormatError(f"{cause}, and only little-endian files of versions 2 and 3 are supported")
    tensor_count, entry_count = parser.read_numbers("QQ")
    if tensor_count > MAX_TENSORS:
        raise FormatError(f"it claims {tensor_count:,} tensors, and the limit is {MAX_TENSORS:,}")
    parser.count_values(_CONTAINER_COST * entry_count)
    metadata: dict[str, Any] = {}
    for _ in range(entry_count):
        key = parser.read_new_name(metadata)
        (type_number,) = parser.read_numbers("I")
        (metadata[key],) = parser.read_values(type_number, count=1, nesting_left=MAX_NESTING)

    tensors: dict[str, TensorInfo] = {}
    for _ in range(tensor_count):
        name = parser.read_new_name(tensors)
        (rank,) = parser.read_numbers("I")
        if rank > MAX_RANK:
            raise FormatError(f"tensor {name!r:.80} claims {rank} axes, and the limit is {MAX_RANK}")
        *extents, type_number, offset = parser.read_numbers(f"{rank}QIQ")
        tensors[name] = TensorInfo(tuple(reversed(extents)), type_number, offset)
    alignment = metadata.get("general.alignment", _DEFAULT_ALIGNMENT)
    if type(alignment) is not int or alignment <= 0:
        raise FormatError(f"its general.alignment must be a whole number above zero, but is {alignment!r:.80}")
    if unaligned := next((name for name, info in tensors.items() if info.offset % alignment), None):
        raise FormatError(f"it is damaged: the offset of tensor {unaligned!r:.80} is not a multiple of {alignment}")
    start = parser.position + -parser.position % alignment  # rounded up to a multiple of the alignment
    return metadata, {name: info._replace(offset=start + info.offset) for name, info in tensors.items()}


class _Parser:
    """A cursor over a header, whose length is not known in advance. It reads more of the file whenever it needs to."""

    def __init__(self, file: BinaryIO, size: int) -> None:
        self.file, self.size = file, size
        self.contents = bytearray()  # all that has been read, from the start of the file
        self.position = 0  # of the next byte to parse
        self.value_count = 0

    def read_up_to(self, end: int) -> None:
        """Read on until `contents` has `end` bytes, or raise FormatError if the file or the limit is shorter."""
        if end <= len(self.contents):
            return
        if MAX_HEADER_BYTES < end <= self.size:
            raise FormatError(f"its header has over {MAX_HEADER_BYTES:,} bytes, which is the limit")
        if end <= self.size:
            self.contents += self.file.read(max(end - len(self.contents), _READ_BYTES))
        if end > len(self.contents):
            raise FormatError(
                f"it is truncated or damaged: its header goes on to byte {end:,}, but it has {self.size:,}"
            )

    def count_values(self, count: int) -> None:
        """Count values that are about to be parsed, and raise FormatError if there are now too many."""
        self.value_count += count
        if self.value_count > MAX_VALUES:
            raise FormatError(f"its metadata claims over {MAX_VALUES:,} values, which is the limit")

    def read_numbers(self, layout: str) -> tuple[Any, ...]:
        """Parse the next fields, which `layout` describes in the notation of `struct`."""
        start = self.position
        self.position += struct.calcsize(f"<{layout}")
        self.read_up_to(self.position)
        return struct.unpack_from(f"<{layout}", self.contents, start)

    def read_strings(self, count: int) -> list[str]:
        """Parse the next `count` strings. Bytes that are not UTF-8, as in some tokens, become surrogates.

        A vocabulary has hundreds of thousands of strings, so the loop calls a method of the parser only to read more.
        """
        contents, position, strings = self.contents, self.position, []
        for _ in range(count):
            start = position + 8
            if start > len(contents):
                self.read_up_to(start)
            position = start + _unpack_length(contents, position)[0]
            if position > len(contents):
                self.read_up_to(position)
            strings.append(contents[start:position].decode("utf-8", "surrogateescape"))
        self.position = position
        return strings

    def read_new_name(self, known: dict[str, Any]) -> str:
        """Parse the next string, and raise FormatError if it is a key of `known` already."""
        (name,) = self.read_strings(1)
        if name in known:
            raise FormatError(f"the name {name!r:.80} is given twice")
        return name

    def read_values(self, type_number: int, count: int, nesting_left: int) -> list[Any]:
        """Parse the next `count` metadata values of one type. Arrays among them may nest `nesting_left` deep."""
        self.count_values(count)
        if type_number in _STRUCT_CODES:
            return list(self.read_numbers(f"{count}{_STRUCT_CODES[type_number]}"))
        if type_number == _STRING:
            return self.read_strings(count)
        if type_number != _ARRAY:
            raise FormatError(f"its metadata has a value of the unknown type {type_number}")
        if not nesting_left:
            raise FormatError(f"its metadata has arrays nested over {MAX_NESTING} deep, which is the limit")
        self.count_values(_CONTAINER_COST * count)
        arrays = []
        for _ in range(count):
            inner_type, length = self.read_numbers("IQ")
            arrays.append(self.read_values(inner_type, length, nesting_left - 1))
        return arrays
