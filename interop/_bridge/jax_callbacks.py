"""The callback through which a compiled JAX computation runs a torch or NumPy function.

`jax.pure_callback` is of no use here: it copies each argument, and can deadlock on one core while it does.
"""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import jax
import jax.extend.core
import numpy
from jax.interpreters import mlir

from .._array.dtype import DType
from .._array.float_math import DefaultFloatMode
from .._exchange.frameworks.for_jax import is_packed, packed, unpacked
from .._exchange.frameworks.jax_internals import varying_axes
from .._exchange.handover import to_numpy, to_torch
from .._exchange.reading import read_array
from .._nests.narrowing import check_fits
from .._nests.to import to
from .._ops.convert import convert
from .calls import ArrayType, Function, Signature, checked_arrays
from .jax_arrays import dtype_in_jax

_HAS_BUFFER_CALLBACK = find_spec("jax.experimental.buffer_callback") is not None
_DLPACK_CPU = 1


def make_callback(
    function: Function, types: list[ArrayType], constants: dict[int, Any], wanted: tuple[int, ...], signature: Signature
) -> Callable[..., Any]:
    """Return a jitted function that calls `function`, whose operands have these `types`, and returns its outputs.

    Its arguments are the operands that are not among the `constants`, which are by index. `wanted` is as for
    `Callee.call`.
    """
    callback = _Callback(function, types, constants, wanted, signature)
    buffer_types = [
        jax.ShapeDtypeStruct(shape, numpy.uint8 if is_packed(dtype) else dtype.numpy)
        for (shape, _), dtype in zip(signature.types, callback.output_dtypes, strict=True)
    ]
    if _HAS_BUFFER_CALLBACK:
        buffer_callback = import_module("jax.experimental.buffer_callback").buffer_callback
        call = buffer_callback(callback.run_on_buffers, buffer_types, vmap_method="sequential")
    else:
        bind = partial(_copying_callback.bind, callback=callback, buffer_types=tuple(buffer_types))
        call = jax.custom_batching.sequential_vmap(lambda *arrays: bind(*arrays))

    def bridged_call(*arrays: Any) -> list[Any]:
        outputs = call(*map(unpacked, arrays)) if buffer_types else []
        return varying_like(arrays, list(map(packed, outputs, callback.output_dtypes)))

    return jax.jit(bridged_call)  # type: ignore[no-any-return]


def varying_like(models: Sequence[Any], arrays: Sequence[Any]) -> list[Any]:
    """Mark `arrays` as varying over each axis of a `shard_map` that any of `models` varies over.

    JAX takes a callback's results to be the same on every device, and would then sum their cotangents across devices.
    """
    axes = frozenset().union(*map(varying_axes, models))
    marked = []
    for array in arrays:
        missing = tuple(axes - varying_axes(array))
        if not missing:
            marked.append(array)
        elif hasattr(jax.lax, "pcast"):
            marked.append(jax.lax.pcast(array, missing, to="varying"))
        else:
            marked.append(jax.lax.pvary(array, missing))
    return marked


