"""A stream to work on, and a source of working memory."""
cimport cython

from interop._device cimport UINT8, new_tensor, read_array

from .owners cimport allocate_from_pool

cdef list kept_for_graphs = []


@cython.no_gc
cdef class Workspace(Backend):
    cdef Tensor scratch(self, int64_t nbytes):
        """Return temporary bytes for work on this queue. Getting them never takes a fence."""
        if self.allocator is not None:
            made = self.allocator.empty_on_device((nbytes,), UINT8, self.device_index)
            if not self.allocator.has_graph_pools and self.queue.is_capturing():
                keep_for_graphs(made)
            return read_array(made, "working memory", None)
        cdef Tensor tensor = new_tensor(Tensor, 1, UINT8, None)
        tensor.axes.shape[0] = nbytes
        allocate_from_pool(tensor, self.queue, True)
        return tensor


cdef int keep_for_graphs(object memory) except -1:
    """Keep memory for good. A graph may be replayed at any time, and would touch whatever got that memory next."""
    kept_for_graphs.append(memory)
    return 0


cdef Workspace workspace_on(Queue queue):
    """Return a Workspace whose memory comes from our own pool."""
    cdef Workspace space = Workspace.__new__(Workspace)
    space.queue, space.device_index = queue, queue.device.ordinal
    return space
