"""Takes apart, and rebuilds, the containers of a nest that are not plain dicts, lists or tuples.

A container has *items*, which are what its user reads, and *state*, which is where it keeps them: its attributes, and
the storage of a built-in base class. The arrays in both are converted. A new container is then built with the new
state, and its items are read back as a check. One that does not give the new arrays is never returned.

A *plain record* needs no such trial. Its class is known to keep each field where it is read from, and the instance has
no other state, so the walker rebuilds it by itself.
"""

import copy
import dataclasses
import enum
import itertools
import sys
from collections import Counter, OrderedDict, UserDict, UserList, defaultdict, deque, namedtuple
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from types import BuiltinMethodType, MemberDescriptorType, MethodType, SimpleNamespace
from typing import Any, TypeAlias

from .._exchange.reading import has_own_reader, reader_of
from .fields import TupleField

Child: TypeAlias = tuple[str, Any]  # how Python reaches it from its container, such as "['ids']", and its value
Strategy: TypeAlias = Callable[[list[Any], list[Any]], Any]  # builds a container from the new items and the new state

# The built-in classes whose storage can be written directly, each before its own bases.
_BASES: tuple[Any, ...] = (OrderedDict, dict, list, deque, tuple, SimpleNamespace, object)
_ARRAY_PROTOCOLS = ("__dlpack__", "__array__", "__array_interface__", "__cuda_array_interface__")
_FILE_LIBRARIES = ("h5py", "interop", "zarr")  # Their mappings stand for files.
_TORCH_TREES = "torch.utils._pytree"  # users register their classes with this module, which has no public name
_TUPLE_FIELD = type(vars(namedtuple("Sample", "field"))["field"])


class Container:
    """One container, taken apart. Each subclass knows how to read one kind of container, and how to rebuild it."""

    def __init__(self, original: Any) -> None:
        self.original = original
        self.items = self.read_items(original)
        self.state: list[Child] = []

    @property
    def is_always_rebuilt(self) -> bool:
        """Whether it is rebuilt even if it holds no array. Most, such as a configuration, are better left alone."""
        return isinstance(self.original, dict | list)

    def read_items(self, container: Any) -> list[Child]:
        """Return the items of `container`, which is the original or a rebuilt one."""
        raise NotImplementedError

    def item_keys(self) -> list[Hashable]:
        """Return the key, attribute name or index of each item, by which `fields` names it."""
        raise NotImplementedError

    def key(self) -> Hashable:
        """Return what tells it apart from others of its type with the same children, or None if that is not known."""
        return None

    def strategies(self) -> Iterator[Strategy]:
        """Yield the ways to rebuild the container, the most faithful first."""
        raise NotImplementedError

    def rebuild(self, values: list[Any], converted: set[int], has_changed: bool, name: str) -> Any:
        """Return a new container that holds `values`, which replace the items and then the state.

        `converted` has the ids of the nest's new arrays, and `has_changed` says whether any of them is in here. If none
        is, only the first strategy is tried, and the original is returned should that fail.
        """
        items, state = values[: len(self.items)], values[len(self.items) :]
        wanted = [(path, value) for (path, _), value in zip(self.items, items, strict=True)]
        failure = None
        for strategy in self.strategies():
            try:
                rebuilt = strategy(items, state)
                if type(rebuilt) is type(self.original) and _has_items(self.read_items(rebuilt), wanted, converted):
                    self.check_usable(rebuilt)
                    return rebuilt
            except Exception as error:  # The class's own code may raise anything.
                failure = failure or error
            if not has_changed:
                return self.original
        raise TypeError(
            f"{name} is a {type(self.original).__name__}, which cannot be rebuilt around new arrays; "
            "pass its contents in a dict or a list, or register the class as a pytree with JAX or torch"
        ) from failure

    def check_usable(self, rebuilt: Any) -> None:
        """Raise if the rebuilt container has the right items, but some other way of reading it fails."""

    def set_state(self, rebuilt: Any, index: int, value: Any) -> bool:
        """Replace one value of a rebuilt container's state. Return False unless that value is an attribute."""
        path = self.state[index][0]
        if not path.startswith("."):
            return False
        self.set_attribute(rebuilt, path[1:], value)
        return True

    def set_attribute(self, rebuilt: Any, name: str, value: Any) -> None:
        """Store an attribute where the original keeps it, in `__dict__` or `__slots__`, past any `__setattr__`."""
        if name in (_dict_of(self.original) or ()):
            object.__getattribute__(rebuilt, "__dict__")[name] = value
        else:
            object.__setattr__(rebuilt, name, value)

    def replacements(self, items: list[Any]) -> dict[int, Any]:
        """Map the id of each item to what replaces it."""
        return {id(old): new for (_, old), new in zip(self.items, items, strict=True)}

    def by_deep_copy(self, items: list[Any], state: list[Any]) -> Any:
        """Reach items that are kept inside some other object, by telling `deepcopy` that it has copied them."""
        return copy.deepcopy(self.original, self.replacements(items))