class _Callback:
    """Runs one function for XLA, perhaps on a thread of XLA's, where JAX's settings for the caller's do not apply."""

    def __init__(
        self,
        function: Function,
        types: list[ArrayType],
        constants: dict[int, Any],
        wanted: tuple[int, ...],
        signature: Signature,
    ) -> None:
        self.function = function
        self.constants = constants
        self.wanted = wanted
        self.signature = signature
        self.input_dtypes = [dtype for index, (_, dtype) in enumerate(types) if index not in constants]
        self.output_names = function.output_names(signature.structure)
        # As JAX holds them, which narrows 64-bit integers unless jax_enable_x64 is on.
        self.output_dtypes = [
            dtype_in_jax(dtype, name) for (_, dtype), name in zip(signature.types, self.output_names, strict=True)
        ]
        # A module's own tensors were last written on the stream that is current while it is traced.
        self.torch_stream = _current_torch_stream()

    def run(self, arrays: list[Any], outputs: list[Any], *, downloads: bool = False) -> None:
        """Run the function on borrowed `arrays`, and write its results to `outputs`, which are NumPy's or torch's."""
        operands = list(arrays)
        for index, constant in self.constants.items():  # They are in ascending order.
            operands.insert(index, constant)
        inputs, tape = self.function.split_firsts(operands)
        with DefaultFloatMode():  # XLA's threads flush subnormals to zero
            outcome = self.function.callee.call(self.function, inputs, self.wanted, tape, is_borrowed=True)
        results = checked_arrays(self.function, outcome, self.signature)
        for result, output, dtype, name in zip(results, outputs, self.output_dtypes, self.output_names, strict=True):
            if result is None:
                output[...] = 0
                continue
            tensor = read_array(to_numpy(result) if downloads else result, name)
            if tensor.dtype is not dtype:
                check_fits(tensor, dtype, name)
            convert(tensor, dtype, out=output)

    def run_on_buffers(self, context: Any, outputs: list[Any], *buffers: Any) -> None:
        """Be the callback of `buffer_callback`, which lends XLA's own memory."""
        device_type, device_number = outputs[0].__dlpack_device__()
        if device_type == _DLPACK_CPU:
            self.run(_host_views(buffers, self.input_dtypes), _host_views(outputs, self.output_dtypes))
        elif not self.function.callee.takes_gpu_arrays:
            raise TypeError("a bridged NumPy function takes only host arrays, but this computation runs on a GPU")
        else:
            self.run_on_gpu(context.stream, device_number, buffers, outputs)

    def run_on_gpu(self, stream: int, device_number: int, buffers: Sequence[Any], outputs: list[Any]) -> None:
        """Run a torch function on XLA's stream, which alone is ordered with the work on these buffers."""
        torch = import_module("torch")
        xla_stream = torch.cuda.ExternalStream(stream, device=device_number)
        torch_stream = self.torch_stream
        if torch_stream is None or torch_stream.device_index != device_number:
            torch_stream = torch.cuda.default_stream(device_number)
        xla_stream.wait_stream(torch_stream)
        try:
            with torch.cuda.device(device_number), torch.cuda.stream(xla_stream), torch.inference_mode(False):
                # As torch's tensors, the buffers are copied on torch's current stream.
                borrow = partial(to_torch, copy=False, share_readonly=True)
                self.run(list(map(borrow, buffers)), list(map(borrow, outputs)))
        finally:
            torch_stream.wait_stream(xla_stream)  # An optimizer must not change the module while it is being read.

    def run_on_copies(self, *arrays: Any, is_from_gpu: bool = False) -> list[Any]:
        """Be the callback of a JAX without `buffer_callback`, which gives and takes NumPy arrays on any device."""
        inputs = _host_views(arrays, self.input_dtypes)
        if is_from_gpu and not self.function.callee.takes_gpu_arrays:
            raise TypeError("a bridged NumPy function takes only host arrays, but this computation runs on a GPU")
        if is_from_gpu:
            inputs = to(inputs, "torch", device="cuda")
        outputs = [
            numpy.empty(shape, dtype.numpy)
            for (shape, _), dtype in zip(self.signature.types, self.output_dtypes, strict=True)
        ]
        self.run(inputs, outputs, downloads=is_from_gpu)
        return [output.view(numpy.uint8) if is_packed(output.dtype) else output for output in outputs]


def _host_views(buffers: Sequence[Any], dtypes: list[DType]) -> list[Any]:
    """Return NumPy arrays over host buffers. A 4-bit array, whose buffer is of uint8, gets its dtype back."""
    pairs = zip(map(numpy.asarray, buffers), dtypes, strict=True)
    return [array if array.dtype == dtype.numpy else array.view(dtype.numpy) for array, dtype in pairs]


def _current_torch_stream() -> Any:
    """Return torch's current CUDA stream, or None if torch has used no GPU."""
    torch = sys.modules.get("torch")
    return torch.cuda.current_stream() if torch is not None and torch.cuda.is_initialized() else None


def _lower_copying_callback(context: Any, *operands: Any, callback: _Callback, buffer_types: Any) -> Any:
    """Emit the call of `callback.run_on_copies`."""
    run = partial(callback.run_on_copies, is_from_gpu="cuda" in context.module_context.platforms)
    results, _, _ = mlir.emit_python_callback(
        context, run, None, list(operands), context.avals_in, context.avals_out, has_side_effect=False
    )
    return results


_copying_callback = jax.extend.core.Primitive("interop_bridge")
_copying_callback.multiple_results = True
_copying_callback.def_impl(
    lambda *arrays, callback, buffer_types: list(map(jax.numpy.asarray, callback.run_on_copies(*arrays)))
)
_copying_callback.def_abstract_eval(
    lambda *arrays, callback, buffer_types: [jax.core.ShapedArray(x.shape, x.dtype) for x in buffer_types]
)
mlir.register_lowering(_copying_callback, _lower_copying_callback)
