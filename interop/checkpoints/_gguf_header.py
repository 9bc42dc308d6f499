"""Parses the header of a GGUF file: its metadata, and the table of its tensors."""

import struct
from typing import Any, BinaryIO, NamedTuple

from .._toolkit.file_kinds import GGUF
from ._layer import Refusal

MAX_HEADER_BYTES = 100_000_000
MAX_TENSORS = 500_000
MAX_VALUES = 4_000_000  # in all the metadata. The largest vocabularies need about a million.
MAX_NESTING = 8
MAX_RANK = 8

_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_STRING, _ARRAY = 8, 9
_READ_BYTES = 1 << 20
_unpack_length = struct.Struct("<Q").unpack_from


class TensorInfo(NamedTuple):
    shape: tuple[int, ...]  # in NumPy's order
    type: int
    offset: int  # in the file


def read_header(file: BinaryIO, size: int) -> tuple[dict[str, Any], dict[str, TensorInfo]]:
    """Return the metadata and the tensors of a file of `size` bytes, or raise Refusal."""
    parser = _Parser(file, size)
    magic, version = parser.numbers("4sI")
    if magic != GGUF:
        raise Refusal(f"it starts with {magic!r}, not with {GGUF!r}")
    if version not in (2, 3):
        cause = "it is big-endian" if version and not version % 2**24 else f"it has version {version}"
        raise Refusal(f"{cause}, and only little-endian files of versions 2 and 3 are supported")
    tensor_count, entry_count = parser.numbers("QQ")
    if tensor_count > MAX_TENSORS:
        raise Refusal(f"it claims {tensor_count:,} tensors, and the limit is {MAX_TENSORS:,}")
    parser.count_values(4 * entry_count)  # an entry takes as long as several values
    metadata: dict[str, Any] = {}
    for _ in range(entry_count):
        key = parser.new_name(metadata)
        (metadata[key],) = parser.values(parser.numbers("I")[0], 1, MAX_NESTING)

    tensors: dict[str, TensorInfo] = {}
    for _ in range(tensor_count):
        name, (rank,) = parser.new_name(tensors), parser.numbers("I")
        if rank > MAX_RANK:
            raise Refusal(f"tensor {name!r:.80} claims {rank} axes, and the limit is {MAX_RANK}")
        *extents, type_number, offset = parser.numbers(f"{rank}QIQ")
        tensors[name] = TensorInfo(tuple(reversed(extents)), type_number, offset)
    alignment = metadata.get("general.alignment", 32)
    if type(alignment) is not int or alignment <= 0:
        raise Refusal(f"its general.alignment must be a whole number above zero, but is {alignment!r:.80}")
    start = parser.position + -parser.position % alignment
    return metadata, {name: info._replace(offset=start + info.offset) for name, info in tensors.items()}


class _Parser:
    """Reads the file as far as the header turns out to go."""

    def __init__(self, file: BinaryIO, size: int) -> None:
        self.file, self.size = file, size
        self.contents = bytearray()
        self.position = self.value_count = 0

    def reach(self, end: int) -> None:
        """Have the contents go as far as `end`."""
        if end <= len(self.contents):
            return
        if MAX_HEADER_BYTES < end <= self.size:
            raise Refusal(f"its header has over {MAX_HEADER_BYTES:,} bytes, which is the limit")
        if end <= self.size:
            self.contents += self.file.read(max(end - len(self.contents), _READ_BYTES))
        if end > len(self.contents):
            raise Refusal(f"it is truncated or damaged: its header goes on to byte {end:,}, but it has {self.size:,}")

    def count_values(self, count: int) -> None:
        self.value_count += count
        if self.value_count > MAX_VALUES:
            raise Refusal(f"its metadata claims over {MAX_VALUES:,} values, which is the limit")

    def numbers(self, layout: str) -> tuple[Any, ...]:
        start, self.position = self.position, self.position + struct.calcsize(f"<{layout}")
        self.reach(self.position)
        return struct.unpack_from(f"<{layout}", self.contents, start)

    def strings(self, count: int) -> list[str]:
        """A vocabulary has hundreds of thousands, so this loop calls no method. Some tokens are not UTF-8."""
        contents, position, strings = self.contents, self.position, []
        for _ in range(count):
            start = position + 8
            if start > len(contents):
                self.reach(start)
            position = start + _unpack_length(contents, position)[0]
            if position > len(contents):
                self.reach(position)
            strings.append(contents[start:position].decode("utf-8", "surrogateescape"))
        self.position = position
        return strings

    def new_name(self, known: dict[str, Any]) -> str:
        (name,) = self.strings(1)
        if name in known:
            raise Refusal(f"the name {name!r:.80} is given twice")
        return name

    def values(self, type_number: int, count: int, nesting_left: int) -> list[Any]:
        self.count_values(count)
        if type_number in _NUMBERS:
            return list(self.numbers(f"{count}{_NUMBERS[type_number]}"))
        if type_number == _STRING:
            return self.strings(count)
        if type_number != _ARRAY:
            raise Refusal(f"its metadata has a value of the unknown type {type_number}")
        if not nesting_left:
            raise Refusal(f"its metadata has arrays nested over {MAX_NESTING} deep, which is the limit")
        self.count_values(4 * count)
        headers = (self.numbers("IQ") for _ in range(count))
        return [self.values(inner_type, length, nesting_left - 1) for inner_type, length in headers]
