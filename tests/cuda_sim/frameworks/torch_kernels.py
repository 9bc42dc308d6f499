"""Does the work of torch's precompiled CUDA kernels, which the simulator cannot run.

Each of torch's CUDA operators still runs, so it allocates, copies and launches as on a GPU. If it has launched a
kernel, the same operator is queued on its stream, to run on the CPU over the device's memory when its turn comes.
"""

import ctypes
import gc
import itertools
import traceback
import warnings

import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

import cuda_sim

_driver = cuda_sim.load()
_driver.sim_reach.restype = ctypes.c_void_p
_overrides = torch.library.Library("aten", "IMPL")
_queued = {}  # by key. A graph's stay for good, since it may be replayed.
_keys = itertools.count()
_PLAIN_DISPATCH = torch._C._dispatch_tls_local_include_set(), torch._C._dispatch_tls_local_exclude_set()


class _Place:
    """Where a device tensor lies. Like a kernel's argument, it keeps nothing alive."""

    def __init__(self, x):
        self.shape, self.strides, self.dtype = x.shape, x.stride(), x.dtype
        self.address, self.device = x.data_ptr(), x.device
        self.is_conj, self.is_neg = x.is_conj(), x.is_neg()

    def on_host(self):
        """Return a host tensor over the same bytes. Only work that the driver is running may call this."""
        if not self.shape.numel():
            return torch.empty(self.shape, dtype=self.dtype, device="cpu")
        count = 1 + sum((extent - 1) * stride for extent, stride in zip(self.shape, self.strides, strict=True))
        size = count * self.dtype.itemsize
        start = _driver.sim_reach(ctypes.c_uint64(self.address), ctypes.c_size_t(size), self.device.index)
        assert start, f"the memory at {self.address:#x} was freed before a kernel of torch's ran"
        x = torch.frombuffer((ctypes.c_char * size).from_address(start), dtype=self.dtype)
        x = x.as_strided(self.shape, self.strides)
        torch._C._set_conj(x, self.is_conj)
        torch._C._set_neg(x, self.is_neg)
        return x


def _as_queued(argument):
    if isinstance(argument, torch.Tensor):
        return _Place(argument) if argument.is_cuda else argument.clone()
    return torch.device("cpu") if isinstance(argument, torch.device) else argument


def _on_host(argument):
    return argument.on_host() if isinstance(argument, _Place) else argument


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_long)
def _run_queued(key):
    operator, inputs, outputs, is_captured = _queued[key]
    collects = gc.isenabled()
    gc.disable()  # a finaliser might call the driver, whose lock this thread holds
    try:
        # The waiting thread may be inside any mode or transform.
        with torch._C._ForceDispatchKeyGuard(*_PLAIN_DISPATCH), torch._C.DisableTorchFunction():
            arguments, keywords = tree_map(_on_host, inputs)
            for output, value in zip(outputs, tree_leaves(operator(*arguments, **keywords)), strict=True):
                if isinstance(output, torch.Tensor | _Place) and value is not None:
                    _on_host(output).copy_(value.clone())
        return True
    except Exception:  # which could not pass through the driver
        traceback.print_exc()
        return False
    finally:
        if not is_captured:
            del _queued[key]
        if collects:
            gc.enable()


def _boxable(operator, arguments):
    """Yield the arguments, with a tensor for each that Python sees as a number. Only its dtype matters to a launch."""
    for argument, declared in zip(arguments, operator._schema.arguments, strict=False):
        if isinstance(argument, int | float | complex) and isinstance(declared.type, torch.TensorType):
            other = next((each for each in arguments if isinstance(each, torch.Tensor)), argument)
            argument = torch.ones((), dtype=torch.result_type(other, argument), device="cpu")
        yield argument


def _launching(operator):
    """Return the CUDA kernel of an operator that runs as it is, and whose work is queued if it launches anything."""
    original = torch.library.get_kernel(operator, "CUDA")

    def kernel(keys, *arguments, **keywords):
        # The launches so far belong to an operator that has called this one, which is left to do its work.
        outer_launches = _driver.sim_swap_skipped_launches(0)
        try:
            result = original.call_boxed(keys, *_boxable(operator, arguments), **keywords)
        finally:
            launches = _driver.sim_swap_skipped_launches(outer_launches)
        if launches:
            _queue(operator, (arguments, keywords), result)
        return result

    return kernel


def _moved(nest, device):
    return tree_map_only(torch.Tensor, lambda x: x.to(device), nest)


def _without_cublas(operator):
    """Return the CUDA kernel of a matrix product, which only allocates its result and queues its work."""

    def kernel(keys, *arguments, **keywords):
        result = torch.empty_like(operator(*_moved(arguments, "meta"), **keywords), device=arguments[0].device)
        _queue(operator, (arguments, keywords), result)
        return result

    return kernel


def _through_the_host(operator):
    """Return the CUDA kernel of an operator whose result's size depends on the values, so that it waits anyway."""
    return lambda keys, x, *more, **keywords: _moved(operator(x.cpu(), *_moved(more, "cpu"), **keywords), x.device)


_SPECIAL = dict.fromkeys(["mm", "addmm", "bmm", "baddbmm", "mv", "addmv", "dot", "vdot"], _without_cublas)
_SPECIAL |= dict.fromkeys(["nonzero", "masked_select", "_unique2", "bincount"], _through_the_host)


def _queue(operator, inputs, result):
    tensors = [x for x in tree_leaves((result, inputs)) if isinstance(x, torch.Tensor)]
    outputs = [_Place(x) if isinstance(x, torch.Tensor) and x.is_cuda else x for x in tree_leaves(result)]
    with torch.cuda.device(next(x.device for x in tensors if x.is_cuda)):
        stream, key = torch.cuda.current_stream(), next(_keys)
        _queued[key] = operator, tree_map(_as_queued, inputs), outputs, torch.cuda.is_current_stream_capturing()
        _driver.sim_enqueue_python(ctypes.c_uint64(stream.cuda_stream), _run_queued, ctypes.c_long(key))
        if any(isinstance(output, torch.Tensor) for output in outputs):  # a result on the host
            stream.synchronize()


def install():
    names = [*torch._C._dispatch_get_registrations_for_dispatch_key("CUDA"), "aten::copy_"]
    with warnings.catch_warnings(action="ignore"):
        for name in names:
            namespace, _, overload = name.partition("::")
            if namespace == "aten":
                packet, _, variant = overload.partition(".")
                operator = getattr(getattr(torch.ops.aten, packet), variant or "default")
                kernel = _SPECIAL.get(overload, _launching)(operator)
                _overrides.impl(operator, kernel, "CUDA", with_keyset=True, allow_override=True)
    torch.backends.cudnn.enabled = False
