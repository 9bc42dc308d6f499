"""Builds every module of a copy of the checkout, in place, for another platform, with zig's C compiler.

python .ci/cross_build.py x86_64-windows-gnu|aarch64-macos PYTHON_PREFIX SITE_PACKAGES
"""

import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

target, prefix, site = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])
setup = runpy.run_path("setup.py")
(python_header,) = prefix.glob("include/**/Python.h")
compiler = [sys.executable, "-m", "ziglang", "cc", "-target", target, "-shared", "-DNDEBUG", "-fwrapv", "-Werror"]
compiler += [*setup["FLAGS"], *setup["WARNINGS"], *(f"-D{name}={value}" for name, value in setup["MACROS"])]
compiler += [f"-I{folder}" for folder in (*setup["INCLUDED"], python_header.parent, site / "numpy/_core/include")]
if "windows" in target:
    suffix, linking = ".pyd", list(prefix.glob("libs/python3?*.lib"))
else:
    suffix, linking = ".so", ["-undefined", "dynamic_lookup"]


def build(module):
    output = Path(module.name.replace(".", "/") + suffix)
    sources = [c_files[Path(source)] for source in module.sources]
    done = subprocess.run([*compiler, *sources, *linking, "-o", output], capture_output=True, text=True)
    print(done.stdout + done.stderr, end="")
    return done.returncode == 0 and "warning" not in done.stderr


modules = setup["extensions"]()
c_files = setup["translate"]([Path(source) for module in modules for source in module.sources])
with ThreadPoolExecutor(setup["CORES"]) as pool:
    built = sum(pool.map(build, modules))
print(f"{built} of {len(modules)} modules compiled for {target} without a warning")
sys.exit(built != len(modules))
