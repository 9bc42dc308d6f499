"""Writes and reads the one buffer of a Packed. It is stored in pickles, so a change to it needs a new format version.

    8 bytes       the length of the description, little-endian
    description   a pickle of (table, structure)
    leaves        in the table's order, row-major and little-endian

Each leaf starts at a multiple of 64 bytes, and the buffer ends at one. All padding is zero. The *table* lists each
leaf's dtype name, shape and layout. The *structure* is the nest's own pickle, in which a persistent id stands for each
leaf: its index in the table.
"""
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from .._array.axes cimport as_layout, checked_nbytes, set_row_major
from .._array.dtype cimport DType, as_dtype
from .._array.tensor cimport Tensor, nbytes_of, new_view, note_copy, set_shape
from .._exchange.decision cimport identity_of
from .._exchange.devices cimport backend_of
from .._plan.work cimport copying, run_unary

import io
import pickle
from types import MappingProxyType

from .._exchange.reading import from_buffer


cdef enum:
    ALIGNMENT = 64  # of each leaf, in bytes
    LENGTH_BYTES = 8  # the size of the field that holds the description's length
    PROTOCOL = 5  # of both pickles

cdef int64_t MAX_BYTES = 2**60  # Broadcast arrays can exceed this limit, which keeps the sums from overflowing.
cdef str MAPPING_PROXY = "mappingproxy"  # the persistent id of that class, which pickle cannot find by its name


cdef class Writer:
    """Lays out the buffer for a nest whose arrays are the host `tensors`, and then writes it."""

    cdef readonly int64_t nbytes  # the size of the buffer
    cdef bytes head  # the description, after its length
    cdef list leaves  # the Tensors to store, in the table's order; views of the same memory count once

    def __cinit__(self, nest, list tensors not None):
        cdef dict by_memory = {}, persistent_ids = {id(MappingProxyType): MAPPING_PROXY}
        cdef list table = []
        cdef Tensor tensor
        self.leaves = []
        for tensor in tensors:
            index = by_memory.setdefault(identity_of(tensor), len(table))
            persistent_ids[id(tensor)] = index
            if index == len(table):  # This memory has not been seen before.
                table.append((tensor.dtype.name, tensor.shape, None if tensor.layout is None else tensor.layout.labels))
                self.leaves.append(tensor)
                if nbytes_of(tensor) > MAX_BYTES - self.nbytes:
                    raise MemoryError("the arrays of x are too large to pack")
                self.nbytes += padded(nbytes_of(tensor))
        description = pickle.dumps((table, pickle_structure(nest, persistent_ids)), PROTOCOL)
        self.head = len(description).to_bytes(LENGTH_BYTES, "little") + description
        self.nbytes += padded(len(self.head))

    def write(self, memory):
        """Write every byte of `memory`, which may hold an earlier batch."""
        cdef Tensor whole = from_buffer(memory, "uint8", self.nbytes), leaf, target
        memcpy(whole.data, <const char*>self.head, len(self.head))
        cdef int64_t end = len(self.head)
        for leaf in self.leaves:
            memset(whole.data + end, 0, padded(end) - end)
            target = leaf_at(whole, padded(end), leaf.dtype, leaf.shape)
            run_unary(backend_of(leaf, None), copying(leaf.dtype), target, leaf, False)
            end = padded(end) + nbytes_of(leaf)
        memset(whole.data + end, 0, padded(end) - end)
        note_copy(self.nbytes, "pack")


def read(memory):
    """Return the nest with a view for each leaf, the list of those views, and all of their bytes as one vector."""
    end = LENGTH_BYTES + int.from_bytes(memory[:LENGTH_BYTES], "little")
    table, structure = pickle.loads(memory[LENGTH_BYTES:end])
    cdef Tensor elements = from_buffer(memory, "uint8", offset=padded(end)), leaf
    cdef int64_t offset = 0
    cdef list leaves = []
    for dtype, shape, labels in table:
        leaf = leaf_at(elements, offset, as_dtype(dtype), shape)
        leaf.layout = as_layout(labels, leaf.axes.ndim)
        leaves.append(leaf)
        offset += padded(nbytes_of(leaf))
    unpickler = _StructureUnpickler(io.BytesIO(structure))
    unpickler.leaves = leaves
    return unpickler.load(), leaves, elements


cdef inline int64_t padded(int64_t nbytes) noexcept:
    """Round `nbytes` up to a multiple of ALIGNMENT."""
    return (nbytes + ALIGNMENT - 1) & -ALIGNMENT


cdef Tensor leaf_at(Tensor vector, int64_t offset, DType dtype, tuple shape):
    """Return a row-major view that starts `offset` bytes into a vector of bytes, after checking that it lies inside."""
    cdef Tensor leaf = new_view(vector, len(shape))
    set_shape(leaf, shape)
    if checked_nbytes(&leaf.axes, dtype.itemsize, "a leaf") > nbytes_of(vector) - offset:
        raise ValueError("this Packed is damaged: a leaf reaches past the end of its buffer")
    set_row_major(&leaf.axes, dtype.itemsize)
    leaf.dtype, leaf.data = dtype, vector.data + offset
    return leaf


cdef bytes pickle_structure(object nest, dict persistent_ids):
    """Pickle `nest`, with a persistent id in place of each object whose id is a key of `persistent_ids`."""
    file = io.BytesIO()
    pickler = _StructurePickler(file, PROTOCOL)
    pickler.persistent_ids = persistent_ids
    try:
        pickler.dump(nest)
    except Exception as error:
        error.add_note("interop.pack pickles whatever in x is not an array")
        raise
    return file.getvalue()


class _StructurePickler(pickle.Pickler):
    """Stores each value whose id is among its `persistent_ids` as that entry."""

    def persistent_id(self, value):
        return (<dict>self.persistent_ids).get(id(value))

    def reducer_override(self, value):
        """Pickle the containers that `to` can rebuild around any arrays, and pickle by itself cannot."""
        if type(value) is MappingProxyType:
            return MappingProxyType, (dict(value),)
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            # The first protocols skip a named tuple's own `__new__`, which may insist on one framework's arrays.
            return value.__reduce_ex__(1)
        return NotImplemented


class _StructureUnpickler(pickle.Unpickler):
    """Puts its `leaves` back into a nest."""

    def persistent_load(self, persistent_id):
        return MappingProxyType if persistent_id == MAPPING_PROXY else self.leaves[persistent_id]
