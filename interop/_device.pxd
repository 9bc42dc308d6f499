# The interface between interop and a package for a device. The two are built together, and interop_cuda's compiled
# modules use nothing else of interop. `_device.py` has the part for its Python modules.
#
# It shows no operation, framework or kernel of the host's. Its three parts are below.

# 1. What a device implements. Its Platform answers for the device as a whole, and gives a Backend for each call.
from ._exchange.devices cimport LEGACY_STREAM, PER_THREAD_STREAM, UNKNOWN_STREAM, Platform, name_of_device
from ._exchange.interface cimport Reading
from ._exchange.interface cimport Target
from ._plan.work cimport Backend

# 2. The descriptions that it is given, which are the same for every device: of memory, and of work.
from ._array.tensor cimport allocate_elements, allocate_like, describe_new, note_copy
from ._array.dtype cimport OPAQUE, UINT8, DType
from ._array.naming cimport name_publicly
from ._array.axes cimport (MAX_RANK, Axes, checked_nbytes, count_elements, magnitude, order_by_stride, set_row_major,
                           stride_key)
from ._array.tensor cimport (DEVICE_GUARD, HOST, Tensor, check_open, is_row_major_tensor, nbytes_of, new_tensor,
                             owner_of_open, same_view)
from ._plan.work cimport (BLOCK_OPERANDS, OUT, SOURCE, Axis, BlockWork, Job, add_input, copy_job, count_job_elements,
                          divide_up, flip_backward_axes, is_dense_operand, is_output, narrow_axis, simplify_axes,
                          start_axis, start_job)
from ._plan.work cimport Program, copying, copying_items
from ._plan.resizing cimport (ACROSS, DOWN, Filter, Resizing, ResizedJob, Weights, end_of_taps, first_tap, only_picks,
                              weight_of, weight_word)
from ._system.gil cimport CriticalSection, begin_critical_section, end_critical_section

# 3. What the host does for it: running a Program, lending its threads, and reading and returning users' arrays.
from ._host cimport (HOST_BACKEND, HostCode, TransferResult, cast_on_host, code_for_host, conversion_options,
                     count_threads, read_array, read_unless_lazy, result_of_transfer, run_on_host, run_on_threads,
                     take_next, view_array)
