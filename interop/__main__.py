"""The command line."""

import argparse
import os
import sys

from . import show_config
from ._exchange.devices import cuda
from .checkpoints import _commands
from .checkpoints._schemes import SCHEMES

parser = argparse.ArgumentParser(
    prog="python -m interop", description="With no command, show how interop is set up on this machine."
)
parser.add_argument("--check", action="store_true", help="also check that the GPU gives the CPU's bits, and time it")
commands = parser.add_subparsers(dest="command")
inspecting = commands.add_parser("inspect", help="list a checkpoint's weights")
converting = commands.add_parser("convert", help="save a checkpoint in another scheme or float type")
for command in (inspecting, converting):
    command.add_argument("path", help="a model's folder, or a safetensors, GGUF or torch file")
converting.add_argument("folder", help="where to save it; it must be new or empty")
converting.add_argument("--scheme", help=f"one of {', '.join(SCHEMES)}; by default the weights are saved as floats")
converting.add_argument("--dtype", help="the float type, such as bfloat16; by default the model's own")


def main() -> None:
    options = parser.parse_args()
    if options.command is None:
        show_config()
        if options.check and not cuda().check():
            sys.exit(1)
        return
    try:
        if options.command == "inspect":
            _commands.inspect(options.path)
        else:
            _commands.convert(options.path, options.folder, options.scheme, options.dtype)
        sys.stdout.flush()
    except BrokenPipeError:  # as with `| head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ValueError, TypeError, OSError, ImportError, OverflowError) as error:
        sys.exit(f"error: {' '.join(str(error).splitlines())}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