class Copied(Container):
    """A mapping, a sequence or a record, which is rebuilt as a shallow copy with new state.

    A *record* is a class with named fields: a named tuple, a dataclass, an attrs class or a SimpleNamespace. The state
    is the `stored_count` values in the storage of the built-in `base`, and then the attributes.
    """

    def __init__(self, original: Any) -> None:
        super().__init__(original)
        self.base = base = next(base for base in _BASES if isinstance(original, base))
        self.keys = list(base.keys(original)) if issubclass(base, dict) else []
        if issubclass(base, dict):
            self.state = [(f"[{key!r}]", base.__getitem__(original, key)) for key in self.keys]
        elif base in (list, deque, tuple):
            self.state = [(f"[{index}]", value) for index, value in enumerate(base.__iter__(original))]
        self.stored_count = len(self.state)
        self.attributes = _attributes_of(original)
        self.state += [(f".{name}", value) for name, value in self.attributes.items()]

    def read_items(self, container: Any) -> list[Child]:
        if isinstance(container, Mapping):
            return [(f"[{key!r}]", container[key]) for key in container.keys()]  # noqa: SIM118 (some iterate rows)
        names = _field_names(container)
        if names is None:
            return [(f"[{index}]", value) for index, value in enumerate(container)]
        return [(f".{name}", getattr(container, name)) for name in names if hasattr(container, name)]

    def item_keys(self) -> list[Hashable]:
        if isinstance(self.original, Mapping):
            return list(self.original.keys())
        if _field_names(self.original) is None:
            return list(range(len(self.items)))
        names = [accessor[1:] for accessor, _ in self.items]
        return list(map(TupleField, names, itertools.count()) if self.base is tuple else names)

    def key(self) -> Hashable:
        factory = self.original.default_factory if isinstance(self.original, defaultdict) else None
        limit = self.original.maxlen if self.base is deque else None
        return tuple([accessor for accessor, _ in self.items + self.state]), tuple(self.keys), factory, limit

    def strategies(self) -> Iterator[Strategy]:
        if self.base is tuple:
            yield from (self.by_new_instance, self.by_constructor)
            return
        # Copying by default means a new instance that is then filled by `__setitem__`. That is left for last, because
        # `__setitem__` may write to attributes that the copy still shares with the original.
        if _customizes_copying(type(self.original)):
            yield from (self.by_copy, self.by_new_instance)
        else:
            yield from (self.by_new_instance, self.by_copy)
        yield self.by_deep_copy if self.state else self.by_constructor

    def by_copy(self, items: list[Any], state: list[Any]) -> Any:
        """Rebuild with `copy.copy`, which respects the class's own way of copying itself."""
        rebuilt = copy.copy(self.original)
        if rebuilt is self.original:  # The class is immutable, and its only instance must not be written to.
            return self.by_new_instance(items, state)
        return self.fill_in(rebuilt, state)

    def by_new_instance(self, items: list[Any], state: list[Any]) -> Any:
        """Rebuild from a bare instance of the class.

        Its own `__new__` and `__init__` are skipped, as their arguments are unknown and they may check or derive
        fields.
        """
        contents = [state[: self.stored_count]] if self.base is tuple else []
        rebuilt = self.base.__new__(type(self.original), *contents)
        if isinstance(rebuilt, defaultdict):
            object.__setattr__(rebuilt, "default_factory", self.original.default_factory)
        return self.fill_in(rebuilt, state)

    def by_constructor(self, items: list[Any], state: list[Any]) -> Any:
        """Rebuild by calling the class, for compiled ones such as MappingProxyType and torch's named tuples."""
        contents = dict(zip(self.original, items, strict=True)) if isinstance(self.original, Mapping) else items
        return self.fill_in(type(self.original)(contents), state)

    def fill_in(self, rebuilt: Any, state: list[Any]) -> Any:
        """Write the new state into `rebuilt`, past any checks or conversions of its class, and return it."""
        stored, attributes = state[: self.stored_count], state[self.stored_count :]
        if issubclass(self.base, dict):
            self.base.clear(rebuilt)
            for key, value in zip(self.keys, stored, strict=True):
                self.base.__setitem__(rebuilt, key, value)
        elif self.base is list:
            list.__init__(rebuilt, stored)
        elif self.base is deque:
            deque.__init__(rebuilt, stored, self.original.maxlen)

        own_dict = _dict_of(self.original)
        if own_dict is self.original:  # The class sets `self.__dict__ = self`, so its items are attributes too.
            object.__setattr__(rebuilt, "__dict__", rebuilt)
        elif own_dict is not None and _dict_of(rebuilt) is own_dict:
            object.__setattr__(rebuilt, "__dict__", own_dict.copy())

        # A bridge rebuilds long after reading, when the original, and so its copy, may have other attributes.
        present, current = _attributes_of(rebuilt), _attributes_of(self.original)
        for name in (present.keys() & current.keys()) - self.attributes.keys():
            object.__delattr__(rebuilt, name)
        # An attribute that is a method of the container, or of a part of its state, must be bound to the new one.
        owners = {id(old): new for (_, old), new in zip(self.state, state, strict=True)} | {id(self.original): rebuilt}
        for (name, old), new in zip(self.attributes.items(), attributes, strict=True):
            if isinstance(old, MethodType | BuiltinMethodType) and id(old.__self__) in owners:
                new = _bound_to(owners[id(old.__self__)], old)
            if new is not old or name not in present or current.get(name) is not old:
                self.set_attribute(rebuilt, name, new)
        return rebuilt


