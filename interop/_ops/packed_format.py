"""Writes and reads the one buffer of a Packed. It is stored in pickles, so a change to it needs a new format version.

    8 bytes       the length of the description, little-endian
    description   a pickle of (table, structure)
    leaves        in the table's order, row-major and little-endian

Each leaf starts at a multiple of 64 bytes, and the buffer ends at one. All padding is zero. The *table* lists each
leaf's dtype name, shape and layout. The *structure* is the nest's own pickle, in which a persistent id stands for each
leaf: its place in the table.
"""

import io
import pickle
from collections.abc import Hashable
from types import MappingProxyType
from typing import Any

from .._array.tensor import Tensor
from .._exchange.buffers import from_buffer
from .convert import convert

ALIGNMENT = 64
_LENGTH_BYTES = 8
_PROTOCOL = 5
_MAPPING_PROXY = "mappingproxy"  # the persistent id of that class, which pickle cannot find by its name


class Writer:
    """Plans the buffer for a nest, whose arrays are the host `tensors`. `nbytes` is its size."""

    def __init__(self, nest: Any, tensors: list[Tensor]) -> None:
        self._leaves: list[Tensor] = []
        by_memory: dict[Hashable, int] = {}
        persistent_ids: dict[int, int | str] = {id(MappingProxyType): _MAPPING_PROXY}
        table: list[tuple[str, tuple[int, ...], str | None]] = []
        for tensor in tensors:
            row = (tensor.dtype.name, tensor.shape, None if tensor.layout is None else str(tensor.layout))
            persistent_ids[id(tensor)] = place = by_memory.setdefault(
                (tensor.data_ptr, tensor.strides, row), len(table)
            )
            if place == len(table):
                table.append(row)
                self._leaves.append(tensor)
        description = pickle.dumps((table, _pickle_structure(nest, persistent_ids)), _PROTOCOL)
        head = len(description).to_bytes(_LENGTH_BYTES, "little") + description
        self._head = head.ljust(_padded(len(head)), b"\0")
        self.nbytes = len(self._head) + sum(_padded(leaf.nbytes) for leaf in self._leaves)

    def write(self, memory: memoryview) -> None:
        """Write every byte of `memory`, which may hold an earlier batch."""
        offset = len(self._head)
        memory[:offset] = self._head
        for leaf in self._leaves:
            convert(leaf, out=from_buffer(memory, leaf.dtype, leaf.shape, offset=offset))
            end = offset + leaf.nbytes
            offset = _padded(end)
            if offset > end:
                memory[end:offset] = bytes(offset - end)


def read(memory: memoryview) -> tuple[Any, list[Tensor], Tensor]:
    """Return the nest with a view for each leaf, the list of those views, and all of their bytes as one vector."""
    end = _LENGTH_BYTES + int.from_bytes(memory[:_LENGTH_BYTES], "little")
    table, structure = pickle.loads(memory[_LENGTH_BYTES:end])
    offset = _padded(end)
    elements = from_buffer(memory, "uint8", offset=offset)
    leaves = []
    for dtype, shape, layout in table:
        leaves.append(from_buffer(memory, dtype, shape, offset=offset, layout=layout))
        offset += _padded(leaves[-1].nbytes)
    return _StructureUnpickler(structure, leaves).load(), leaves, elements


def _padded(nbytes: int) -> int:
    return (nbytes + ALIGNMENT - 1) & -ALIGNMENT


def _pickle_structure(nest: Any, persistent_ids: dict[int, int | str]) -> bytes:
    file = io.BytesIO()
    try:
        _StructurePickler(file, persistent_ids).dump(nest)
    except Exception as error:
        error.add_note("interop.pack pickles whatever in x is no array")
        raise
    return file.getvalue()


class _StructurePickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, persistent_ids: dict[int, int | str]) -> None:
        super().__init__(file, _PROTOCOL)
        self.persistent_ids = persistent_ids

    def persistent_id(self, value: Any) -> int | str | None:
        return self.persistent_ids.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        """Pickle the containers that `to` can rebuild around any arrays, and pickle by itself cannot."""
        if type(value) is MappingProxyType:
            return MappingProxyType, (dict(value),)
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            # The first protocols skip a named tuple's own `__new__`, which may insist on one framework's arrays.
            return value.__reduce_ex__(1)
        return NotImplemented


class _StructureUnpickler(pickle.Unpickler):
    def __init__(self, structure: bytes, leaves: list[Tensor]) -> None:
        super().__init__(io.BytesIO(structure))
        self.leaves = leaves

    def persistent_load(self, persistent_id: Any) -> Any:
        return MappingProxyType if persistent_id == _MAPPING_PROXY else self.leaves[persistent_id]
