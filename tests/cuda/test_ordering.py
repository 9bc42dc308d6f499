"""Tests the order of work across streams. Each test fails on the simulator without one wait, fence or reference."""

import threading
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import interop
import interop_cuda
from cuda_sim.peers import DLPackArray, InterfaceArray, PeerStream, exported_through_table, stall, tensor_in
from interop_cuda import Stream, as_cuda_buffer, to_cuda_buffer

pytestmark = pytest.mark.usefixtures("_any_schedule")
FIRST = np.arange(256, dtype=np.float32)
SECOND = -FIRST - 1


def busy_stream(device=0):
    stream = PeerStream(device)
    stall(stream, device)
    return stream


def overwrite_the_cache(stream, device=None):
    """Reuse whatever memory of FIRST's size the cache will give out, and let only that work finish."""
    for buffer in [to_cuda_buffer(SECOND, stream=stream, device=device) for _ in range(4)]:
        buffer.synchronize()


@pytest.mark.parametrize("handle", [None, 1, 2, "own"])
def test_dlpack_orders_the_consumers_stream(handle):
    consumer = PeerStream() if handle == "own" else PeerStream(handle=handle or 1)
    buffer = to_cuda_buffer(FIRST, stream=busy_stream())
    capsule = buffer[8:].__dlpack__(stream=handle and consumer.handle)
    assert_array_equal(consumer.read(tensor_in(capsule).data, FIRST[8:]), FIRST[8:])


def test_a_copy_for_dlpack_is_ordered_too():
    consumer = PeerStream()
    capsule = to_cuda_buffer(FIRST, stream=busy_stream())[::-1].__dlpack__(stream=consumer.handle)
    assert_array_equal(consumer.read(tensor_in(capsule).data, FIRST), FIRST[::-1])


def test_the_array_interface_waits_on_the_host():
    buffer = to_cuda_buffer(FIRST, stream=busy_stream())
    assert_array_equal(PeerStream().read(buffer.__cuda_array_interface__["data"][0], FIRST), FIRST)


def test_the_c_exchange_table_waits_on_the_host():
    buffer = to_cuda_buffer(FIRST, stream=busy_stream())
    with exported_through_table(buffer) as tensor:
        assert_array_equal(PeerStream().read(tensor.data, FIRST), FIRST)


def test_a_consumer_of_the_c_table_writes_on_the_stream_that_it_names():
    buffer = to_cuda_buffer(FIRST, stream=Stream())
    with exported_through_table(buffer) as tensor:
        stall(1)
        PeerStream(handle=1).fill(tensor.data, 0, FIRST.nbytes)
    assert not buffer.to_host().any()


@pytest.mark.parametrize("foreign", [DLPackArray, InterfaceArray])
def test_any_producer_sees_what_was_written_to_its_array_and_may_overwrite_what_was_read(foreign):
    out, source = foreign(SECOND), foreign(FIRST)
    to_cuda_buffer(FIRST, out=out, stream=busy_stream())
    assert_array_equal(out.read(), FIRST)
    copy = to_cuda_buffer(source, stream=busy_stream())
    source.stream.fill(source.address, 0, FIRST.nbytes)
    source.stream.synchronize()
    assert_array_equal(copy.to_host(), FIRST)


def read_by_export(buffer, consumer=None):
    consumer = consumer or PeerStream()
    capsule = buffer.__dlpack__(stream=consumer.handle)
    return consumer.read(tensor_in(capsule).data, FIRST)


def read_after_event(buffer):
    consumer, event = PeerStream(), buffer.ready_event
    consumer.wait(event.handle)
    return consumer.read(buffer.data_ptr, FIRST)


LATER_READINGS = {
    "a copy": lambda buffer: to_cuda_buffer(buffer, stream=Stream()).to_host(),
    "an export": read_by_export,
    "ready_event": read_after_event,
    "the array interface": lambda buffer: PeerStream().read(buffer.__cuda_array_interface__["data"][0], FIRST),
}
EARLIER_EVENTS = {
    "a wait": lambda buffer, stream: buffer.synchronize(),
    "a move": lambda buffer, stream: as_cuda_buffer(buffer, stream=stream),
    "a reader": lambda buffer, stream: to_cuda_buffer(buffer, stream=Stream()),
}


