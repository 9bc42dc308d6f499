"""Tests the library's own buffers and streams in CUDA graphs."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import interop
from cuda_sim.peers import DLPackArray, Graph, PeerStream, stall
from interop_cuda import CudaError, Stream, as_cuda_buffer, empty, export_batch, pinned_empty, to_cuda_buffer

VALUES = np.arange(-128, 128, dtype=np.float32)


def test_a_pinned_upload_and_a_kernel_replay_with_new_values():
    stream, host = PeerStream(), interop.to_numpy(pinned_empty(256, "float32"))
    wide, narrow = empty(256, "float32", stream=stream), empty(256, "float16", stream=stream)

    def step():
        to_cuda_buffer(host, out=wide, non_blocking=True)
        interop.half.gelu(interop.convert(wide, out=narrow), out=narrow)

    step()
    stream.synchronize()
    with Graph(stream) as graph:
        step()
    assert graph.node_count() == 3
    for factor in (0.01, 0.02):
        host[:] = VALUES * factor
        graph.replay()
        assert_array_equal(narrow.to_host(), interop.half.gelu(host.astype(np.float16)))


def test_a_capture_starts_after_the_work_pending_on_another_stream():
    other, stream = PeerStream(), PeerStream()
    out = empty(256, "float32", stream=stream)
    stall(other)
    source = to_cuda_buffer(VALUES, stream=other)
    with Graph(stream) as graph:
        to_cuda_buffer(source, scale=2, out=out)
    graph.replay()
    assert_array_equal(stream.read(out.data_ptr, VALUES), 2 * VALUES)


@pytest.mark.parametrize(
    "refused",
    [
        lambda x, foreign, stream: interop.convert(x, "float16"),
        lambda x, foreign, stream: to_cuda_buffer(VALUES[::2], out=x[::2]),
        lambda x, foreign, stream: to_cuda_buffer(np.zeros(1 << 20, np.uint8), stream=stream),
        lambda x, foreign, stream: interop.convert(x, scale=3, out=foreign),
        lambda x, foreign, stream: x.to_host(),
        lambda x, foreign, stream: x.is_ready(),
        lambda x, foreign, stream: x.__dlpack__(),
        lambda x, foreign, stream: x.__cuda_array_interface__,
        lambda x, foreign, stream: export_batch(interop.TensorBatch.of([x]), stream=stream),
        lambda x, foreign, stream: stream.synchronize(),
    ],
)
def test_a_refusal_adds_nothing_to_the_graph(refused):
    stream = Stream()
    x, foreign = to_cuda_buffer(VALUES, stream=stream), as_cuda_buffer(DLPackArray(VALUES))
    with Graph(PeerStream(handle=stream.handle)) as graph, pytest.raises(CudaError, match="CUDA graph") as caught:
        refused(x, foreign, stream)
    assert (graph.node_count(), caught.value.code) == (0, 900)
    assert_array_equal(x.to_host(), VALUES)
