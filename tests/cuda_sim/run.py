"""Run a script or a module on the simulated driver: python tests/cuda_sim/run.py (SCRIPT | -m MODULE) [ARGUMENT]"""

import runpy
import sys
from pathlib import Path


def main():
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    del sys.argv[0]
    is_module = sys.argv[0] == "-m"
    sys.path[0] = str(Path.cwd() if is_module else Path(sys.argv[0]).resolve().parent)
    tests = Path(__file__).resolve().parents[1]
    sys.path += [str(tests), str(tests.parent)]
    import cuda_sim

    cuda_sim.load()
    try:
        if is_module:
            del sys.argv[0]
            runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as end:
        if end.code:
            raise
    cuda_sim.finish_all()
    if fault := cuda_sim.take_fault():
        sys.exit(f"The simulated driver faulted: {fault}")


if __name__ == "__main__":
    main()