class Registered(Container):
    """A container in a pytree registry, whose registered functions say how it is taken apart and put together."""

    entries: Sequence[Any] = ()  # the registry's object for the key of each item, if it has any

    def __init__(self, original: Any) -> None:
        super().__init__(original)
        # A mapping's private attributes describe its storage, which the registered functions build anew.
        self.attributes = {
            name: value
            for name, value in (_dict_of(original) or {}).items()
            if not (isinstance(original, Mapping) and name.startswith("_"))
        }
        self.state = [(f".{name}", value) for name, value in self.attributes.items()]

    def item_keys(self) -> list[Hashable]:
        return [_key_in(entry) for entry in self.entries] or list(range(len(self.items)))

    def unflatten(self, items: list[Any]) -> Any:
        """Return a new container with these items, from the registered function."""
        raise NotImplementedError

    def strategies(self) -> Iterator[Strategy]:
        yield from (self.by_registry, self.by_deep_copy)

    def by_registry(self, items: list[Any], state: list[Any]) -> Any:
        """Unflatten, and restore the attributes that the registered functions know nothing of."""
        rebuilt = self.unflatten(items)
        present = _dict_of(rebuilt)
        if present is not None:
            item_ids = {id(item) for _, item in self.items}
            for (name, old), new in zip(self.attributes.items(), state, strict=True):
                if name in present and (present[name] is new or id(old) in item_ids):
                    continue  # Unflattening has restored it.
                if name not in present or new is not old or not self.is_derived(name):
                    present[name] = new
        if isinstance(rebuilt, Mapping) and getattr(self.original, "is_locked", False) is True:
            rebuilt.lock_()  # type: ignore[attr-defined]  # tensordict's, which its registered functions forget
        return rebuilt

    def is_derived(self, name: str) -> bool:
        """Say whether unflattening works an attribute out from the items, as it might their dtype."""
        again = getattr(self.unflatten([item for _, item in self.items]), name, None)
        return type(again) is type(self.attributes[name]) and (again == self.attributes[name]) is True

    def check_usable(self, rebuilt: Any) -> None:
        if isinstance(rebuilt, Mapping):
            dict(rebuilt.items())


