"""`pack`: a nest of arrays into one buffer, to send to another process."""

from .packed import Packed
from .packed_format import Writer
from .sending import from_writer
from .to import borrow_on_host


def pack(x: object) -> Packed:
    """Copy `x`, an array or any nest that `to` takes, into one buffer that is cheap to send to another process.

    The arrays may be of any frameworks. Ties between them are kept, and those on a device are downloaded. All else in
    the nest is pickled. `to` unpacks the result, with all its options.

    Through `multiprocessing`, as from the workers of a DataLoader or a pool, a batch of 256 KiB or more travels on
    Linux as a handle to shared memory. Any other pickler gets the bytes, out of band under protocol 5.

        packed = interop.pack({"pixels": pixels, "labels": labels})  # in a worker
        batch = interop.to(packed, "torch", device="cuda")  # in the training loop
    """
    writer = Writer(*borrow_on_host(x))
    return from_writer(writer.nbytes, writer.write)
