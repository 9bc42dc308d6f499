"""Chains of kernels. A cast goes through a wide type, float32, float64 or int64, unless its pair has a kernel."""
from libc.stdint cimport uint16_t
from libc.string cimport memcpy

from .._array.dtype cimport ALL_DTYPES, DTYPE_COUNT, FLOAT, FLOAT32, FLOAT64, INT, INT64, UINT, UINT8, as_dtype
from .._array.tensor cimport Tensor
from .._kernels.declarations cimport KERNEL_COUNT, SPECIALS_FNU, Interval
from .runtime cimport kernel_id, kernel_info

cdef enum:
    NO_KERNEL = -1

cdef int direct[DTYPE_COUNT][DTYPE_COUNT]
cdef int normalize_uint8[DTYPE_COUNT]
cdef int copy_of_size[17]
cdef int swap_of_size[9]
cdef int TO_ODD_FLOAT32 = kernel_id("float64_to_odd_float32"), TO_WHOLE_FLOAT32 = kernel_id("float64_to_whole_float32")
cdef int SIGNED_TO_ODD = kernel_id("int64_to_odd_float64"), UNSIGNED_TO_ODD = kernel_id("uint64_to_odd_float64")
cdef int CLAMP_FLOAT32 = kernel_id("clamp_float32"), CLAMP_FLOAT64 = kernel_id("clamp_float64")
cdef int NORMALIZE_FLOAT32 = kernel_id("normalize_float32"), NORMALIZE_FLOAT64 = kernel_id("normalize_float64")


cdef inline bint is_bare_exponent(DType dtype) noexcept:
    return dtype.kind == FLOAT and dtype.format.specials == SPECIALS_FNU


cdef str kernel_family(DType dtype):
    if is_bare_exponent(dtype):
        return "exponent"
    return "float8" if dtype.kind == FLOAT and dtype.itemsize == 1 else dtype.name


cdef int find_kernels() except -1:
    """The kernel list alone says which pairs have a kernel of their own."""
    ids = {kernel_info[index].name.decode(): index for index in range(<int>KERNEL_COUNT)}
    families = [kernel_family(dtype) for dtype in ALL_DTYPES]
    for row, source in enumerate(families):
        normalize_uint8[row] = ids.get(f"normalize_uint8_to_{source}", NO_KERNEL)
        for column, result in enumerate(families):
            direct[row][column] = ids.get(f"{source}_to_{result}", NO_KERNEL)
    for size in (1, 2, 4, 8, 16):
        copy_of_size[size] = ids[f"copy{size}"]
    for size in (2, 4, 8):
        swap_of_size[size] = ids[f"swap{size}"]
    return 0


find_kernels()


cdef Stage* add_stage(Stages* stages, int kernel, int input) except NULL:
    if stages.count == MAX_STAGES:
        raise RuntimeError("a pipeline has too many stages")
    cdef Stage* stage = &stages.items[stages.count]
    stages.count += 1
    stage.kernel = kernel
    stage.input = input
    return stage


cdef int extend_stages(Stages* stages, const Stages* more) except -1:
    cdef int index
    for index in range(more.count):
        add_stage(stages, more.items[index].kernel, more.items[index].input).params = more.items[index].params
    return 0


cdef int add_swap(Stages* stages, int input, Py_ssize_t itemsize) except -1:
    if itemsize > 1:
        add_stage(stages, swap_of_size[itemsize], input)
    return 0


cdef int add_copy(Stages* stages, Py_ssize_t itemsize) except -1:
    add_stage(stages, copy_of_size[itemsize], 0)
    return 0


cdef bint is_copy(const Stages* stages) noexcept nogil:
    return stages.count == 1 and copy_of_size[1] <= stages.items[0].kernel <= copy_of_size[16]


cpdef bint fits_float32(DType dtype) noexcept:
    return dtype.itemsize <= 2 or dtype is FLOAT32


cdef int add_clamp(Stages* stages, int input, DType wide, double largest) except -1:
    cdef Interval* bounds = &add_stage(stages, CLAMP_FLOAT32 if wide is FLOAT32 else CLAMP_FLOAT64, input).params.within
    if wide is FLOAT32:
        bounds.float32[0], bounds.float32[1] = -largest, largest
    else:
        bounds.float64[0], bounds.float64[1] = -largest, largest
    return 0


