"""Makes numbered batches for the tests of `pack`, and finds the shared-memory segments of a process."""

import contextlib
import os
import pickle
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import numpy as np

import interop

START_METHODS = ["fork", "forkserver", "spawn"]
LARGE = 80_000  # float32 elements, which is enough for a segment


def make(tag, size=LARGE):
    """Return a packed batch whose contents all follow from the number `tag`."""
    return interop.pack({"x": np.full(size, tag, np.float32), "labels": np.arange(5) + tag, "tag": tag})


def tag_of(packed):
    """Return a batch's number, after checking that all of it agrees."""
    batch = interop.to(packed, "numpy")
    assert (batch["x"] == batch["tag"]).all()
    assert batch["labels"].tolist() == [batch["tag"] + step for step in range(5)]
    return batch["tag"]


def send(packed):
    """Return the message that `multiprocessing` would write to a pipe."""
    return bytes(ForkingPickler.dumps(packed))


def is_handle(message):
    """Return whether a message is so short that it must hold a handle, and not a large batch's bytes."""
    return len(message) < 200


def deliver(packed):
    """Send a batch as a handle, and load it."""
    message = send(packed)
    assert is_handle(message)
    return pickle.loads(message)


def open_segments():
    """Return the inodes of the segments that this process has a descriptor for."""
    inodes = set()
    for link in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):  # the listing's own descriptor
            if "memfd:interop" in os.readlink(link):
                inodes.add(link.stat().st_ino)
    return inodes


def segment_under(array):
    """Return the inode of the segment that an array lies in, or None."""
    address = interop.view(array).data_ptr
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, _, _, _, inode, *name = line.split()
        low, high = (int(end, 16) for end in span.split("-"))
        if low <= address < high and name and "memfd:interop" in name[0]:
            return int(inode)
    return None


def segment_of(packed):
    """Return the inode of the segment that holds a batch from `make`, or None."""
    return segment_under(interop.to(packed, "numpy")["x"])
