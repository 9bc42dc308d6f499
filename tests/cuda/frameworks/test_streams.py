"""Tests that work on torch and CuPy arrays goes on their framework's current stream, also in CUDA graphs."""

import contextlib
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cuda_sim
import interop
import interop_cuda
from cuda_sim.peers import Graph, PeerStream, stall
from interop_cuda import CudaError, Stream, as_cuda_buffer, prefetch, to_cuda_buffer

FIRST = np.arange(256, dtype=np.float32)
SECOND = -FIRST - 1
PHOTOS = np.random.default_rng(0).integers(0, 256, (2, 8, 16, 3), np.uint8)


class Framework:
    """What the tests need of either one. Its own work is played by driver calls on its current stream."""

    def peer(self):
        return PeerStream(handle=self.current_handle() or 1)

    def array(self, values):
        x = self.empty(values.shape, values.dtype.name)
        self.write(x, values)
        return x

    def write(self, x, values):
        self.peer().call("cuMemcpyHtoDAsync", self.address(x), values.ctypes.data, values.nbytes)

    def read(self, x, like=FIRST):
        return self.peer().read(self.address(x), like)

    @contextlib.contextmanager
    def busy_side_stream(self):
        stream = self.new_stream()
        with self.use(stream):
            stall(self.current_handle())
            yield stream


class Torch(Framework):
    name = "torch"

    def __init__(self, torch):
        torch.cuda.init()
        self.module, self.kind, self.place = torch, torch.Tensor, torch.device("cuda", 0)
        self.new_stream, self.use, self.address = torch.cuda.Stream, torch.cuda.stream, torch.Tensor.data_ptr

    def empty(self, shape, dtype):
        return self.module.empty(shape, dtype=getattr(self.module, dtype), device=self.place)

    def current_handle(self):
        return self.module.cuda.current_stream(self.place).cuda_stream

    @contextlib.contextmanager
    def graph(self):
        graph = self.module.cuda.CUDAGraph()
        with self.module.cuda.graph(graph, stream=self.module.cuda.current_stream()):
            yield graph


class CuPy(Framework):
    name = "cupy"

    def __init__(self, cupy):
        self.module, self.kind, self.empty, self.use = cupy, cupy.ndarray, cupy.empty, lambda stream: stream

    def new_stream(self):
        return self.module.cuda.Stream(non_blocking=True)

    def address(self, x):
        return x.data.ptr

    def current_handle(self):
        return self.module.cuda.get_current_stream().ptr

    @contextlib.contextmanager
    def graph(self):
        # CuPy's allocator calls cudaMalloc when it must, which only a relaxed capture allows.
        with Graph(self.peer(), "RELAXED") as graph:
            yield graph


@pytest.fixture(params=[Torch, CuPy], ids=["torch", "cupy"])
def framework(request, with_gpu):
    return request.param(with_gpu(request.param.name))


@pytest.mark.usefixtures("torch")
def test_all_of_these_as_before_version_2_10(run_script):
    """Those versions of torch have no C exchange table, and their streams have no `__cuda_stream__`."""
    arguments = ["-q", "-p", "no:cacheprovider", __file__, "-k", "torch and not as_before"]
    printed = run_script(f"""
        import pytest, torch
        del torch.Tensor.__dlpack_c_exchange_api__, torch.cuda.Stream.__cuda_stream__
        raise SystemExit(pytest.main({arguments}))
    """)
    assert " passed" in printed


def normalise(x, **options):
    return interop.convert(x, "float16", layout="NHWC->NCHW", subtract=(1, 2, 3), scale=0.5, **options)


OPERATIONS = {
    "convert": (PHOTOS, normalise),
    "contiguous copy": (FIRST, interop.convert),
    "stack": (FIRST, lambda x: interop.stack([x, x], "float16")),
    "quantize": (FIRST, lambda x: interop.quantize(x, "int8", 3)),
    "quantize by its own scale": (FIRST, lambda x: interop.quantize(x, "int8", interop.quantization_scale(x, "int8"))),
    "dequantize": (PHOTOS, lambda x: interop.dequantize(x, 0.25, 7)),
    "resize": (PHOTOS, lambda x: normalise(x, resize=interop.Resize((11, 9), letterbox=114))),
    "block formats": (FIRST, lambda x: interop.blocks.decode(interop.blocks.encode(x, "mxfp4"), "mxfp4")),
    "block scales": (
        FIRST,
        lambda x: interop.quantize(x, "uint8", *interop.quantization_parameters(x, "uint8", block=100), block=100),
    ),
    "gelu": (FIRST.astype(np.float16), interop.half.gelu),
    "add": (FIRST.astype(np.float16), lambda x: interop.half.add(x, 1.5)),
}
each_operation = pytest.mark.parametrize(("values", "operation"), OPERATIONS.values(), ids=OPERATIONS)