@pytest.mark.parametrize("reading", LATER_READINGS.values(), ids=LATER_READINGS)
@pytest.mark.parametrize("earlier", EARLIER_EVENTS.values(), ids=EARLIER_EVENTS)
def test_a_kernel_on_the_buffers_own_stream_is_awaited_after_an_event(earlier, reading):
    stream = PeerStream()
    buffer = to_cuda_buffer(SECOND, stream=stream)
    earlier(buffer, stream)
    stall(stream)
    stream.call("cuMemcpyHtoDAsync", buffer.data_ptr, FIRST.ctypes.data, FIRST.nbytes)
    assert_array_equal(reading(buffer), FIRST)


def test_an_export_on_the_last_readers_stream_waits_for_a_kernel_on_the_buffers_own():
    stream, reader = PeerStream(), PeerStream()
    buffer = to_cuda_buffer(SECOND, stream=stream)
    to_cuda_buffer(buffer, stream=reader)
    stall(stream)
    stream.call("cuMemcpyHtoDAsync", buffer.data_ptr, FIRST.ctypes.data, FIRST.nbytes)
    assert_array_equal(read_by_export(buffer, reader), FIRST)


def test_a_buffer_and_the_default_stream_that_it_was_exported_to_wait_for_each_other():
    buffer, consumer = to_cuda_buffer(FIRST, stream=Stream()), PeerStream(handle=1)
    address = tensor_in(_capsule := buffer.__dlpack__()).data
    stall(1)
    earlier = consumer.read_later(address, FIRST)
    to_cuda_buffer(SECOND, out=buffer).synchronize()
    assert_array_equal(earlier(), FIRST)
    to_cuda_buffer(FIRST, out=buffer)
    assert_array_equal(consumer.read(address, FIRST), FIRST)


def test_an_array_interface_may_call_the_default_stream_0():
    array = InterfaceArray(FIRST, PeerStream(handle=1))
    array.__cuda_array_interface__["stream"] = 0
    assert_array_equal(to_cuda_buffer(array, stream=Stream()).to_host(), FIRST)


def test_a_prefetched_buffer_is_ready_before_the_later_ones(sim):
    sim.set_eager(False)
    buffers = interop_cuda.prefetch([FIRST] * 3)
    first = next(buffers)
    first.__dlpack__(stream=PeerStream().handle)
    first.synchronize()
    assert not next(buffers).is_ready()


def test_another_thread_waits_for_work_on_a_per_thread_stream():
    stall(2)
    buffer, seen = to_cuda_buffer(FIRST, stream=2), []
    other = threading.Thread(target=lambda: seen.append(buffer.to_host()))
    other.start()
    other.join()
    assert_array_equal(seen, [FIRST])


def test_ready_event_orders_any_stream():
    buffer, consumer = to_cuda_buffer(FIRST, stream=busy_stream()), PeerStream()
    consumer.wait(buffer.ready_event.handle)
    assert_array_equal(consumer.read(buffer.data_ptr, FIRST), FIRST)


def test_a_write_waits_for_an_earlier_write_through_another_view():
    buffer = to_cuda_buffer(FIRST, stream=busy_stream())
    to_cuda_buffer(SECOND[:100], out=buffer[:100], stream=Stream())
    assert_array_equal(buffer.to_host(), np.r_[SECOND[:100], FIRST[100:]])


def test_a_write_waits_for_an_earlier_read():
    stream = Stream()
    buffer = to_cuda_buffer(FIRST, stream=stream)
    buffer.synchronize()
    stall(stream)
    wide = interop.convert(buffer, "float64")
    to_cuda_buffer(SECOND, out=buffer, stream=Stream()).synchronize()
    assert_array_equal(wide.to_host(), FIRST)


def test_a_write_that_starts_during_another_is_not_forgotten(sim):
    buffer = interop_cuda.empty((2, 256), "float32")

    def let_another_thread_in():
        other = threading.Thread(target=lambda: to_cuda_buffer(SECOND, out=buffer[1], stream=busy_stream()))
        other.start()
        other.join()

    with sim.before_call("cuMemcpyHtoDAsync", let_another_thread_in):
        to_cuda_buffer(FIRST, out=buffer[0], stream=Stream())
    assert_array_equal(buffer.to_host(), [FIRST, SECOND])


