"""All that the library uses of JAX's private names. Each use is checked, in case JAX changes what it means."""

from typing import Any

import jax


def uncommitted(x: Any) -> Any:
    """Return an array that shares the memory of a row-major array on one device, and is not committed to that device.

    JAX has a public way to do that only for NumPy's arrays.
    """
    result = type(x)(x.aval, x.sharding, [x], committed=False)
    if result.committed:
        raise RuntimeError(f"interop cannot make an uncommitted array in JAX {jax.__version__}; upgrade interop")
    return result