class JaxPytree(Registered):
    """A container that is registered with `jax.tree_util`."""

    def read_items(self, container: Any) -> list[Child]:
        trees = sys.modules["jax.tree_util"]
        children, structure = trees.tree_flatten_with_path(container, is_leaf=_all_but_the_first())
        if container is self.original:
            self.structure, self.entries = structure, [path[0] for path, _ in children]
        return [(trees.keystr(path), child) for path, child in children]

    def unflatten(self, items: list[Any]) -> Any:
        return self.structure.unflatten(items)

    def key(self) -> Hashable:
        return self.structure, tuple(self.attributes)


class TorchPytree(Registered):
    """A container that is registered with `torch.utils._pytree`."""

    def read_items(self, container: Any) -> list[Child]:
        trees = sys.modules[_TORCH_TREES]
        children, structure = trees.tree_flatten(container, is_leaf=_all_but_the_first())
        if container is self.original:
            self.structure = structure
        accessors = [f"[{index}]" for index in range(len(children))]
        if not any(child is container for child in children):
            with suppress(ValueError):  # A class may be registered without names for its children.
                named, _ = trees.tree_flatten_with_path(container, is_leaf=lambda x: x is not container)
                accessors = [trees.keystr(path) for path, _ in named]
                if container is self.original:
                    self.entries = [path[0] for path, _ in named]
        return list(zip(accessors, children, strict=True))

    def unflatten(self, items: list[Any]) -> Any:
        return self.structure.unflatten(items)


class FileMapping(Container):
    """A mapping that stands for a file, such as an NpzFile or an HDF5 group. It becomes a dict."""

    is_always_rebuilt = True

    def read_items(self, container: Any) -> list[Child]:
        self.keys = list(container)
        return [(f"[{key!r}]", container[key]) for key in self.keys]

    def item_keys(self) -> list[Hashable]:
        return self.keys

    def rebuild(self, values: list[Any], converted: set[int], has_changed: bool, name: str) -> Any:
        return dict(zip(self.keys, values, strict=True))


class ArrowTable(FileMapping):
    """An Arrow table or record batch. It becomes a dict of its columns."""

    def read_items(self, container: Any) -> list[Child]:
        self.keys = container.schema.names
        if repeated := [name for name, count in Counter(self.keys).items() if count > 1]:
            raise ValueError(f"an Arrow table has several columns called {repeated[0]!r}; call rename_columns first")
        return [(f"[{name!r}]", column) for name, column in zip(self.keys, container.columns, strict=True)]


def container_kind(x: Any) -> type[Container] | None:
    """Return the class that takes `x` apart, or None if `x` is a leaf. Nothing is cached, as registries grow."""
    cls = type(x)
    if has_own_reader(x):
        return ArrowTable if reader_of(x).library == "arrow" and hasattr(cls, "schema") else None
    if isinstance(x, enum.Enum) or hasattr(cls, "todense"):  # JAX's sparse arrays are pytrees
        return None
    # A registry would sort a dict's keys and drop its attributes, and would run a record's `__post_init__` again.
    is_record = issubclass(cls, UserList) or _field_names(x) is not None
    is_array = any(hasattr(cls, protocol) for protocol in _ARRAY_PROTOCOLS)
    if issubclass(cls, dict | list | tuple | deque | UserDict) or (is_record and not is_array):
        return Copied
    if "jax.tree_util" in sys.modules and not sys.modules["jax.tree_util"].all_leaves([x]):
        return JaxPytree
    if _TORCH_TREES in sys.modules and _is_torch_pytree(x):
        return TorchPytree
    if issubclass(cls, Mapping):
        is_file = callable(getattr(cls, "close", None)) or cls.__module__.partition(".")[0] in _FILE_LIBRARIES
        return FileMapping if is_file else Copied
    return None


