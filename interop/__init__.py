"""Any array, to any framework, in any dtype and layout: no copy where that is safe, one pass where it is not."""

import importlib as _importlib
import typing as _typing

try:
    from ._core.runtime import get_num_threads, set_num_threads
except ModuleNotFoundError as _error:
    if _error.name != "interop._core.runtime":
        raise
    raise ImportError(
        f"the compiled core of interop is not built in {__path__[0]}; run `pip install -e .` in the checkout, "
        "or import an installed copy from another folder"
    ) from None

from . import _config
from ._config import show_config
from ._core import export as _export  # noqa: F401 (gives Tensor its C exchange table)
from ._core.buffers import from_buffer
from ._core.convert import convert
from ._core.dtype import DType
from ._core.exchange import (
    contiguous,
    explain,
    is_column_major,
    is_row_major,
    may_share_memory,
    split,
    to_cupy,
    to_jax,
    to_like,
    to_numpy,
    to_torch,
    view,
)
from ._core.layout import Layout
from ._core.memory import empty
from ._core.tensor import Tensor

if _typing.TYPE_CHECKING:
    from . import half, npy, profiling, shapes, testing, vision
    from ._batch import TensorBatch
    from ._cast_report import cast_report
    from ._cython import get_include
    from ._quantize import dequantize, quantization_scale, quantize
    from ._spec import TensorSpec
    from ._stack import stack
    from ._torch_dtype import to_torch_dtype

__version__ = "0.1.0"

__all__ = [
    "DType",
    "Layout",
    "Tensor",
    "TensorBatch",
    "TensorSpec",
    "cast_report",
    "contiguous",
    "convert",
    "dequantize",
    "empty",
    "explain",
    "from_buffer",
    "get_include",
    "get_num_threads",
    "half",
    "is_column_major",
    "is_row_major",
    "may_share_memory",
    "npy",
    "profiling",
    "quantization_scale",
    "quantize",
    "set_num_threads",
    "shapes",
    "show_config",
    "split",
    "stack",
    "testing",
    "to_cupy",
    "to_jax",
    "to_like",
    "to_numpy",
    "to_torch",
    "to_torch_dtype",
    "view",
    "vision",
]

# The names that are loaded on first use, to keep `import interop` quick, and their modules.
_HOME_OF = {
    "TensorBatch": "_batch",
    "TensorSpec": "_spec",
    "cast_report": "_cast_report",
    "dequantize": "_quantize",
    "get_include": "_cython",
    "half": "half",
    "npy": "npy",
    "profiling": "profiling",
    "quantization_scale": "_quantize",
    "quantize": "_quantize",
    "shapes": "shapes",
    "stack": "_stack",
    "testing": "testing",
    "to_torch_dtype": "_torch_dtype",
    "vision": "vision",
}


def _load(name: str) -> object:
    if name not in _HOME_OF:
        raise AttributeError(f"module 'interop' has no attribute {name!r}")
    module = _importlib.import_module(f"interop.{_HOME_OF[name]}")
    return globals().setdefault(name, module if _HOME_OF[name] == name else getattr(module, name))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


if not _typing.TYPE_CHECKING:  # a type checker would take every misspelt name for a lazy one
    __getattr__ = _load

_config.apply_environment()
