"""Splits the nests of a call outside torch.compile, where they may hold any container and any kind of array."""

import copy
from collections.abc import Iterator
from typing import Any, NamedTuple

from .._array.dtype import as_dtype
from .._array.errors import is_no_numbers
from .._exchange.lookup import reader_of
from .._ops.containers import FileMapping, container_kind
from .._ops.packed import Packed
from .._ops.to import Converter, leaves_of, replace_leaves, to
from .._toolkit.spec import TensorSpec
from .structure import ARRAY, Splitter, Structure, join, leaves_with_paths, value_node

_IMMUTABLE_VALUES = frozenset([type(None), bool, int, float, complex, str, bytes])
_BY_TARGET_NAME = {"torch": "torch", "JAX": "jax", "NumPy": "numpy"}
_view_or_copy = Converter("tensor")


def framework_of(x: Any) -> str | None:
    """Return "torch", "jax" or "numpy" for an array of one of those, and None for anything else."""
    target = reader_of(x).target
    return None if target is None else _BY_TARGET_NAME.get(target.name)


def items_of(x: Any) -> list[tuple[str, Any]] | None:
    """Return each item of a container, after the suffix that reaches it, such as "['ids']". A leaf gives None."""
    kind = None if isinstance(x, TensorSpec) else container_kind(x)
    return None if kind is None else kind(x).items


