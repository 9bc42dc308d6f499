"""A stream to work on, and a source of working memory."""
cimport cython

from interop._device cimport UINT8, WORKING, new_tensor

from .owners cimport allocate_from_pool


@cython.no_gc
cdef class Workspace(Backend):
    cdef Tensor scratch(self, int64_t nbytes):
        """Bytes for work on this queue alone. Getting them never takes a fence."""
        if self.allocator is not None:
            made = self.allocator.empty_on_device((nbytes,), UINT8, self.device_index)
            return self.allocator.read(made, "working memory", WORKING)
        cdef Tensor tensor = new_tensor(Tensor, 1, UINT8, None)
        tensor.axes.shape[0] = nbytes
        allocate_from_pool(tensor, self.queue, False)
        return tensor
