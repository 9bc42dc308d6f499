"""Any array, to any framework, in any dtype and layout: no copy where that is safe, one pass where it is not."""

import importlib as _importlib
import typing as _typing

try:
    from ._cpu.runtime import get_num_threads, set_num_threads
except ModuleNotFoundError as _error:
    if _error.name != "interop._cpu.runtime":
        raise
    raise ImportError(
        f"the compiled core of interop is not built in {__path__[0]}; run `pip install -e .` in the checkout, "
        "or import an installed copy from another folder"
    ) from None

from . import _config, _pickling
from ._array import hooks as _hooks
from ._array.axes import Layout
from ._array.dtype import DType
from ._array.tensor import Tensor, empty
from ._config import show_config
from ._exchange import handover as _export
from ._exchange.handover import explain, to_cupy, to_jax, to_numpy
from ._exchange.reading import from_buffer
from ._exchange.views import is_array, is_column_major, is_row_major, may_share_memory, split, view
from ._ops.convert import contiguous, convert
from ._ops.resizing_options import Resize
from ._traceable.compiling import to_torch

if _typing.TYPE_CHECKING:
    from . import blocks, checkpoints, half, npy, profiling, safetensors, shapes, testing, vision
    from ._batches.batch import TensorBatch
    from ._batches.collate import collate
    from ._batches.spec import TensorSpec
    from ._batches.stack import stack
    from ._bridge.entry import bridge
    from ._cython import get_include
    from ._exchange.torch_dtype import to_torch_dtype
    from ._nests.packed import Packed
    from ._ops.cast_report import cast_report
    from ._ops.quantize import dequantize, quantization_parameters, quantization_scale, quantize
    from ._packing.pack import pack
    from ._traceable.to import to, to_like

__version__ = _config.__version__

__all__ = [
    "DType",
    "Layout",
    "Packed",
    "Resize",
    "Tensor",
    "TensorBatch",
    "TensorSpec",
    "blocks",
    "bridge",
    "cast_report",
    "checkpoints",
    "collate",
    "contiguous",
    "convert",
    "dequantize",
    "empty",
    "explain",
    "from_buffer",
    "get_include",
    "get_num_threads",
    "half",
    "is_array",
    "is_column_major",
    "is_row_major",
    "may_share_memory",
    "npy",
    "pack",
    "profiling",
    "quantization_parameters",
    "quantization_scale",
    "quantize",
    "safetensors",
    "set_num_threads",
    "shapes",
    "show_config",
    "split",
    "stack",
    "testing",
    "to",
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
    "Packed": "_nests.packed",
    "TensorBatch": "_batches.batch",
    "TensorSpec": "_batches.spec",
    "blocks": "blocks",
    "bridge": "_bridge.entry",
    "cast_report": "_ops.cast_report",
    "checkpoints": "checkpoints",
    "collate": "_batches.collate",
    "dequantize": "_ops.quantize",
    "get_include": "_cython",
    "half": "half",
    "npy": "npy",
    "pack": "_packing.pack",
    "profiling": "profiling",
    "quantization_parameters": "_ops.quantize",
    "quantization_scale": "_ops.quantize",
    "quantize": "_ops.quantize",
    "safetensors": "safetensors",
    "shapes": "shapes",
    "stack": "_batches.stack",
    "testing": "testing",
    "to": "_traceable.to",
    "to_like": "_traceable.to",
    "to_torch_dtype": "_exchange.torch_dtype",
    "vision": "vision",
}


def _load(name: str) -> object:
    """Import the module of a lazily loaded name, and return what the name stands for."""
    if name not in _HOME_OF:
        raise AttributeError(f"module 'interop' has no attribute {name!r}")
    module = _importlib.import_module(f"interop.{_HOME_OF[name]}")
    member = module if _HOME_OF[name] == name else getattr(module, name)
    _pickling.publish(__name__, [member])
    return globals().setdefault(name, member)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


if not _typing.TYPE_CHECKING:  # a type checker would take every misspelt name for a lazy one
    __getattr__ = _load

# The lower layers reach these functions of higher ones through `hooks`, since they may not import them.
_hooks.to_numpy, _hooks.export_dlpack = to_numpy, _export.export_dlpack
_hooks.convert, _hooks.reduce_tensor = convert, _pickling.reduce_tensor
_hooks.load_dtype, _hooks.load_layout = _pickling.load_dtype, _pickling.load_layout
_hooks.reduce_packed = _pickling.reduce_packed
_hooks.load_handle, _hooks.load_inline = _pickling.load_handle, _pickling.load_inline
_pickling.publish(__name__, [globals()[_name] for _name in __all__ if _name not in _HOME_OF])
_config.apply_environment()
