"""Decorators that tell a type checker that a result belongs to the framework of the first array argument.

`keeps_kind` is for a function whose first argument is an array, and `keeps_members_kind` for one whose first argument
is a sequence of arrays. At run time they do nothing.

torch's and JAX's arrays are recognised by an attribute, because the class of a framework that is not installed would
match everything.
"""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Concatenate, Literal, ParamSpec, Protocol, TypeAlias, TypeVar, overload

if TYPE_CHECKING:
    import numpy
    from cupy import ndarray as CuPyArray  # type: ignore[import, unused-ignore]
    from jax import Array as JaxArray  # type: ignore[import, unused-ignore]
    from torch import Tensor as TorchTensor  # type: ignore[import, unused-ignore]

    from .tensor import Tensor

    __all__ = ["CuPyArray", "JaxArray", "NumPyArray", "TorchTensor"]

    NumPyArray: TypeAlias = numpy.ndarray[Any, Any]
    _FromNumPy: TypeAlias = NumPyArray | numpy.generic
    _P = ParamSpec("_P")
    _OurTensor = TypeVar("_OurTensor", bound=Tensor)

    class _Shaped(Protocol):
        """Any array that can be given as `out`."""

        @property
        def shape(self) -> object: ...

    _Out = TypeVar("_Out", bound=_Shaped)

    class _FromTorch(Protocol):
        """A torch tensor."""

        def untyped_storage(self) -> object: ...

    class _FromJax(Protocol):
        """A JAX array."""

        @property
        def addressable_shards(self) -> object: ...

    class _OfArray(Protocol[_P]):
        """A function that returns its `out`, the kind that `to` names, or the kind that its first argument is."""

        @overload
        def __call__(self, *arguments: Any, out: _Out, **options: Any) -> _Out: ...
        @overload
        def __call__(self, *arguments: Any, to: Literal["numpy"], **options: Any) -> NumPyArray: ...
        @overload
        def __call__(self, *arguments: Any, to: Literal["torch"], **options: Any) -> TorchTensor: ...
        @overload
        def __call__(self, *arguments: Any, to: Literal["jax"], **options: Any) -> JaxArray: ...
        @overload
        def __call__(self, *arguments: Any, to: Literal["tensor"], **options: Any) -> Tensor: ...
        @overload
        def __call__(self, *arguments: Any, to: str, **options: Any) -> Any: ...
        @overload
        def __call__(self, *arguments: Any, device: object, **options: Any) -> Any: ...
        @overload
        def __call__(self, x: _FromNumPy, /, *arguments: _P.args, **options: _P.kwargs) -> NumPyArray: ...
        @overload
        def __call__(self, x: _FromTorch, /, *arguments: _P.args, **options: _P.kwargs) -> TorchTensor: ...
        @overload
        def __call__(self, x: _FromJax, /, *arguments: _P.args, **options: _P.kwargs) -> JaxArray: ...
        @overload
        def __call__(self, x: _OurTensor, /, *arguments: _P.args, **options: _P.kwargs) -> _OurTensor: ...
        @overload
        def __call__(self, x: object, /, *arguments: _P.args, **options: _P.kwargs) -> Any: ...
        @overload
        def __call__(self, **named: Any) -> Any: ...

    class _OfArrays(Protocol[_P]):
        """A function that returns its `out`, the kind that `to` names, or the kind that its first argument holds."""

        @overload
        def __call__(self, *arguments: Any, out: _Out, **options: Any) -> _Out: ...
        @overload
        def __call__(self, *arguments: Any, to: Literal["numpy"], **options: Any) -> NumPyArray: ...
        @overload
        def __call__(self, *arguments: Any, to: Literal["torch"], **options: Any) -> TorchTensor: ...
        @overload
        def __call__(self, *arguments: Any, to: Literal["jax"], **options: Any) -> JaxArray: ...
        @overload
        def __call__(self, *arguments: Any, to: Literal["tensor"], **options: Any) -> Tensor: ...
        @overload
        def __call__(self, *arguments: Any, to: str, **options: Any) -> Any: ...
        @overload
        def __call__(self, *arguments: Any, device: object, **options: Any) -> Any: ...
        @overload
        def __call__(self, x: Iterable[_FromNumPy], /, *arguments: _P.args, **options: _P.kwargs) -> NumPyArray: ...
        @overload
        def __call__(self, x: Iterable[_FromTorch], /, *arguments: _P.args, **options: _P.kwargs) -> TorchTensor: ...
        @overload
        def __call__(self, x: Iterable[_FromJax], /, *arguments: _P.args, **options: _P.kwargs) -> JaxArray: ...
        @overload
        def __call__(self, x: Iterable[_OurTensor], /, *arguments: _P.args, **options: _P.kwargs) -> _OurTensor: ...
        @overload
        def __call__(self, x: Iterable[Any], /, *arguments: _P.args, **options: _P.kwargs) -> Any: ...
        @overload
        def __call__(self, **named: Any) -> Any: ...

    def keeps_kind(function: Callable[Concatenate[Any, _P], Any]) -> _OfArray[_P]: ...
    def keeps_members_kind(function: Callable[Concatenate[Any, _P], Any]) -> _OfArrays[_P]: ...

else:

    def keeps_kind(function):
        return function

    keeps_members_kind = keeps_kind