def test_as_cuda_buffer_takes_in_the_callers_own_work():
    buffer, own, consumer = interop_cuda.empty(64, "uint8"), busy_stream(), PeerStream()
    own.fill(buffer.data_ptr, 7, 64)
    capsule = as_cuda_buffer(buffer, stream=own).__dlpack__(stream=consumer.handle)
    assert (consumer.read(tensor_in(capsule).data, np.empty(64, np.uint8)) == 7).all()


STAGED = np.zeros(50_000, np.float32)  # too large for one driver call


def test_a_staging_slot_is_refilled_only_after_its_copy():
    stream = busy_stream()
    buffers = [to_cuda_buffer(STAGED + index, stream=stream) for index in range(40)]
    assert [buffer[0].to_host() for buffer in buffers] == list(range(40))


def test_a_download_does_not_overwrite_a_slot_that_is_still_uploading():
    ready = to_cuda_buffer(STAGED - 1)
    stream = busy_stream()
    buffers = [to_cuda_buffer(STAGED + index, stream=stream) for index in range(40)]
    assert_array_equal(ready.to_host(), STAGED - 1)
    assert [buffer[0].to_host() for buffer in buffers] == list(range(40))


def lend(buffer, consumer):
    as_cuda_buffer(buffer, stream=consumer)
    as_cuda_buffer(buffer, stream=1)


EXPORTS = {
    "dlpack": lambda buffer, consumer: buffer.__dlpack__(stream=consumer.handle),
    "dlpack unordered": lambda buffer, consumer: buffer.__dlpack__(stream=-1),
    "array interface": lambda buffer, consumer: buffer.__cuda_array_interface__,
    "batch": lambda buffer, consumer: interop_cuda.export_batch(interop.TensorBatch.of([buffer]), stream=consumer),
    "another stream for a while": lend,
}


@pytest.mark.parametrize("export", EXPORTS.values(), ids=EXPORTS)
def test_exported_memory_is_not_reused_under_its_consumer(export):
    consumer = PeerStream()
    buffers = [to_cuda_buffer(FIRST) for _ in range(4)]
    for buffer in buffers:
        buffer.synchronize()
        export(buffer, consumer)
    stall(consumer)
    reads = [consumer.read_later(buffer.data_ptr, FIRST) for buffer in buffers]
    del buffer, buffers
    overwrite_the_cache(None)
    assert_array_equal([read() for read in reads], [FIRST] * 4)


def test_memory_is_not_reused_on_another_stream_under_its_owners_work():
    own = PeerStream()
    buffer = to_cuda_buffer(FIRST, stream=own)
    stall(own)
    read = own.read_later(buffer.data_ptr, FIRST)
    del buffer
    overwrite_the_cache(Stream())
    assert_array_equal(read(), FIRST)


def test_two_threads_default_streams_are_different_streams():
    own = PeerStream(handle=2)
    buffer = to_cuda_buffer(FIRST, stream=2)
    stall(own)
    read = own.read_later(buffer.data_ptr, FIRST)
    del buffer
    other = threading.Thread(target=overwrite_the_cache, args=(2,))
    other.start()
    other.join()
    assert_array_equal(read(), FIRST)


def test_a_new_stream_with_an_old_handle_waits_before_reusing_memory(sim):
    old = PeerStream()
    source = to_cuda_buffer(FIRST, stream=old)
    source.synchronize()
    result = interop.convert(source, "float64", scale=2)
    del source
    old.destroy()
    sim.reissue(old.handle)
    new = PeerStream()
    assert new.handle == old.handle
    to_cuda_buffer(SECOND, stream=new).synchronize()
    sim.finish_all()
    assert_array_equal(result.to_host(), 2 * FIRST)


def test_empty_gives_memory_that_its_stream_may_write_at_once():
    consumer, own = PeerStream(), PeerStream()
    buffers = [to_cuda_buffer(FIRST) for _ in range(4)]
    capsules = [buffer.__dlpack__(stream=consumer.handle) for buffer in buffers]
    buffers[-1].synchronize()
    stall(consumer)
    reads = [consumer.read_later(buffer.data_ptr, FIRST) for buffer in buffers]
    del buffers, capsules
    own.fill(interop_cuda.empty(256, "float32", stream=own).data_ptr, 0, FIRST.nbytes)
    own.synchronize()
    assert_array_equal([read() for read in reads], [FIRST] * 4)


