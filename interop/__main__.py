import argparse
import sys

from . import show_config
from ._exchange.devices import cuda

parser = argparse.ArgumentParser(prog="python -m interop", description="Show how interop is set up on this machine.")
parser.add_argument("--check", action="store_true", help="also check that the GPU gives the CPU's bits, and time it")

if __name__ == "__main__":
    wants_check = parser.parse_args().check
    show_config()
    if wants_check and not cuda().check():
        sys.exit(1)
