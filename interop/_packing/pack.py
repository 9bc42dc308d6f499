"""`pack`: a nest of arrays into one buffer, to send to another process."""

import operator
from typing import Any

from .._nests.nests import inner_containers
from .._nests.packed import Packed
from .._nests.packed_format import Writer
from .._nests.to import borrow_on_host
from .sending import from_writer


def pack(x: object) -> Packed:
    """Copy an array, or a container of arrays, into one buffer that is cheap to send to another process.

    Through `multiprocessing`, as from the workers of a DataLoader or a pool, a batch of 256 KiB or more travels on
    Linux as a handle to shared memory. Any other pickler gets the bytes, out of band under protocol 5.

    Args:
        x: An array, or any nest of containers that `to` takes. The arrays may be of any frameworks. Those on a GPU are
            downloaded, and those that are the same memory are stored once. All else in the nest is pickled.

    Returns:
        A `Packed`. `interop.to` unpacks it, with all its options.

    Example:
        >>> packed = interop.pack({"labels": np.int32([3, 1]), "split": "train"})  # in a worker
        >>> batch = interop.to(packed, "numpy")  # in the training loop
        >>> batch["labels"].tolist(), batch["split"]
        ([3, 1], 'train')
    """
    nest, tensors = borrow_on_host(x)
    try:
        writer = Writer(nest, tensors)
    except RecursionError:
        writer = Writer(_InsideOut(nest), tensors)
    return from_writer(writer.nbytes, writer.write)


class _InsideOut:
    """Pickles as a nest does, but with the innermost containers first, so that pickle need not recurse into them."""

    def __init__(self, nest: object) -> None:
        self.nest = nest

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, ([*inner_containers(self.nest), self.nest], -1)
