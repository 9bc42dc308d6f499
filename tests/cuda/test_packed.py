"""Tests `interop.pack` with arrays that come from a GPU or go to one."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import interop
from cuda_sim.peers import stall
from interop_cuda import CudaBuffer, Stream, prefetch, to_cuda_buffer
from packing.batches import deliver, segment_of
from support import needs_linux

pytestmark = pytest.mark.usefixtures("_any_schedule")


def batch_of(tag):
    """Leaves that would take four transfers by themselves, and together fit one piece of an upload."""
    large = {name: np.arange(30_001, dtype=np.float32) + tag + index for index, name in enumerate("xyz")}
    return large | {"labels": np.arange(7) + tag, "mask": np.arange(3) > 0, "none": np.ones((0, 2), np.float32)}


def assert_holds(moved, batch):
    assert list(moved) == list(batch)
    for name, leaf in batch.items():
        assert type(moved[name]) is CudaBuffer
        assert_array_equal(moved[name].to_host(), leaf, strict=True)


def test_a_packed_batch_is_one_transfer(sim):
    packed = interop.pack(batch_of(1))
    with sim.call_log() as calls:
        moved = interop.to(packed, "tensor", device="cuda")
    assert sum("HtoD" in call.name for call in calls) == 1
    assert_holds(moved, batch_of(1))


def test_casts_and_several_batches_in_a_nest():
    first, second, plain = interop.to(
        [interop.pack(batch_of(1)), interop.pack(batch_of(2)), batch_of(3)], "tensor", device="cuda"
    )
    for tag, moved in enumerate([first, second, plain]):
        assert_holds(moved, batch_of(tag + 1))
    moved = interop.to(interop.pack(batch_of(1)), "tensor", device="cuda", dtype="float16")
    assert_holds(moved, interop.to(batch_of(1), "numpy", dtype="float16"))


def test_device_arrays_are_downloaded():
    there = to_cuda_buffer(np.arange(6).reshape(2, 3))
    got = interop.to(interop.pack([there, there[:], there.T]), "tensor")
    assert (got[0] is got[1], got[0].device, got[2].tolist()) == (True, "cpu", [[0, 3], [1, 4], [2, 5]])
    assert interop.to(interop.pack(there), "tensor").tolist() == [[0, 1, 2], [3, 4, 5]]


@needs_linux
def test_using_a_segment_again_does_not_change_its_upload():
    stream, segments = Stream(), []

    def received():
        for tag in range(4):
            packed = deliver(interop.pack(batch_of(tag)))
            segments.append(segment_of(packed))
            yield packed
            del packed

    stall(stream.handle)
    for tag, moved in enumerate(list(prefetch(received(), depth=4, stream=stream))):
        assert_holds(moved, batch_of(tag))
    assert len(set(segments)) < len(segments)


def test_prefetch_takes_packed_batches_with_dtype_alone():
    (moved,) = prefetch([interop.pack(batch_of(1))], "float16")
    assert_holds(moved, interop.to(batch_of(1), "numpy", dtype="float16"))
    with pytest.raises(ValueError, match="scale is for single arrays, but an item is a Packed"):
        next(prefetch([interop.pack(batch_of(1))], scale=2))
