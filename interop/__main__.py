"""The command line: `python -m interop` shows the configuration, and inspects or converts checkpoints."""

import argparse
import os
import sys

from . import show_config
from ._exchange.devices import cuda
from .checkpoints import _commands
from .checkpoints._schemes import SCHEMES

INTERRUPTED = 130  # the exit status by which shells know Ctrl-C


def make_parser() -> argparse.ArgumentParser:
    """Return the parser for the command line's arguments."""
    parser = argparse.ArgumentParser(
        prog="python -m interop", description="With no command, show how interop is set up on this machine."
    )
    parser.add_argument(
        "--check", action="store_true", help="also check that the GPU gives the CPU's bits, and time it"
    )
    commands = parser.add_subparsers(dest="command")
    inspect = commands.add_parser("inspect", help="list a checkpoint's weights")
    convert = commands.add_parser("convert", help="save a checkpoint in another scheme or float type")
    for command in (inspect, convert):
        command.add_argument("path", help="a model's folder, or a safetensors, GGUF or torch file")
    convert.add_argument("folder", help="where to save it; it must be new or empty")
    convert.add_argument("--scheme", help=f"one of {', '.join(SCHEMES)}; by default the weights are saved as floats")
    convert.add_argument("--dtype", help="the float type, such as bfloat16; by default the model's own")
    return parser


def main() -> None:
    """Run the command in `sys.argv`. An error that the user can mend is printed as one line, with no traceback."""
    options = make_parser().parse_args()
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
        sys.exit(INTERRUPTED)


if __name__ == "__main__":
    main()
