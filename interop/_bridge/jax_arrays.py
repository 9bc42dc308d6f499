"""Hands arrays to JAX as `interop.to` does, with advice that suits a bridge, which has no `dtype=`."""

from collections.abc import Callable
from typing import Any

from .._array.dtype import DType, as_dtype
from .._exchange.frameworks.for_jax import TARGET
from .._nests.to import Converter


def dtype_in_jax(dtype: DType, name: str) -> DType:
    """Return the dtype in which JAX holds an array, or raise TypeError if it has none or would lose precision."""
    try:
        return TARGET.substitute_dtype(dtype, name)
    except TypeError:
        if dtype.itemsize < 8:
            raise
    raise TypeError(
        f"{name} is {dtype}, which JAX would silently narrow while jax_enable_x64 is off; "
        f"cast it to {'complex64' if dtype == 'complex128' else 'float32'}, or turn that on"
    ) from None


def _with_advice(converter: Converter) -> Callable[..., Any]:
    """Return a function that is called as `converter` is, and differs only in its errors for 64-bit arrays."""

    def convert(x: Any, name: str, like: Any = None) -> Any:
        try:
            return converter(x, name, like)
        except TypeError:
            if hasattr(x, "dtype"):
                dtype_in_jax(as_dtype(x.dtype), name)
            raise
        except OverflowError as error:
            error.add_note("JAX holds integers in 32 bits; turn jax_enable_x64 on for wider ones")
            raise

    return convert


share_with_jax = _with_advice(Converter("jax", nobody_writes=True))  # for a caller that waits until JAX has finished
copy_to_jax = _with_advice(Converter("jax", copy=True))
