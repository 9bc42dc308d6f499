# All that interop_cuda's compiled modules may use. The two packages are built together.
from ._array.allocation cimport allocate_elements, allocate_like, describe_new, note_copy
from ._array.dtype cimport OPAQUE, UINT8, DType
from ._array.naming cimport name_publicly
from ._array.strides cimport (MAX_RANK, Axes, checked_nbytes, count_elements, magnitude, order_by_stride, set_row_major,
                              slowness)
from ._array.tensor cimport (DEVICE_GUARD, HOST, Tensor, check_on_host, check_open, is_row_major_tensor, nbytes_of,
                             new_tensor, owner_of_open, same_view)
from ._cpu.backend cimport CPU
from ._cpu.engine cimport run_without_gil
from ._cpu.pipeline cimport Stages, stages_for
from ._cpu.runtime cimport run_tasks, take_next, thread_count
from ._exchange.devices cimport LEGACY_STREAM, PER_THREAD_STREAM, UNKNOWN_STREAM, Platform
from ._exchange.lookup cimport target_named
from ._exchange.reader cimport VIEWING, WORKING, Reading
from ._exchange.reading cimport read_array, view_array
from ._exchange.target cimport TENSORS, Target
from ._kernels.declarations cimport block_formats
from ._ops.convert cimport Conversion, conversion_for, options_of
from ._ops.result cimport Result, open_result
from ._plan.backend cimport Backend, run_over
from ._plan.job cimport (MAX_OPERANDS, OUT, SOURCE, STRIDE_COUNT, Axis, BlockWork, Job, add_input, copy_job, count_work,
                         divide_up, face_forwards, is_dense_operand, narrow_axis, simplify_axes, start_job)
from ._plan.program cimport Program, casting, copying, copying_items
from ._plan.resized cimport ACROSS, DOWN, Filter, Resampling, ResizedJob, end_of_taps, first_tap
from ._plan.weights cimport Weights
from ._system.gil cimport Turn, begin_turn, end_turn
