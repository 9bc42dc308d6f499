"""A stream to work on, and a source of working memory."""
cimport cython

from interop._device cimport UINT8, new_tensor, read_array

from .owners cimport allocate_from_pool


@cython.no_gc
cdef class Workspace(Backend):
    cdef Tensor scratch(self, int64_t nbytes):
        """Bytes for work on this queue alone. Getting them never takes a fence."""
        if self.allocator is not None:
            made = self.allocator.empty_on_device((nbytes,), UINT8, self.device_index)
            return read_array(made, "working memory", None)
        cdef Tensor tensor = new_tensor(Tensor, 1, UINT8, None)
        tensor.axes.shape[0] = nbytes
        allocate_from_pool(tensor, self.queue, False)
        return tensor
