"""`bridge` itself, which looks at each call's arguments to see which framework is calling."""

import functools
import itertools
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

from .._nests.nests import Structure
from .._nests.to import Converter
from .._traceable.compiling import call_untraced, is_torch_compiling
from .._traceable.to import holds_only_tensors
from .calls import CALLEES, Callee, Forward, convert_all
from .nests import Arrays, framework_of, name_arguments, with_scalars
from .numpy_callee import NumPyCallee

_FRAMEWORKS = ("jax", "torch", "numpy")
_ids = itertools.count()


def bridge(
    fn: Callable[..., Any],
    framework: str,
    *,
    result: Callable[..., Any] | None = None,
    vjp: Callable[..., Any] | None = None,
) -> Callable[..., Any]:
    """Make a JAX, torch or NumPy function callable on another of those frameworks' arrays, with gradients.

    Gradients flow through torch's autograd and `jax.grad`, to the second order. The new function also works inside
    `jax.jit`, `jax.vmap`, `jax.lax.scan` and `torch.compile`, for which the bridge must be made outside compiled code.
    Neither side can change the other's arrays.

    Args:
        fn: A function that returns arrays and None, alone or in containers. Inside a trace, and for a second
            derivative, it runs again for its gradient, and a different result is then a RuntimeError.
        framework: That of `fn`: "jax", "torch" or "numpy".
        result: A function that gives the shapes of the results inside a trace. It gets the arguments with a
            `TensorSpec` for each array, and returns a `TensorSpec` for each result, in the same containers as `fn`.
            A NumPy function needs it. Without it, a JAX function is traced and a torch one is called on zeros.
        vjp: The gradient of a NumPy function, as `vjp(arguments, cotangents, **keywords)`. It gets the tuple of
            positional arguments, and the cotangents in the containers of the results. It returns a tuple with a
            gradient, a nest of them or None for each positional argument. Complex ones follow JAX's convention.

    Returns:
        A function with the arguments of `fn`, which may be any nests that `interop.to` takes. Their arrays reach `fn`
        as the `framework`'s, and all else, NumPy's scalars included, passes unchanged. The results are of the kind of
        the first torch or JAX array among the arguments, and otherwise NumPy's.

    Raises:
        ValueError: `framework` is not one of the three, or `vjp` is given for a JAX or torch function.

    Example:
        >>> import jax, torch
        >>> total = interop.bridge(jax.jit(lambda x: jax.numpy.sum(x**2)), "jax")
        >>> x = torch.tensor([1.0, 2.0], requires_grad=True)
        >>> total(x).backward()
        >>> x.grad
        tensor([2., 4.])
        >>> jax.jit(jax.grad(interop.bridge(torch.dot, "torch")))(np.float32([1, 2]), np.float32([3, 4]))
        Array([3., 4.], dtype=float32)
    """
    callee = _make_callee(fn, framework, result, vjp)
    callee_id = str(next(_ids))
    CALLEES[callee_id] = callee
    call_eagerly = functools.partial(_call, callee, framework)

    def call_after_break(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        return call_eagerly(*with_scalars(arguments, keywords))

    def bridged(*arguments: Any, **keywords: Any) -> Any:
        if is_torch_compiling():
            if framework == "torch" and holds_only_tensors(arguments, keywords):
                return fn(*arguments, **keywords)
            if framework != "torch":
                from . import in_torch_compile

                is_traced, results = in_torch_compile.try_call(callee_id, arguments, keywords)
                if is_traced:
                    return results
                return call_untraced(call_after_break, arguments, keywords)
        return call_untraced(call_eagerly, arguments, keywords)

    # torch.compile allows each code object only a few compilations, so bridges must not share one.
    bridged.__code__ = bridged.__code__.replace()
    return functools.update_wrapper(bridged, fn, updated=())


def _make_callee(fn: Any, framework: Any, result: Any, vjp: Any) -> Callee:
    """Check the arguments of `bridge`, and return the Callee for them. This imports the framework that is named."""
    if not callable(fn):
        raise TypeError(f"fn must be a function, got {type(fn).__name__}")
    if not isinstance(framework, str) or framework not in _FRAMEWORKS:
        raise ValueError(f"framework must be 'jax', 'torch' or 'numpy', whichever fn is written in, got {framework!r}")
    for name, option in (("result", result), ("vjp", vjp)):
        if option is not None and not callable(option):
            raise TypeError(f"{name} must be a function or None, got {type(option).__name__}")
    if framework == "numpy":
        return NumPyCallee(fn, result, vjp)
    if vjp is not None:
        raise ValueError(f"vjp is only for a NumPy function; leave it out, since {framework} finds the gradients")
    if framework == "jax":
        from .jax_callee import JaxCallee

        return JaxCallee(fn, result)
    from .torch_callee import TorchCallee

    return TorchCallee(fn, result)


@functools.cache  # an import statement would be a large part of a small call
def _module_for(caller: str) -> ModuleType:
    """Return `in_torch`, `in_torch_compile` or `in_jax`."""
    return import_module(f"interop._bridge.in_{caller}")


@functools.cache
def _copier(framework: str) -> Any:
    """Return what copies any array to `framework`, and is called as a Converter is."""
    if framework == "jax":
        from .jax_arrays import copy_to_jax

        return copy_to_jax
    return Converter(framework, copy=True)


def _call(callee: Callee, framework: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """Make one bridged call outside torch.compile."""
    nests, names = (*arguments, *keywords.values()), name_arguments(len(arguments), keywords)
    found = Arrays(nests, names, takes_scalars=False)
    arrays, frameworks = found.arrays, found.frameworks
    if frameworks.count(framework) == len(frameworks):
        return callee.fn(*arguments, **keywords)

    forward = Forward(callee, found.structure, tuple(keywords))
    caller = _first_of_torch_and_jax(frameworks)
    if caller == "jax" and "torch" in frameworks and framework != "torch":
        _check_needs_no_grad(forward, arrays)
    if caller == "numpy":
        results, outputs, _, _ = callee.call(forward, arrays)
        outputs = convert_all(_copier("numpy"), outputs, functools.partial(forward.output_names, results))
    elif caller == framework:
        results, outputs = _call_in_own_framework(forward, framework, arrays)
    elif caller == "torch" and _module_for("torch").is_making_graph():
        results, outputs = _module_for("torch_compile").call(forward, arrays)
    else:
        results, outputs = _module_for(caller).call(forward, arrays)
    return results.join(outputs)[0]


def _first_of_torch_and_jax(frameworks: list[str | None]) -> str:
    """Return the framework that is calling, given that of each array argument."""
    for framework in frameworks:
        if framework == "torch" or framework == "jax":
            return framework
    return "numpy"


def _check_needs_no_grad(forward: Forward, arrays: list[Any]) -> None:
    """Raise BufferError for a torch tensor whose gradient would be lost because the results are JAX's."""
    for index, array in enumerate(arrays):
        if framework_of(array) == "torch" and array.requires_grad and import_module("torch").is_grad_enabled():
            name = forward.input_names()[index]
            raise BufferError(
                f"{name} requires grad, but a JAX array comes before it, so the results would be JAX's, which autograd "
                f"cannot follow; put a tensor first, or pass {name}.detach()"
            )


def _call_in_own_framework(forward: Forward, framework: str, arrays: list[Any]) -> tuple[Structure, list[Any]]:
    """Call a function from its own framework, which follows it without help, on copies of the foreign arrays."""
    # A JAX function's foreign arrays join its first own one, as NumPy arrays do in JAX's operations.
    model = next(array for array in arrays if framework_of(array) == framework)

    def copy_if_foreign(x: Any, name: str) -> Any:
        return x if framework_of(x) == framework else _copier(framework)(x, name, model)

    results, outputs = forward.run(convert_all(copy_if_foreign, arrays, forward.input_names))
    return results, convert_all(copy_if_foreign, outputs, functools.partial(forward.output_names, results))