def _leaf_items(x: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Yield the leaves that a nest shows to its user, with their paths. Its containers' other state is left out."""
    items = items_of(x)
    if items is None:
        yield path, x
    for suffix, item in items or ():
        yield from _leaf_items(item, path + suffix)


class Template:
    """A container of an uncommon kind, which the machinery of `interop.to` rebuilds around other arrays.

    Inside it, an array that occurs twice is listed once, since its items and its state may hold the same array.
    """

    def __init__(self, original: Any, arrays: list[Any], paths: list[str]) -> None:
        self.paths = paths
        # The template is a copy that later changes to the original do not reach, and that keeps no array alive.
        self.slots = [object() for _ in arrays]
        try:
            self.container = replace_leaves(original, dict(zip(map(id, arrays), self.slots, strict=True)))
        except TypeError:  # some classes hold nothing but arrays
            self.slots = arrays
            self.container = replace_leaves(original, {id(array): array for array in arrays})

    def filled(self, arrays: list[Any]) -> Any:
        """Return a new container that holds `arrays`."""
        return replace_leaves(self.container, dict(zip(map(id, self.slots), arrays, strict=True)))


class ArraySplitter(Splitter):
    """Splits nests of arrays. An array of any library but torch, JAX and NumPy is listed as a Tensor.

    Attributes:
        frameworks: For each array, what `framework_of` gives.
        objects: The other leaves, apart from None, numbers, strings and bytes.
        has_values: Whether any leaf is neither an array nor None.
        has_templates: Whether any container is of an uncommon kind.
    """

    def __init__(self) -> None:
        self.arrays = []
        self.frameworks: list[str | None] = []
        self.objects: list[Any] = []
        self.has_values = False
        self.has_templates = False

    def add_if_array(self, x: Any) -> bool:
        """Add a leaf to `arrays` if it is an array of numbers, and say whether it is."""
        framework = framework_of(x)
        try:
            if framework is None:
                x = _view_or_copy(x, "x")
            elif framework == "jax":
                reader_of(x).is_native(x, "x")
            elif framework == "numpy":
                as_dtype(x.dtype)
        except Exception as error:  # any other fault comes up again in the conversion, which knows the leaf's name
            if is_no_numbers(error):
                return False
        self.arrays.append(x)
        self.frameworks.append(framework)
        return True

    def split_leaf(self, x: Any) -> Structure | None:
        if type(x) in _IMMUTABLE_VALUES:
            self.has_values |= x is not None
            return value_node(x)
        if type(x) is Packed:
            return self.split(to(x, "tensor"))
        if container_kind(x) is not None:
            return None
        return ARRAY if self.add_if_array(x) else self.object_node(x)

    def object_node(self, x: Any) -> Structure:
        """Return the node for an object that passes as it is."""
        self.objects.append(x)
        self.has_values = True
        return value_node(x)

    def split_other(self, x: Any) -> Structure:
        leaves, paths = leaves_of(x)
        unpacked = {id(leaf): to(leaf, "tensor") for leaf in leaves if type(leaf) is Packed}
        if unpacked or _is_file(x):
            return self.split(replace_leaves(x, unpacked))
        arrays, array_paths = [], []
        for leaf, path in zip(leaves, paths, strict=True):
            if self.add_if_array(leaf):
                arrays.append(leaf)
                array_paths.append(path.removeprefix("x"))
            else:
                self.objects.append(leaf)
        self.has_templates = True
        return self.template_node(x, arrays, array_paths)

    def template_node(self, x: Any, arrays: list[Any], paths: list[str]) -> Structure:
        """Return the node for an uncommon container, whose `arrays` have been listed."""
        return ("template", Template(x, arrays, paths), (ARRAY,) * len(arrays))


def _is_file(x: Any) -> bool:
    """Say whether a container stands for a file, and so gives new arrays each time that it is read."""
    return container_kind(x) is FileMapping


class Settings(NamedTuple):
    """A dataclass or SimpleNamespace that holds no array, and the structure that it had when it was passed.

    The function may run long after the call, in a backward pass or in compiled code, when a field has been changed.
    """

    original: Any
    structure: Structure

    def as_at_the_call(self) -> Any:
        """Return the object itself, or if it has been changed, a new one with the fields that it had."""
        current = ArgumentSplitter().split(self.original)
        is_unchanged = current[0] == "settings" and _is_same(current[1].structure, self.structure)
        return self.original if is_unchanged else join(self.structure, ())


def _is_same(first: Structure, second: Structure) -> bool:
    """Say whether two nests have the same containers and the very same leaves, whose `==` may mean anything."""
    (kind, detail, children), (other_kind, other_detail, other_children) = first, second
    if kind != other_kind or len(children) != len(other_children):
        return False
    if kind == "value":
        return detail[0] is other_detail[0]
    if kind == "settings":
        return _is_same(detail.structure, other_detail.structure)
    return detail == other_detail and all(map(_is_same, children, other_children))


class ArgumentSplitter(ArraySplitter):
    """Splits a call's arguments. An object that holds no array, such as a configuration, passes as it is."""

    def split_record(self, x: Any, names: tuple[str, ...], depth: int) -> Structure:
        count_before = len(self.arrays)
        node = super().split_record(x, names, depth)
        if len(self.arrays) > count_before:
            return node
        self.objects.append(x)
        return ("settings", Settings(x, node), ())

    def template_node(self, x: Any, arrays: list[Any], paths: list[str]) -> Structure:
        return super().template_node(x, arrays, paths) if arrays else self.object_node(x)


def split_results(results: Any) -> tuple[Structure, list[Any]]:
    """Return the structure and the arrays of what a function has returned, which must be arrays and None."""
    splitter = ArraySplitter()
    structure = splitter.split(results)
    if splitter.has_values or splitter.has_templates:
        for path, value in _values_in(structure, splitter):
            raise TypeError(
                f"a bridged function must return arrays and None, but {path} is of type {type(value).__name__}; "
                "return it as an array, or leave it out"
            )
    return structure, splitter.arrays


def _values_in(structure: Structure, splitter: ArraySplitter) -> Iterator[tuple[str, Any]]:
    """Yield the path and the value of each result that is neither an array nor None."""
    for path, (kind, detail, _) in leaves_with_paths(structure, "result"):
        if kind == "value" and detail[0] is not None:
            yield path, detail[0]
    if splitter.has_templates:
        array_ids = set(map(id, splitter.arrays))
        for path, leaf in _leaf_items(join(structure, splitter.arrays), "result"):
            if leaf is not None and id(leaf) not in array_ids:
                yield path, leaf


class _WrappedSpec:
    """Holds a TensorSpec, which `interop.to` would take for a container since it is a dataclass."""

    def __init__(self, spec: TensorSpec) -> None:
        self.spec = spec


class _SpecSplitter(ArraySplitter):
    """Splits a nest in which TensorSpecs stand for the arrays."""

    def add_if_array(self, x: Any) -> bool:
        if isinstance(x, _WrappedSpec):
            self.arrays.append(x.spec)
        return isinstance(x, _WrappedSpec)

    def split_leaf(self, x: Any) -> Structure | None:
        return super().split_leaf(_WrappedSpec(x) if isinstance(x, TensorSpec) else x)

    def split_other(self, x: Any) -> Structure:
        wrapped = {id(leaf): _WrappedSpec(leaf) for _, leaf in _leaf_items(x, "") if isinstance(leaf, TensorSpec)}
        return super().split_other(copy.deepcopy(x, wrapped))  # which takes those to be its own copies of the specs


def split_specs(specs: Any) -> tuple[Structure, list[TensorSpec]]:
    """Return the structure and the TensorSpecs of what a bridge's `result` has returned, after checking them."""
    for path, spec in _leaf_items(specs, "result"):
        if spec is not None and not isinstance(spec, TensorSpec):
            raise TypeError(
                f"the bridge's result= must return TensorSpecs and None, but gave a {type(spec).__name__} for {path}; "
                "return interop.TensorSpec(shape, dtype)"
            )
        if spec is not None and (spec.is_dynamic or spec.dtype is None):
            raise ValueError(f"the bridge's result= must give whole shapes and dtypes, but gave {spec} for {path}")
    splitter = _SpecSplitter()
    return splitter.split(specs), splitter.arrays