def plain_fields(x: Any) -> list[str] | None:
    """Return the names of the fields of `x`, if an instance of its class that holds nothing else is a plain record.

    The answer is the same for every instance of the class.
    """
    cls = type(x)
    names = None if isinstance(x, Mapping | SimpleNamespace | UserList) else _field_names(x)
    if names is None or container_kind(x) is not Copied:
        return None
    members = {name: member for base in reversed(cls.__mro__) for name, member in vars(base).items()}
    base = tuple if isinstance(x, tuple) else object
    if members["__getattribute__"] is not vars(base)["__getattribute__"] or "__del__" in members:
        return None
    try:
        base.__new__(cls)
    except TypeError:  # A compiled base class has state of its own.
        return None
    if base is tuple:
        getters = [members.get(name) for name in names]
        positions = [getter.__reduce__()[1][0] if type(getter) is _TUPLE_FIELD else None for getter in getters]
        return list(names) if positions == list(range(len(names))) else None
    slots = {name for name, member in members.items() if type(member) is MemberDescriptorType}
    if _dict_of(x) is None:
        is_plain = slots == set(names)
    else:
        is_plain = not slots and not any(hasattr(type(members.get(name)), "__set__") for name in names)
    return list(map(sys.intern, names)) if is_plain and not _customizes_copying(cls) else None


def _all_but_the_first() -> Callable[[Any], bool]:
    """Return an `is_leaf` that flattens one level: a registry asks first about the container, and then its children."""
    visits = itertools.count()
    return lambda _: next(visits) > 0


def _key_in(entry: Any) -> Any:
    """Return the key, name or index in an entry of a registry's path. JAX and torch use the same attributes."""
    return next((getattr(entry, name) for name in ("key", "name", "idx") if hasattr(entry, name)), entry)


def _is_torch_pytree(x: Any) -> bool:
    """Say whether the class of `x` is in torch's registry."""
    _, structure = sys.modules[_TORCH_TREES].tree_flatten(x, is_leaf=_all_but_the_first())
    return not structure.is_leaf()


def _field_names(x: Any) -> list[str] | None:
    """Return the names of a record's fields, or None if `x` is not a record."""
    cls = type(x)
    if issubclass(cls, tuple):
        return getattr(cls, "_fields", None)
    if dataclasses.is_dataclass(cls):
        return [field.name for field in dataclasses.fields(cls)]
    if hasattr(cls, "__attrs_attrs__"):
        return [field.name for field in cls.__attrs_attrs__]
    return list(vars(x)) if issubclass(cls, SimpleNamespace) else None


def _customizes_copying(cls: Any) -> bool:
    """Say whether a class overrides any method that `copy.copy` calls."""
    methods = ("__copy__", "__reduce__", "__reduce_ex__", "__getstate__")
    return any(getattr(cls, method, None) is not getattr(object, method, None) for method in methods)


def _dict_of(x: Any) -> dict[str, Any] | None:
    """Return `x.__dict__`, without asking a `__getattr__` that looks for names among the items."""
    try:
        return object.__getattribute__(x, "__dict__")  # type: ignore[no-any-return]
    except AttributeError:
        return None


def _attributes_of(x: Any) -> dict[str, Any]:
    """Return the attributes in the `__dict__` and the slots of `x`."""
    state = object.__getstate__(x)
    in_slots = state[1] if isinstance(state, tuple) else {}
    own_dict = _dict_of(x)
    if own_dict is None or own_dict is x:  # A mapping that is its own `__dict__` has only items there.
        return dict(in_slots)
    return {**own_dict, **in_slots}


def _bound_to(owner: Any, method: Any) -> Any:
    """Return the same method as the bound `method`, but bound to `owner`."""
    return MethodType(method.__func__, owner) if isinstance(method, MethodType) else getattr(owner, method.__name__)


def _has_items(found: list[Child], wanted: list[Child], converted: set[int], *, in_wrapper: bool = False) -> bool:
    """Say whether the items `found` in a rebuilt container are those `wanted`. `converted` has the new arrays' ids.

    A mapping may give an inner container in a new wrapper on each reading. Such a wrapper is looked into, but one
    inside it is not: that was checked when it was rebuilt, and checking it again would take quadratic time.
    """
    if len(found) != len(wanted):
        return False
    for (_, value), (_, wanted_value) in zip(found, wanted, strict=True):
        if value is wanted_value:
            continue
        if id(wanted_value) in converted:
            return False
        wanted_kind = container_kind(wanted_value)
        is_wrapper = type(wanted_value) not in (dict, list, tuple)
        if wanted_kind is None or (in_wrapper and is_wrapper):
            continue
        kind = container_kind(value)
        if kind is None:
            return False
        inner_found, inner_wanted = kind(value).items, wanted_kind(wanted_value).items
        if not _has_items(inner_found, inner_wanted, converted, in_wrapper=in_wrapper or is_wrapper):
            return False
    return True