cdef bint find_direct_cast(Stage* stage, DType source, DType result) noexcept:
    """Whether the pair has a kernel of its own, which `stage` then runs."""
    stage.kernel = direct[source.index][result.index]
    stage.params.format = source.format if result is FLOAT32 else result.format
    return stage.kernel != NO_KERNEL


cdef int add_cast(Stages* stages, int input, DType source, DType result, bint saturate) except -1:
    """Adds the stages that round a real `source` once to `result`: none, if they are the same."""
    cdef DType wide
    cdef Stage stage
    if saturate and result.kind == FLOAT:
        # Clamping to the largest value before rounding is saturation. Integers always saturate.
        wide = FLOAT32 if fits_float32(source) and result is not FLOAT64 else FLOAT64
        add_exact_enough(stages, input, source, wide, result)
        add_clamp(stages, input, wide, result.largest)
        return add_cast(stages, input, wide, result, False)
    if find_direct_cast(&stage, source, result):
        add_stage(stages, stage.kernel, input).params.format = stage.params.format
        return 0
    if source is result:
        return 0

    if source is FLOAT64:
        add_stage(stages, TO_ODD_FLOAT32 if result.kind == FLOAT else TO_WHOLE_FLOAT32, input)
        return add_cast(stages, input, FLOAT32, result, False)
    cdef bint float32_serves = fits_float32(source) and direct[FLOAT32.index][result.index] != NO_KERNEL
    if source.kind != FLOAT and result.kind != FLOAT and not float32_serves:
        wide = INT64
    else:
        wide = FLOAT32 if fits_float32(source) and source is not FLOAT32 else FLOAT64
    add_exact_enough(stages, input, source, wide, result)
    return add_cast(stages, input, wide, result, False)


cdef int add_exact_enough(Stages* stages, int input, DType source, DType wide, DType result) except -1:
    """Widens so that going on to `result` rounds only once. Just the 64-bit integers need care."""
    if wide is FLOAT64 and result is not FLOAT64 and source.itemsize == 8 and source.kind in (INT, UINT):
        add_stage(stages, SIGNED_TO_ODD if source.kind == INT else UNSIGNED_TO_ODD, input)
        return 0
    return add_cast(stages, input, source, wide, False)


cdef int add_normalize(Stages* stages, DType source, DType working, DType result, bint saturate, bint finite) except -1:
    """(input 0 - input 1) * input 2, the last two being in the working type, and perhaps known to be `finite`."""
    if source is UINT8 and finite and not saturate and normalize_uint8[result.index] != NO_KERNEL:
        add_stage(stages, normalize_uint8[result.index], 0)
        return 0
    add_cast(stages, 0, source, working, False)
    add_stage(stages, NORMALIZE_FLOAT32 if working is FLOAT32 else NORMALIZE_FLOAT64, 0)
    return add_cast(stages, 0, working, result, saturate)


cdef class Pipeline:
    """Builds a chain of kernels from Python. Each method appends to the chain and returns it."""

    def __cinit__(self):
        self.tables = []

    def cast(self, source, result, *, int input=0, bint saturate=False):
        add_cast(&self.stages, input, as_dtype(source), as_dtype(result), saturate)
        return self

    def kernel(self, str name not None, dtype=None, *, Tensor table=None, bytes within=None, bytes vanishing=None):
        """The other arguments fill the kernel's Params: `dtype` its format, and the bytes its intervals."""
        cdef Params* params = &add_stage(&self.stages, kernel_id(name), 0).params
        if dtype is not None:
            params.format = as_dtype(dtype).format
        if table is not None:
            self.tables.append(table)
            params.table = <const uint16_t*>table.data
        if within is not None:
            memcpy(&params.within, <const char*>within, min(<size_t>len(within), sizeof(Interval)))
        if vanishing is not None:
            memcpy(&params.vanishing, <const char*>vanishing, min(<size_t>len(vanishing), sizeof(Interval)))
        return self