def test_empty_cache_waits_for_a_consumer():
    consumer = busy_stream()
    capsule = to_cuda_buffer(FIRST).__dlpack__(stream=consumer.handle)
    read = consumer.read_later(tensor_in(capsule).data, FIRST)
    del capsule
    interop_cuda.empty_cache()
    assert_array_equal(read(), FIRST)


def test_dropped_pinned_memory_outlives_another_librarys_copy():
    pinned, buffer, peer = interop_cuda.pinned_empty(256, "float32"), to_cuda_buffer(SECOND), busy_stream()
    buffer.synchronize()
    interop.to_numpy(pinned)[:] = FIRST
    peer.call("cuMemcpyHtoDAsync", buffer.data_ptr, pinned.data_ptr, FIRST.nbytes)
    del pinned
    interop.to_numpy(interop_cuda.pinned_empty(256, "float32"))[:] = 0
    assert_array_equal(peer.read(buffer.data_ptr, FIRST), FIRST)


@pytest.mark.parametrize("direction", ["up", "down"])
def test_another_librarys_pinned_memory_lives_exactly_as_long_as_the_copy(sim, direction):
    sim.set_eager(False)
    pinned = np.frombuffer(interop_cuda.pinned_empty(256, "float32").as_bytes(), np.float32)
    alive = weakref.ref(pinned)
    if direction == "up":
        done = to_cuda_buffer(pinned, non_blocking=True).ready_event
    else:
        done = to_cuda_buffer(FIRST).to_host(out=pinned, wait=False)
    del pinned
    assert not done.is_ready()
    assert alive() is not None
    done.synchronize()
    assert alive() is None


@pytest.mark.parametrize("foreign", [DLPackArray, InterfaceArray])
@pytest.mark.parametrize("make_stream", [lambda: None, Stream], ids=["default", "own"])
def test_an_import_waits_for_its_producer(foreign, make_stream):
    buffer, consumer = as_cuda_buffer(foreign(FIRST), stream=make_stream()), PeerStream()
    capsule = buffer.__dlpack__(stream=consumer.handle)
    assert_array_equal(consumer.read(tensor_in(capsule).data, FIRST), FIRST)


def test_foreign_memory_is_kept_until_our_work_on_it_ends():
    array, stream = DLPackArray(FIRST), busy_stream()
    producer, alive = array.stream, weakref.ref(array)
    wide = interop.convert(as_cuda_buffer(array, stream=stream), "float64")
    del array
    producer.synchronize()
    assert_array_equal(wide.to_host(), FIRST)
    assert alive() is None


def test_an_array_interface_producer_is_held_back_until_our_work_ends():
    array = InterfaceArray(FIRST)
    wide = interop.convert(as_cuda_buffer(array, stream=busy_stream()), "float64")
    array.stream.fill(array.address, 0, FIRST.nbytes)
    array.stream.synchronize()
    assert_array_equal(wide.to_host(), FIRST)


def test_a_buffer_keeps_its_stream_alive():
    buffer = to_cuda_buffer(FIRST, stream=Stream())
    interop_cuda.empty_cache()
    assert_array_equal(interop.convert(buffer, "float64").to_host(), FIRST)


def test_a_consumers_stream_may_be_destroyed_before_the_memory_is_reused():
    consumer = PeerStream()
    to_cuda_buffer(FIRST).__dlpack__(stream=consumer.handle)
    consumer.destroy()
    assert_array_equal(to_cuda_buffer(SECOND).to_host(), SECOND)


@pytest.mark.usefixtures("_two_devices")
def test_a_copy_to_another_device_keeps_its_source():
    sources = [to_cuda_buffer(FIRST, stream=Stream(0)) for _ in range(4)]
    stream = busy_stream(1)
    copies = [to_cuda_buffer(source, stream=stream) for source in sources]
    del sources
    overwrite_the_cache(None, device=0)
    assert_array_equal([copy.to_host() for copy in copies], [FIRST] * 4)
