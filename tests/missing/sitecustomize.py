"""Tells which modules an exception failed to import, in the tests' own process and in its children.

`--skip-missing` puts this folder on PYTHONPATH, so every child interpreter runs this file as it starts. A child that
dies of a missing module then writes that module's name to a file, which conftest.py reads.
"""

import os
import sys

FILE_VARIABLE = "INTEROP_TEST_MISSING_FILE"


def missing_modules(error):
    """Return the names of the modules whose absence led to an exception."""
    chain = []
    while error is not None and error not in chain:
        chain.append(error)
        error = error.__cause__ or error.__context__
    return {each.name for each in chain if isinstance(each, ModuleNotFoundError) and each.name}


def record_and_print(kind, error, traceback):
    with open(os.environ[FILE_VARIABLE], "a") as file:
        print(*missing_modules(error), file=file)
    sys.__excepthook__(kind, error, traceback)


if __name__ == "sitecustomize" and FILE_VARIABLE in os.environ:
    sys.excepthook = record_and_print
