"""`Packed`, which `pack` returns, and the function with which `to` unpacks one."""

from typing import Any, NamedTuple, NoReturn, Protocol, SupportsIndex, final

from .._array import hooks
from .._array.tensor import Tensor
from . import packed_format

LARGE_BATCH_BYTES = 256 << 10  # below this, a pipe is quicker than shared memory
SMALL_LEAF_BYTES = 64 << 10  # a smaller leaf of a large batch is copied out, so that it does not keep the whole buffer


class Storage(Protocol):
    """Where a Packed's buffer is. The implementations are in `sending.py`."""

    nbytes: int

    def open(self, name: str) -> memoryview:
        """Return the buffer, which the caller may write to. Errors call the Packed `name`."""

    def reduce_for_process(self) -> tuple[Any, ...]:
        """Return the form in which the batch goes through `multiprocessing`."""


@final
class Packed:
    """A batch of arrays and their containers, held in one buffer.

    `interop.pack` makes one, and `interop.to` unpacks it. It cannot be made directly. Through `multiprocessing` a large
    one travels as a handle to shared memory, and any other pickler gets its bytes.

    Example:
        >>> import pickle
        >>> packed = interop.pack([np.arange(3), np.ones(2)])
        >>> received = pickle.loads(pickle.dumps(packed))
        >>> [array.tolist() for array in interop.to(received, "numpy")]
        [[0, 1, 2], [1.0, 1.0]]
    """

    __slots__ = ("__weakref__", "_storage")
    _storage: Storage

    def __init__(self, *arguments: object) -> None:
        raise TypeError("a Packed cannot be made directly; call interop.pack")

    @property
    def nbytes(self) -> int:
        """The size of the buffer in bytes: the arrays, their padding, and the pickle of all else."""
        return self._storage.nbytes

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return hooks.reduce_packed(self._storage.open("this Packed"), int(protocol))

    def __getitem__(self, key: object) -> NoReturn:
        raise TypeError('a Packed cannot be indexed or iterated; unpack it first, as with interop.to(packed, "torch")')

    def __sizeof__(self) -> int:
        return object.__sizeof__(self) + self.nbytes

    def __repr__(self) -> str:
        return f"<Packed of {self.nbytes} bytes>"


def packed_in(storage: Storage) -> Packed:
    """Return a new Packed for a buffer."""
    packed = object.__new__(Packed)
    packed._storage = storage
    return packed


class Contents(NamedTuple):
    """What `unpack` finds in a Packed."""

    nest: Any  # with each array as a Tensor that views the buffer
    elements: Tensor  # the bytes of all those leaves
    small_leaves: list[Tensor]  # those that are not worth holding the buffer for


def unpack(packed: Packed, name: str) -> Contents:
    """Return the contents of a Packed, which errors call `name`."""
    memory = packed._storage.open(name)
    try:
        nest, leaves, elements = packed_format.read(memory)
    except Exception as error:  # For example, this process may be unable to import a class.
        error.add_note(f"interop.to was unpickling the containers and other values of {name}")
        raise
    is_large = memory.nbytes >= LARGE_BATCH_BYTES
    return Contents(nest, elements, [leaf for leaf in leaves if leaf.nbytes < SMALL_LEAF_BYTES] if is_large else [])
