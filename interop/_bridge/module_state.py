"""Puts torch modules back as they were after a run that the caller did not ask for, such as the call on zeros.

A module's buffers are restored, and its plain attributes with them, since one may say what a buffer holds. Parameters
are large, so they are guarded only in the first such run of a trace.
"""

import functools
import itertools
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from types import FunctionType, MethodType, ModuleType
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import torch
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

from .._traceable.torch_internals import buffers_of, is_compiler_loaded

_T = TypeVar("_T")

_MAX_STEPS = 3  # from a function to a module that it uses, as in `self.models["encoder"]`
_MAX_REFERENCES = 256  # Only this many are followed from one object, which may be a whole data set.
_ABSENT = object()

_compiled_hook_count = 0  # how often torch.compile has traced one of our hooks


class _Snapshot:
    """The attributes and buffers of one module, and perhaps its parameters, without those of its children."""

    def __init__(self, module: Any, *, with_parameters: bool) -> None:
        self.module = module
        self.is_lazy = isinstance(module, LazyModuleMixin) and module.has_uninitialized_params()
        self.tables = () if self.is_lazy else (vars(module), buffers_of(module))
        self.before = self.read()
        self.on_leaving: list[dict[str, Any]] | None = None
        buffers = self.before[1].values() if self.tables else ()
        parameters = module.parameters(recurse=False) if with_parameters and self.tables else ()
        self.gradients = [(x, x.grad) for x in parameters if x.is_leaf]
        tensors = itertools.chain(buffers, *self.gradients)
        self.values = [(x, x.detach().clone()) for x in tensors if x is not None and _has_plain_memory(x)]

    def read(self) -> list[dict[str, Any]]:
        """Return a copy of each table."""
        return [dict(table.items()) for table in self.tables]

    def restore(self) -> None:
        """Undo what has changed. A lazy module stays initialised, but forgets the statistics of its run."""
        if (
            self.is_lazy
            and hasattr(self.module, "reset_running_stats")
            and not isinstance(self.module, LazyModuleMixin)
        ):
            self.module.reset_running_stats()
        now = self.read()
        for table, before, last, present in zip(self.tables, self.before, self.on_leaving or now, now, strict=True):
            for name in before.keys() | present.keys():
                old, new = before.get(name, _ABSENT), present.get(name, _ABSENT)
                # What has changed again since the module returned was lent by `functional_call`, which has undone that.
                if new is old or new is not last.get(name, _ABSENT):
                    continue
                if old is _ABSENT:
                    del table[name]
                else:
                    table[name] = old
        for buffer, saved in self.values:
            if (buffer.shape, buffer.dtype, buffer.device) != (saved.shape, saved.dtype, saved.device):
                buffer.data = saved
            elif not torch.equal(buffer, saved):
                buffer.data.copy_(saved)  # `data` hides this from autograd, which may have saved the buffer.
        for parameter, gradient in self.gradients:
            parameter.grad = gradient


def _has_plain_memory(x: Any) -> bool:
    return x.layout is torch.strided and not (x.is_meta or x.is_nested)


def _count_compiled_hook() -> None:
    global _compiled_hook_count
    _compiled_hook_count += 1


class ModuleGuard:
    """Knows the modules that one function uses, and runs it without a lasting change to them."""

    def __init__(self) -> None:
        self.known: WeakValueDictionary[int, Any] = WeakValueDictionary()  # by their ids
        self.may_watch = True  # until the function turns out to use torch.compile, which compiles again for new hooks

    def run(self, work: Callable[[], _T], look_from: list[Any] | None) -> _T:
        """Return `work()`, and restore the modules. With `look_from`, the function and its arguments, look for more.

        Looking takes hooks that slow every module in the process, so it is meant for the first run of each trace.
        """
        if look_from is None and not self.known:
            return work()
        snapshots: dict[int, _Snapshot] = {}
        for module in _modules_near(look_from or ()):
            self.known[id(module)] = module
        for module in list(self.known.values()):
            _add_snapshots(module, snapshots, with_parameters=look_from is not None)
        count_before = _compiled_hook_count
        try:
            if look_from is None or not self.may_watch:
                return work()
            with self.watching(snapshots):
                return work()
        finally:
            self.may_watch &= _compiled_hook_count == count_before
            for snapshot in reversed(snapshots.values()):  # Where two share a buffer, the earlier values must win.
                snapshot.restore()

    def watching(self, snapshots: dict[int, _Snapshot]) -> ExitStack:
        """Return a context in which each new module that this thread calls becomes known, and gets snapshots."""
        thread = threading.get_ident()
        added: dict[int, list[_Snapshot]] = {}  # by the id of the module that was called

        def on_entering(module: Any, _: Any) -> None:
            if torch.compiler.is_dynamo_compiling():
                _count_compiled_hook()
            elif threading.get_ident() == thread and id(module) not in snapshots:
                self.known[id(module)] = module
                added[id(module)] = _add_snapshots(module, snapshots, with_parameters=True)

        def on_leaving(module: Any, *_: Any) -> None:
            if not torch.compiler.is_dynamo_compiling() and threading.get_ident() == thread:
                for snapshot in added.get(id(module), ()):
                    snapshot.on_leaving = snapshot.read()

        if is_compiler_loaded():  # This has it run during the trace, and leave nothing in the graph.
            torch.compiler.assume_constant_result(_count_compiled_hook)
        stack = ExitStack()
        stack.enter_context(register_module_forward_pre_hook(on_entering))
        stack.enter_context(register_module_forward_hook(on_leaving, always_call=True))
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", r"Using `torch\.compile\(module\)` when there are global hooks")
        return stack


def _add_snapshots(root: Any, snapshots: dict[int, _Snapshot], *, with_parameters: bool) -> list[_Snapshot]:
    """Add a snapshot for a module and for each one inside it that has none yet, and return those."""
    if id(root) in snapshots:
        return []
    modules = [module for module in root.modules() if id(module) not in snapshots]
    new = {id(module): _Snapshot(module, with_parameters=with_parameters) for module in modules}
    snapshots.update(new)
    return list(new.values())


def _modules_near(objects: Iterable[Any]) -> Iterator[Any]:
    """Yield the modules within a few references of `objects`. No hook sees a call such as `model.encode(x)`."""
    seen: set[int] = set()
    for _ in range(_MAX_STEPS + 1):
        found = {id(x): x for x in objects if id(x) not in seen}
        seen.update(found)
        yield from [x for x in found.values() if issubclass(type(x), torch.nn.Module)]
        objects = (y for x in found.values() for y in itertools.islice(_references_of(x), _MAX_REFERENCES))


def _references_of(x: Any) -> Iterator[Any]:
    """Yield what a function uses by name, or what a container or a plain object holds. No code of `x` runs."""
    cls = type(x)
    if cls is FunctionType:
        for cell in x.__closure__ or ():
            with suppress(ValueError):  # Its variable has no value yet.
                yield cell.cell_contents
        yield from x.__defaults__ or ()
        yield from [x.__globals__[name] for name in x.__code__.co_names if name in x.__globals__]
    elif cls is MethodType:
        yield from (x.__self__, x.__func__)
    elif cls is functools.partial:
        yield from (x.func, *x.args, *x.keywords.values())
    elif cls in (list, tuple):
        yield from x
    elif cls is dict:
        yield from list(itertools.islice(x.values(), _MAX_REFERENCES))
    elif not issubclass(cls, (torch.nn.Module, ModuleType, type)):
        with suppress(AttributeError, TypeError):
            yield from list(object.__getattribute__(x, "__dict__").values())