@each_operation
def test_work_runs_on_the_current_stream_with_the_frameworks_memory(framework, values, operation):
    expected = operation(values)
    operation(framework.array(values))
    before = interop_cuda.memory_info()[:2]
    with framework.busy_side_stream():
        result = operation(framework.array(values))
        assert isinstance(result, framework.kind)
        assert_array_equal(framework.read(result, expected), expected)
    assert interop_cuda.memory_info()[:2] == before


def test_a_warm_call_is_one_launch_on_that_stream(framework, sim):
    with framework.busy_side_stream():
        x = framework.array(PHOTOS)
        out = normalise(x)
        with sim.call_log() as calls:
            normalise(x, out=out)
        assert cuda_sim.driver_work(calls) == ["cuLaunchKernel"]
        assert {call.stream for call in calls} == {0, framework.current_handle()}


@pytest.mark.parametrize("source", ["own", "host", "host by convert", "host by stack", "buffer"])
def test_out_is_written_in_the_order_of_the_current_stream(framework, source):
    with framework.busy_side_stream():
        out = framework.array(SECOND)
        if source == "host":
            to_cuda_buffer(FIRST, out=out)
        elif source == "host by convert":
            interop.convert(FIRST.astype(np.uint8), out=out)
        elif source == "host by stack":
            interop.stack(list(FIRST), out=out)
        else:
            interop.convert(
                framework.array(FIRST) if source == "own" else to_cuda_buffer(FIRST, stream=Stream()), out=out
            )
        assert_array_equal(framework.read(out), FIRST)


def test_an_explicit_stream_and_the_current_one_wait_for_each_other(framework):
    with framework.busy_side_stream():
        out = framework.array(SECOND)
        to_cuda_buffer(FIRST, out=out, stream=Stream())
        assert_array_equal(framework.read(out), FIRST)


@pytest.mark.parametrize("copy", [lambda x: to_cuda_buffer(x, stream=Stream()), lambda x: next(prefetch([x]))])
def test_the_source_may_be_overwritten_after_a_copy_on_another_stream(framework, copy):
    with framework.busy_side_stream():
        x = framework.array(FIRST)
        buffer = copy(x)
        framework.write(x, SECOND)
        framework.peer().synchronize()
    assert_array_equal(buffer.to_host(), FIRST)


def test_a_view_stays_ordered_with_the_stream_that_it_was_taken_on(framework):
    with framework.busy_side_stream():
        view = interop.view(framework.array(FIRST))
    assert_array_equal(interop.convert(view, "float64").to_host(), FIRST)


def test_a_buffer_is_handed_over_to_the_current_stream(framework):
    upload = PeerStream()
    stall(upload)
    buffer = to_cuda_buffer(FIRST, stream=upload)
    with framework.use(framework.new_stream()):
        x = getattr(interop, f"to_{framework.name}")(buffer)
        assert framework.address(x) == buffer.data_ptr
        assert_array_equal(framework.read(x), FIRST)


def test_the_frameworks_streams_are_taken(framework):
    stream = framework.new_stream()
    given = [stream]
    if framework.name == "torch":
        given.append(framework.module.Stream(stream.stream_id, stream.device_index, stream.device_type))
    with framework.use(stream):
        for each in given:
            stall(framework.current_handle())
            assert_array_equal(framework.peer().read(to_cuda_buffer(FIRST, stream=each).data_ptr, FIRST), FIRST)


def test_the_per_thread_stream_may_be_asked_for(framework):
    with framework.busy_side_stream():
        buffer = as_cuda_buffer(framework.array(FIRST), stream=2)
        assert_array_equal(PeerStream(handle=2).read(buffer.data_ptr, FIRST), FIRST)


@pytest.mark.parametrize("batch", [[FIRST], [FIRST, SECOND]], ids=["alone", "bundled"])
def test_to_uses_the_frameworks_stream_and_memory(framework, batch):
    before = interop_cuda.memory_info()[:2]
    with framework.busy_side_stream():
        for x, values in zip(interop.to(batch, framework.name, device="cuda"), batch, strict=True):
            assert isinstance(x, framework.kind)
            assert_array_equal(framework.read(x), values)
        narrow = interop.to(x, framework.name, dtype="float16")
        assert_array_equal(framework.read(narrow, values.astype(np.float16)), values)
    assert interop_cuda.memory_info()[:2] == before


