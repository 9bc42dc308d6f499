"""Tests that each folder imports only from those below it, in Python and in Cython, also inside functions."""

import graphlib
import re

import pytest

from support import ROOT

pytestmark = pytest.mark.unsanitized

# Lowest first. Whatever else is in a package is its face, and lies above them all.
LAYERS = {
    "interop": [
        *("_system", "_kernels", "_array", "_plan", "_cpu", "_exchange", "_ops"),
        *("_nests", "_batches", "_packing", "_files", "_traceable", "_bridge"),
    ],
    "interop_cuda": ["_kernels", "_runtime", "_memory", "_jit", "_transfer"],
}
CHECKPOINT_LAYERS = [
    "settings model_types picklable overlap stored_tensors strided",  # what is stored
    "matrix blocks codes layer weight casting",  # how it is decoded
    "readers",
    "tensors_to_weights config other_files gguf_header gguf torch_files checkpoint opening",
    "schemes selection target_patterns shards saving",
    "commands",
]
FROM = re.compile(r"^\s*from\s+([.\w]+)\s+c?import\s+(\([^)]*\)|.*)", re.MULTILINE)
PLAIN = re.compile(r"^\s*c?import\s+(interop[.\w]*)", re.MULTILINE)
SUFFIXES = (".py", ".pyx", ".pxd", ".pxi")
FILES = [path for package in LAYERS for path in sorted((ROOT / package).rglob("*")) if path.suffix in SUFFIXES]


def module_of(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


MODULES = {module_of(path) for path in FILES}


def code_of(path):
    """A file without its docstrings."""
    return re.sub(r'""".*?"""', "", path.read_text("utf-8"), flags=re.DOTALL)


def imports_of(path):
    text = code_of(path)
    yield from PLAIN.findall(text)
    for module, names in FROM.findall(text):
        dots = len(module) - len(module.lstrip("."))
        folders = path.relative_to(ROOT).parts[:-dots] if dots else ()
        base = ".".join(filter(None, [*folders, module[dots:]]))
        for name in re.findall(r"(\w+)(?: as \w+)?", names.partition("#")[0]):
            yield f"{base}.{name}" if f"{base}.{name}" in MODULES else base


IMPORTS = {path: {name for name in imports_of(path) if name in MODULES} for path in FILES}


def height(module):
    package, _, rest = module.partition(".")
    layers, folder = LAYERS[package], rest.partition(".")[0]
    return layers.index(folder) if folder in layers else len(layers)


def test_the_reader_sees_cython():
    assert "interop._plan.work" in IMPORTS[ROOT / "interop/_cpu/tiles.pxd"]


@pytest.mark.parametrize("package", LAYERS)
def test_no_folder_uses_a_higher_one(package):
    edges = [(module_of(path), used) for path in FILES for used in IMPORTS[path]]
    inside = [edge for edge in edges if {name.partition(".")[0] for name in edge} == {package}]
    assert [(user, used) for user, used in inside if height(used) > height(user)] == []


def test_no_part_of_checkpoints_uses_a_higher_one():
    heights = {name: level for level, names in enumerate(CHECKPOINT_LAYERS) for name in names.split()}
    prefix = "interop.checkpoints._"

    def level(module):
        return heights[module.removeprefix(prefix).partition(".")[0]]

    edges = [(module_of(path), used) for path in FILES for used in IMPORTS[path] if used.startswith(prefix)]
    inside = [(user, used) for user, used in edges if user.startswith(prefix)]
    assert [(user, used) for user, used in inside if level(used) > level(user)] == []
    assert {user for user, _ in edges if not user.startswith(prefix)} == {"interop.checkpoints", "interop.__main__"}


def test_the_packages_meet_only_at_their_declared_doors():
    used = {
        package: set().union(*(IMPORTS[path] for path in FILES if ROOT / package in path.parents)) for package in LAYERS
    }
    assert {name for name in used["interop"] if name.startswith("interop_cuda")} == set()
    assert {name for name in used["interop_cuda"] if name.startswith("interop.")} == {"interop._device"}


# The work that only the host can do. An operation that needs it checks for host memory, and calls it directly.
HOST_ONLY = {
    f"interop._cpu.{name}" for name in ("blas", "blocks", "boxes", "files", "folds", "slabs", "products", "rows")
}


def test_work_for_several_devices_reaches_the_host_only_through_its_backend():
    users = {
        module_of(path) for path in FILES if any(name.startswith("interop._cpu") for name in IMPORTS[path] - HOST_ONLY)
    }
    outsiders = {name for name in users if not name.startswith("interop._cpu")}
    # The first two hold the settings for threads and instruction sets.
    assert outsiders == {"interop", "interop._config", "interop._host", "interop._exchange.devices"}


# The ways to tell where an array lives. `check_on_host` is allowed, since it only refuses.
ASKS_THE_DEVICE = re.compile(
    r"\b(HOST|CPU|device_index|has_streams|CudaBuffer)\b|\bcuda\(\)"
    r"|\.device\b\)? *(==|!=|is\b|in\b)|(==|!=) *[\w.\[\]]+\.device\b"
)


def test_no_operation_branches_on_the_device():
    package = ROOT / "interop"
    operations = [path for path in FILES if path.parent.name in ("_ops", "half", "_nests", "_batches", "_packing")]
    public = [path for path in FILES if path.parent == package and not path.name.startswith("_")]
    assert ASKS_THE_DEVICE.search(code_of(package / "_exchange/devices.pyx"))
    assert {
        path.name: found[0] for path in operations + public if (found := ASKS_THE_DEVICE.search(code_of(path)))
    } == {}


def test_the_interface_for_devices_shows_no_operation_framework_or_kernel():
    hidden = ("interop._cpu", "interop._kernels", "interop._ops", "interop._exchange.frameworks")
    assert [name for name in IMPORTS[ROOT / "interop/_device.pxd"] if name.startswith(hidden)] == []


def test_no_modules_import_each_other():
    graph = {module: set() for module in MODULES}
    for path in FILES:
        if path.name != "__init__.pxd":  # it is compiled into users' extensions
            graph[module_of(path)] |= IMPORTS[path] - {module_of(path)}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULES)
