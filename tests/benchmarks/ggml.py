"""Calls ggml, the C library of llama.cpp, on as many threads as interop uses.

conda-forge's `llama.cpp` package has the library. Set GGML_FOLDER to the `lib` folder of its environment.
"""

import ctypes
import os
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np

import interop

FOLDER = os.environ.get("GGML_FOLDER")
THREADS = interop.get_num_threads()


@cache
def library():
    """Load the CPU backend, which has the encoders. It links the base library, which has the decoders."""
    loaded = ctypes.CDLL(str(next(Path(FOLDER).glob("libggml-cpu.*"))))
    loaded.ggml_cpu_init()
    return loaded


@cache
def other_threads():
    return ThreadPoolExecutor(THREADS)


def call_on_rows(name, source, result, columns):
    """Call one of ggml's row functions with a share of the rows on each thread. ctypes releases the GIL."""
    function = getattr(library(), name.replace("_k", "_K"))
    function.argtypes, function.restype = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64], None
    shares = [
        (rows.ctypes.data, out.ctypes.data, len(rows) * columns)
        for rows, out in zip(np.array_split(source, THREADS), np.array_split(result, THREADS), strict=True)
    ]
    running = [other_threads().submit(function, *share) for share in shares[1:]]
    function(*shares[0])
    for share in running:
        share.result()
    return result


def encode(values, format, out):
    return call_on_rows(f"quantize_row_{format}", values, out, values.shape[1])


def decode(data, format, out):
    return call_on_rows(f"dequantize_row_{format}", data, out, out.shape[1])