def test_prefetch_yields_arrays_that_are_ready_on_the_current_stream(framework):
    upload = PeerStream()
    stall(upload)
    with framework.use(framework.new_stream()):
        single, nest = prefetch([FIRST, {"a": SECOND, "b": FIRST}], to=framework.name, stream=upload)
        assert_array_equal([framework.read(single), framework.read(nest["a"])], [FIRST, SECOND])


@pytest.mark.parametrize("prefetches", [False, True])
def test_a_field_is_converted_into_the_frameworks_memory(framework, prefetches):
    photos = np.tile(PHOTOS, (1, 4, 4, 1))
    batch, fields = (photos, FIRST), {0: {"dtype": "float32", "layout": "NHWC->NCHW", "scale": 0.5}}
    before = interop_cuda.memory_info().in_use
    with framework.busy_side_stream():
        if prefetches:
            (moved,) = prefetch([batch], to=framework.name, fields=fields)
        else:
            moved = interop.to(batch, framework.name, device="cuda", fields=fields)
        for x, values in zip(moved, (photos.transpose(0, 3, 1, 2).astype("f4", order="C") / 2, FIRST), strict=True):
            assert (isinstance(x, framework.kind), tuple(x.shape)) == (True, values.shape)
            assert_array_equal(framework.read(x, values), values)
    assert interop_cuda.memory_info().in_use == before


def test_a_packed_batch_is_one_transfer_into_the_frameworks_memory(framework, sim):
    batch = [np.arange(size, dtype=np.float32) for size in (30_000, 30_001, 30_002, 5, 6)]
    packed = interop.pack(batch)
    with sim.call_log() as calls:
        moved = interop.to(packed, framework.name, device="cuda")
    assert sum("HtoD" in call.name for call in calls) == 1
    for x, values in zip(moved, batch, strict=True):
        assert isinstance(x, framework.kind)
        assert_array_equal(framework.read(x, values), values)


KEPT_VIEW_READINGS = {
    "another stream": lambda view: to_cuda_buffer(view, stream=Stream()).to_host(),
    "an export": lambda view: (
        peer := PeerStream(),
        view.__dlpack__(stream=peer.handle),
        peer.read(view.data_ptr, FIRST),
    )[2],
    "the host": lambda view: (view.synchronize(), PeerStream().read(view.data_ptr, FIRST))[1],
}


@pytest.mark.parametrize("was_written", [False, True], ids=["as taken", "written on a stream of ours"])
@pytest.mark.parametrize("reading", KEPT_VIEW_READINGS.values(), ids=KEPT_VIEW_READINGS)
def test_a_kept_view_waits_for_the_frameworks_later_writes(framework, reading, was_written):
    with framework.busy_side_stream():
        x = framework.array(FIRST)
        view = as_cuda_buffer(x)
        if was_written:
            to_cuda_buffer(FIRST, out=view, stream=Stream())
        view.synchronize()
        stall(framework.current_handle())
        framework.write(x, SECOND)
        assert_array_equal(reading(view), SECOND)


EXPORTS = {
    "from_dlpack": lambda framework, buffer: framework.module.from_dlpack(buffer),
    "to": lambda framework, buffer: interop.to(buffer, framework.name),
}


@pytest.mark.parametrize("on_side_stream", [False, True])
@pytest.mark.parametrize("export", EXPORTS.values(), ids=EXPORTS)
def test_an_exported_buffer_and_its_consumer_wait_for_each_other(framework, export, on_side_stream):
    buffer = next(prefetch([FIRST]))
    with framework.busy_side_stream() if on_side_stream else contextlib.nullcontext():
        x = export(framework, buffer)
        stall(framework.peer())
        framework.write(x, SECOND)
        assert_array_equal(buffer.to_host(), SECOND)
        stall(framework.peer())
        earlier = framework.peer().read_later(framework.address(x), FIRST)
        to_cuda_buffer(FIRST, out=buffer).synchronize()
        assert_array_equal(earlier(), SECOND)
        to_cuda_buffer(SECOND, out=buffer)
        assert_array_equal(framework.read(x), SECOND)


def test_a_flipped_cupy_array(framework):
    if framework.name != "cupy":
        pytest.skip("torch has no negative strides")
    assert_array_equal(framework.read(interop.contiguous(framework.array(FIRST)[::-1])), FIRST[::-1])


