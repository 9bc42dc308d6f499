"""The implementation of `cimport interop`.

Built extensions call `readable` and `writable` here by name, so those must never move or change.
"""

from pathlib import Path

from ._array.dtype import as_dtype
from ._array.tensor import Tensor, check_on_host
from ._array.types import Array, DTypeLike
from ._exchange.handover import to_numpy
from ._exchange.reading import read_array, reader_of
from ._nests.narrowing import check_fits
from ._ops.convert import convert
from ._ops.operands import Result
from ._ops.via_numpy import NDArray


def get_include() -> str:
    """Return the folder in which Cython finds `cimport interop`.

    Pass it to Cython when you build an extension, as in `cythonize("module.pyx",
    include_path=[interop.get_include()])`.

    Example:
        >>> from pathlib import Path
        >>> Path(interop.get_include(), "interop", "__init__.pxd").is_file()
        True
    """
    return str(Path(__file__).resolve().parent.parent)


def readable(x: Array, dtype: DTypeLike) -> NDArray:
    """Return the elements of `x` as `dtype`: shared where C can read them as they lie, and otherwise converted."""
    tensor, wanted = read_array(x, "x"), as_dtype(dtype)
    check_on_host(tensor, "readable")
    if tensor.dtype is wanted and _is_aligned(tensor):
        reader_of(x).keep_in_place(x, tensor)
        return _in_c_types(tensor)
    if tensor.dtype._kind == "float" and wanted._kind in ("int", "uint"):
        raise TypeError(f"x is {tensor.dtype}, but {wanted} is asked for; round it with interop.convert first")
    check_fits(tensor, wanted, "x")
    return _in_c_types(convert(tensor, wanted))


def writable(out: Array, dtype: DTypeLike) -> NDArray:
    """Return the memory of `out` itself, after the checks that every `out=` gets."""
    result = Result(out, out)
    if result.given is None:
        raise TypeError("out must be an array, got None")
    check_on_host(result.given, "out")
    tensor = result.prepare(result.given.shape, as_dtype(dtype), None, (result.given,), is_elementwise=True)
    if not _is_aligned(tensor):
        raise BufferError("out is misaligned for its dtype, so C cannot write it; give an aligned array")
    result.finish()
    reader_of(out).keep_in_place(out, tensor)
    return _in_c_types(tensor)


def _is_aligned(tensor: Tensor) -> bool:
    """Say whether every element lies at an address that C allows for its type."""
    steps = [stride for stride, extent in zip(tensor.strides, tensor.shape, strict=True) if extent > 1]
    alignment = tensor.dtype._component.itemsize
    return not tensor.size or not any(step % alignment for step in (tensor.data_ptr, *steps))


def _in_c_types(tensor: Tensor) -> NDArray:
    """Return `tensor` as a NumPy array that a typed memoryview accepts.

    C has no type for bool arrays or for floats under 32 bits, so those come as unsigned integers that hold their bits.
    """
    array = to_numpy(tensor)
    itemsize = tensor.dtype.itemsize
    if itemsize < 4 and tensor.dtype._kind in ("bool", "float"):
        return array.view(f"u{itemsize}")
    return array
