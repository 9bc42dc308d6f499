"""Runs a test in a process of its own, which has no segments yet, and no framework's threads to make a fork unsafe.

Each such process is forked from one launcher, since starting an interpreter takes longer than most of the tests.
"""

import functools
import importlib
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

TIME_LIMIT_SECONDS = 120


def call_of(function, **arguments):
    """Return one line of code that calls a function of these tests in another interpreter."""
    module = f"packing.{Path(function.__code__.co_filename).stem}"
    return (
        f"import inspect, sys; sys.path[:] = {sys.path!r}; import {module}; "
        f"inspect.unwrap({module}.{function.__name__})(**{arguments!r})"
    )


def launch_tests():
    """Read the name of a log and a line of code, run the code in a child, and print its status, until input ends."""
    for module in ("interop", "pytest", "support"):
        importlib.import_module(module)
    while log := sys.stdin.readline().strip():
        code = sys.stdin.readline()
        if child := os.fork():
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
            continue
        with open(log, "w") as file:
            os.dup2(file.fileno(), 1)
            os.dup2(file.fileno(), 2)
        signal.alarm(TIME_LIMIT_SECONDS)
        exec(code, {})
        sys.exit()


@functools.cache
def _launcher():
    return subprocess.Popen(
        [sys.executable, "-c", call_of(launch_tests)], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )


def in_new_process(test):
    """Decorate a test, whose arguments must be literals, to run in a new process."""

    @functools.wraps(test)
    def run(**arguments):
        with tempfile.NamedTemporaryFile("r") as log:
            print(log.name, call_of(test, **arguments), sep="\n", file=_launcher().stdin, flush=True)
            status = int(_launcher().stdout.readline())
            assert status == 0, log.read()

    return run
