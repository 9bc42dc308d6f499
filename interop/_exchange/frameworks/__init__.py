"""The registry of frameworks.

Each has a module `for_<name>`, which is imported when its name or its first array is met. That module's READER reads
the framework's arrays, and its TARGET, if it has one, makes them.
"""

from typing import NamedTuple


class Entry(NamedTuple):
    """What is known of a framework before its module is imported."""

    packages: tuple[str, ...]  # It reads the types of these packages, and users install the first.
    is_target: bool = True  # its module has a TARGET


REGISTRY = {
    "numpy": Entry(("numpy",)),
    "torch": Entry(("torch",)),
    "jax": Entry(("jax", "jaxlib")),
    "cupy": Entry(("cupy",)),
    "tensorflow": Entry(("tensorflow",)),
    "mlx": Entry(("mlx",)),
    "onnxruntime": Entry(("onnxruntime",)),
    "arrow": Entry(("pyarrow",)),
    "pillow": Entry(("PIL",)),
    "pandas": Entry(("pandas",), is_target=False),
    "polars": Entry(("polars",), is_target=False),
    "dask": Entry(("dask",), is_target=False),
    "xarray": Entry(("xarray",), is_target=False),
    "tensor": Entry(()),  # reads every other type
}
BY_PACKAGE = {package: name for name, entry in REGISTRY.items() for package in entry.packages}
TARGETS = tuple(name for name, entry in REGISTRY.items() if entry.is_target)
