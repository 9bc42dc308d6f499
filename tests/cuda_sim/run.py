"""Run a script on the simulated CUDA driver: python tests/cuda_sim/run.py SCRIPT [ARGUMENT ...]"""

import runpy
import sys
from pathlib import Path


def main():
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    del sys.argv[0]
    sys.path[0] = str(Path(sys.argv[0]).resolve().parent)
    tests = Path(__file__).resolve().parents[1]
    sys.path += [str(tests), str(tests.parent)]
    import cuda_sim

    cuda_sim.load()
    runpy.run_path(sys.argv[0], run_name="__main__")
    cuda_sim.finish_all()
    if fault := cuda_sim.take_fault():
        sys.exit(f"The simulated driver faulted: {fault}")


if __name__ == "__main__":
    main()
