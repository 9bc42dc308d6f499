"""The owner that all views of some device memory share. It knows of the work pending there."""
cimport cython

from interop._device cimport DEVICE_GUARD, PER_THREAD_STREAM, checked_nbytes, set_row_major

from .._runtime.devices cimport OnDevice
from .._runtime.streams cimport make_queue, this_thread
from .pool cimport take_block


@cython.no_gc
@cython.freelist(8)
cdef class Memory:
    cdef Queue queue(self):
        """`home`, as this thread can name it."""
        with cython.critical_section(DEVICE_GUARD):
            if self.home.thread and self.home.thread != this_thread():
                return make_queue(self.home.device, PER_THREAD_STREAM)
            return self.home

    cdef Event pending(self):
        cdef int64_t stamp = self.stamp
        cdef Event event = self.event
        cdef Queue last = self.last
        if event is None:
            with OnDevice(last.device):
                event = last.record()
            if self.stamp == stamp and self.event is None:
                self.event = event
        return event

    cdef bint concerns_others(self, Queue queue) noexcept:
        """Whether work on `queue` must be followed by `tell_others`. A fence covers only its own device."""
        return queue.device is not self.home.device

    cdef int tell_others(self, Queue queue, Event event) except -1:
        return queue.hold(event, self)


@cython.no_gc
cdef class PooledMemory(Memory):
    def __dealloc__(self):
        if self.block is not None:
            with cython.critical_section(DEVICE_GUARD):
                if self.needs_fence:
                    self.block.user = 0
                self.block.shelf.unfenced.append(self.block)


@cython.no_gc
cdef class ForeignMemory(Memory):
    """Another library's memory. Its producer knows nothing of our work, and may reuse the memory once we let go."""

    cdef bint concerns_others(self, Queue queue) noexcept:
        return not (self.reused_in_order and queue.is_same(self.producer))

    cdef int tell_others(self, Queue queue, Event event) except -1:
        if self.settles:
            return event.wait_on_host()
        queue.hold(event, self.keep)
        if self.producer is not None and not queue.is_same(self.producer):
            with OnDevice(self.producer.device):
                self.producer.wait(event)
        return 0


cdef int allocate_from_pool(Tensor tensor, Queue queue, bint may_fence) except -1:
    """Gives row-major strides and new memory to a Tensor that has only its shape and dtype. Enter the device first."""
    cdef int64_t nbytes = checked_nbytes(&tensor.axes, tensor.dtype.itemsize, "the result")
    cdef PooledMemory memory = PooledMemory.__new__(PooledMemory)
    memory.home = memory.last = queue
    if nbytes:
        memory.block = take_block(queue, nbytes, may_fence)
        tensor.data = memory.block.address
    if queue.thread:
        memory.pending()
    set_row_major(&tensor.axes, tensor.dtype.itemsize)
    tensor.owner, tensor.device_index = memory, queue.device.ordinal
    return 0
