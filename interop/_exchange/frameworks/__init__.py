"""The one registry of frameworks. `for_<name>` has a FRAMEWORK, and loads when its first array or name is met."""

from typing import NamedTuple


class Entry(NamedTuple):
    packages: tuple[str, ...]  # whose types it reads; the first is the one that users install
    is_target: bool = True


REGISTRY = {
    "numpy": Entry(("numpy",)),
    "torch": Entry(("torch",)),
    "jax": Entry(("jax", "jaxlib")),
    "cupy": Entry(("cupy",)),
    "arrow": Entry(("pyarrow",), is_target=False),
    "tensor": Entry((), is_target=False),  # reads every other type
}
BY_PACKAGE = {package: name for name, entry in REGISTRY.items() for package in entry.packages}
TARGETS = tuple(name for name, entry in REGISTRY.items() if entry.is_target)