def test_asking_about_a_shape_calls_no_driver(framework, sim):
    with framework.busy_side_stream():
        x = framework.array(FIRST)
        with sim.call_log() as calls:
            assert all([interop.is_row_major(x), interop.is_column_major(x), interop.may_share_memory(x, x)])
            assert interop.contiguous(x) is x
            assert not interop.explain(x, "numpy").zero_copy
    assert calls == []


@each_operation
def test_a_graph_replays_on_new_values(framework, values, operation):
    expected = operation(values)
    with framework.use(framework.new_stream()):
        x = framework.array(values[::-1].copy())
        operation(x)
        with framework.graph() as graph:
            assert interop.is_row_major(x)
            result = operation(x)
        framework.write(x, values)
        graph.replay()
        assert_array_equal(framework.read(result, expected), expected)


REFUSED = {
    "a pageable upload": lambda x, stream: to_cuda_buffer(SECOND, out=x),
    "a widening upload": lambda x, stream: to_cuda_buffer(SECOND.astype(np.float16), out=x),
    "large host coefficients": lambda x, stream: interop.convert(x, scale=SECOND, out=x),
    "a result of ours": lambda x, stream: to_cuda_buffer(x),
    "a buffer of ours": lambda x, stream: interop_cuda.empty(4, "uint8", stream=stream),
    "a download": lambda x, stream: interop.to_numpy(x),
    "another stream": lambda x, stream: to_cuda_buffer(x, out=x, scale=2, stream=1),
    "a wait": lambda x, stream: interop.view(x).synchronize(),
}


@pytest.mark.parametrize("refused", REFUSED.values(), ids=REFUSED)
def test_what_cannot_be_captured_is_refused_and_spoils_nothing(framework, refused):
    with framework.use(stream := framework.new_stream()):
        x = framework.array(FIRST)
        interop.convert(x, scale=2, out=x)
        with framework.graph() as graph:
            with pytest.raises(CudaError, match="CUDA graph"):
                refused(x, stream)
            interop.convert(x, scale=2, out=x)
        graph.replay()
        assert_array_equal(framework.read(x), 4 * FIRST)


def test_a_loader_threads_uploads_spoil_no_capture(framework):
    large = np.arange(1 << 20, dtype=np.float32)
    pinned = interop_cuda.pinned_empty(FIRST.shape, "float32")
    interop.convert(FIRST, out=pinned)
    jobs = [(FIRST, False), (FIRST.astype(np.uint8), False), (large, False), (pinned, True)]
    loader, outs = Stream(), [interop_cuda.empty(source.shape, "float32") for source, _ in jobs]
    for dropped in FIRST, FIRST.astype(np.uint8):  # blocks that only a fence could free
        to_cuda_buffer(dropped).__dlpack__()

    def load():
        for (source, non_blocking), out in zip(jobs, outs, strict=True):
            to_cuda_buffer(source, out=out, stream=loader, non_blocking=non_blocking).is_ready()
        loaded.extend(out.to_host() for out in outs)

    loaded = []
    with framework.use(framework.new_stream()):
        x = framework.array(FIRST)
        interop.convert(x, scale=2, out=x)
        with framework.graph() as graph:
            interop.convert(x, scale=2, out=x)
            thread = threading.Thread(target=load)
            thread.start()
            thread.join()
        graph.replay()
        assert_array_equal(framework.read(x), 4 * FIRST)
    assert [values.tolist() for values in loaded] == [np.asarray(source).tolist() for source, _ in jobs]


def test_convert_and_stack_upload_for_cupy(framework):
    if framework.name != "cupy":
        pytest.skip("only CuPy has no host arrays")
    options = {"channels": (2, 0, 1), "subtract": 127.5, "resize": (12, 20)}
    for call in (
        lambda **to: interop.convert(PHOTOS, "float32", layout="NHWC->NCHW", **options, **to),
        lambda **to: interop.stack(list(PHOTOS), "float32", layout="HWC->CHW", **options, **to),
        lambda **to: interop.stack(list(PHOTOS), "float32", **to),
        lambda **to: interop.stack([FIRST, SECOND], "float16", **to),
        lambda **to: interop.stack([np.tile(each, 200) for each in (FIRST, SECOND, FIRST + 1)], **to),
        lambda **to: interop.stack([FIRST, SECOND[:9]], pad=-1, **to),
    ):
        result, expected = call(to="cupy"), call()
        assert type(result) is framework.kind
        assert_array_equal(framework.read(result, expected), expected)
