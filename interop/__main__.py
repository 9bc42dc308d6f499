"""The command line: `python -m interop` shows the configuration, and inspects or converts checkpoints."""

import argparse
import os
import sys

from . import show_config
from ._config import __version__
from ._exchange.devices import cuda
from ._files.model_files import WEIGHT_SUFFIXES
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
    parser.add_argument("--version", action="version", version=f"interop {__version__}")
    commands = parser.add_subparsers(dest="command")
    inspect = commands.add_parser("inspect", help="list a checkpoint's weights")
    convert = commands.add_parser("convert", help="save a checkpoint in another scheme or float type")
    for command in (inspect, convert):
        command.add_argument("path", help="a model's folder, or a safetensors, GGUF or torch file")
        command.add_argument(
            "--ignore",
            action="append",
            default=[],
            metavar="SETTING",
            help="an unknown quantisation setting that does not affect the weights; it may be given several times",
        )
    convert.add_argument("folder", help="where to save it; it must be new or empty")
    convert.add_argument("--scheme", help=f"one of {', '.join(SCHEMES)}; by default the weights are saved as floats")
    convert.add_argument("--dtype", help="the float type, such as bfloat16; by default the model's own")
    convert.add_argument(
        "--include",
        action="append",
        metavar="GLOB",
        help="quantise only the weights whose whole names match; it may be given several times",
    )
    return parser


def parse_arguments() -> argparse.Namespace:
    """Return the options in `sys.argv`, or exit with a usage error."""
    parser = make_parser()
    options = parser.parse_args()
    if options.check and options.command is not None:
        parser.error(f"--check takes no command; run it and {options.command} one after the other")
    if options.command == "convert" and options.folder.lower().endswith((*WEIGHT_SUFFIXES, ".onnx", ".npz", ".json")):
        parser.error(f"convert writes a folder of safetensors files, but {options.folder!r} is named like one file")
    if options.command == "convert" and options.include and not options.scheme:
        parser.error("--include chooses the weights to quantise, so it needs --scheme")
    return options


def main() -> None:
    """Run the command in `sys.argv`. An error that the user can mend is printed as one line, with no traceback."""
    options = parse_arguments()
    if options.command is None:
        show_config()
        if options.check and not cuda().check():
            sys.exit(1)
        return
    try:
        if options.command == "inspect":
            _commands.inspect(options.path, options.ignore)
        else:
            _commands.convert(
                options.path, options.folder, options.ignore, options.scheme, options.dtype, options.include
            )
        sys.stdout.flush()
    except BrokenPipeError:  # This happens under `| head`. Python would complain again at its last flush.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ValueError, TypeError, OSError, ImportError, OverflowError, MemoryError) as error:
        sys.exit(f"error: {_commands.printable(str(error))}")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)


if __name__ == "__main__":
    main()
