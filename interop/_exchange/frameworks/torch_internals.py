"""All that the library uses of torch's private names, outside the code that torch.compile traces.

Most are only quicker ways to ask a public question, which is asked instead if torch no longer has them.
"""

import sys
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import torch

is_jit_tracing: Callable[[], bool] = getattr(torch._C, "_is_tracing", torch.jit.is_tracing)
increment_versions: Callable[[tuple[Any, ...]], None] = getattr(
    torch._C, "_increment_version", torch.autograd.graph.increment_version
)
# Where its "_is_in_torch_dispatch_mode" is False, no dispatch mode is in force.
dispatch_modes: dict[str, Any] = getattr(sys.modules.get("torch.utils._python_dispatch"), "__dict__", {})
if not isinstance(dispatch_modes.get("_is_in_torch_dispatch_mode"), bool):
    dispatch_modes = {"_is_in_torch_dispatch_mode": True}
# Where its "_current_level" is negative, no tensor has a forward-mode tangent.
forward_mode: dict[str, Any] = vars(torch.autograd.forward_ad)
if not isinstance(forward_mode.get("_current_level"), int):
    forward_mode = {"_current_level": 0}


def is_making_graph() -> bool:
    """Say whether `make_fx`, or a tool that is built on it such as `torch.export`, is recording this thread."""
    # Another thread may be halfway through importing the module.
    proxy_tensor: Any = sys.modules.get("torch.fx.experimental.proxy_tensor")
    return hasattr(proxy_tensor, "make_fx") and proxy_tensor.get_proxy_mode() is not None


def forbid_resizing(storage: Any) -> None:
    """Make a host storage unresizable, unseen by any mode, transform or trace that is in force.

    Only `Tensor.numpy()` asks torch for that.
    """
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction(), torch._C._DisableFuncTorch():
        trace = torch._C._get_tracing_state()
        if trace is not None:  # Inside a custom operator, torch refuses any change to this.
            torch._C._set_tracing_state(None)
        try:
            torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).numpy()
        finally:
            if trace is not None:
                torch._C._set_tracing_state(trace)


@cache
def keeps_unresizable_storage() -> bool:
    """Say whether this torch really refuses to resize a storage after `forbid_resizing`."""
    storage = torch.UntypedStorage(1, device="cpu")
    forbid_resizing(storage)
    try:
        storage.resize_(0)
    except RuntimeError:
        return True
    return False


def keep_compiler_out() -> None:
    """Tell torch.compile not to trace our Python code, apart from the two packages that are written for it.

    It would replace the NumPy code in our functions with its own, which rounds differently.
    """
    from pkgutil import iter_modules

    try:
        from torch._dynamo.trace_rules import add
    except ImportError:
        warnings.warn(
            f"torch {torch.__version__} cannot be told to leave interop uncompiled; inside a compiled function, call "
            "interop from a function that is marked with torch.compiler.disable",
            RuntimeWarning,
            stacklevel=2,
        )
        return
    add("interop_cuda")
    for module in iter_modules(sys.modules["interop"].__path__, "interop."):
        if module.name not in ("interop._bridge", "interop._traceable"):
            add(module.name)
