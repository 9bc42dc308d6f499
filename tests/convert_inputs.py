"""Makes inputs for the conversion tests: values that are hard to round, and arrays next to guard pages."""

import ctypes
import mmap
import os
import platform
from contextlib import contextmanager

import numpy as np
import pytest

from oracles.convert import FORMATS, PART_OF, cast
from support import bits, numpy_dtype

PAGE_NOACCESS = 1
LIBM = ctypes.CDLL("libm.so.6") if platform.libc_ver()[0] == "glibc" else None


def every_code(name):
    """Return every bit pattern of an 8- or 16-bit dtype, in order."""
    dtype = numpy_dtype(name)
    return np.arange(1 << 8 * dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)


def random_bits(rng, shape, name):
    """Return an array of random bit patterns, which may include NaNs and infinities."""
    dtype = numpy_dtype(name)
    return rng.integers(0, 256, int(np.prod(shape)) * dtype.itemsize, np.uint8).view(dtype).reshape(shape)


def random_values(rng, shape, name):
    """Return mostly values that survive a cast, mixed with arbitrary bit patterns."""
    wild = random_bits(rng, shape, name)
    ordinary = cast(np.asarray(rng.normal(0, 40, shape)), name)
    return np.where(rng.random(shape) < 0.2, wild, ordinary)


def midpoints(name):
    """Return a type's positive ties as float64, with the one past its largest value. For float32, return a sample."""
    if name not in FORMATS:
        near_powers = np.add.outer(2.0 ** np.arange(16, 66), np.arange(-3, 3)).ravel()
        return np.concatenate([np.arange(min(1 << 8 * numpy_dtype(name).itemsize, 1 << 16) + 2), near_powers]) + 0.5
    form = FORMATS[name]
    if name == "float8_e8m0fnu":
        return 1.5 * 2.0 ** np.arange(-130, 129)
    fractions = np.arange(1 << form.precision) if form.width <= 16 else np.r_[:40, (1 << 23) - 40 : 1 << 23]
    fields = np.arange((form.largest >> form.precision) + 2)[:, None]
    wholes = fractions + (fields > 0) * (1 << form.precision)
    return np.ldexp(wholes + 0.5, np.maximum(fields, 1) - form.bias - form.precision).ravel()


def ties(source, target):
    """Return each tie of `target` with its neighbours in `source`, and random bits cut off at every length."""
    dtype, target = numpy_dtype(source), PART_OF.get(target, target)
    noise = bits(random_bits(np.random.default_rng(0), (8 * dtype.itemsize, 64), source))
    shifts = np.arange(8 * dtype.itemsize, dtype=noise.dtype)[:, None]
    centers = [(noise >> shifts).ravel(), (noise >> shifts << shifts).ravel()]
    points = np.array([0, 1, np.inf, np.nan, *([] if target == "float64" else midpoints(target))])
    centers += [bits(cast(points, source)), bits(cast(-points, source))]
    if target == "float64" and dtype.kind in "iu" and dtype.itemsize == 8:
        odd = np.array([(2**53 + k) << shift for k in (1, 3, 2**53 - 1) for shift in range(11)], np.uint64)
        centers += [odd, -odd]
    center = np.unique(np.concatenate(centers))
    return np.concatenate([center - 1, center, center + 1]).view(dtype)


class GuardedRoom:
    """Memory between two pages that fault when touched."""

    def __init__(self, pages=64):
        self.bytes = np.frombuffer(mmap.mmap(-1, (pages + 2) * mmap.PAGESIZE), np.uint8)
        for guard in (self.bytes, self.bytes[-mmap.PAGESIZE :]):
            page = ctypes.c_void_p(guard.ctypes.data), ctypes.c_size_t(mmap.PAGESIZE)
            if os.name == "nt":
                assert ctypes.windll.kernel32.VirtualProtect(*page, PAGE_NOACCESS, ctypes.byref(ctypes.c_ulong()))
            else:
                assert ctypes.CDLL(None).mprotect(*page, 0) == 0
        self.bytes = self.bytes[mmap.PAGESIZE : -mmap.PAGESIZE]

    def hold(self, array, where):
        """A row-major copy at the "start", at the "end", or "misaligned"."""
        start = {"start": 0, "end": self.bytes.size - array.nbytes, "misaligned": 3}[where]
        held = self.bytes[start : start + array.nbytes]
        held[:] = np.frombuffer(array.tobytes(), np.uint8)
        return held.view(array.dtype).reshape(array.shape)


# Where glibc's fenv_t keeps the control register, in 32-bit words, and the bits of each mode in it.
CONTROL_WORD, MODE_BITS = {
    "x86_64": (7, {"flush": 0x8040, "up": 0x4000, "down": 0x2000, "toward zero": 0x6000}),
    "aarch64": (0, {"flush": 1 << 24, "up": 1 << 22, "down": 2 << 22, "toward zero": 3 << 22}),
}.get(platform.machine(), (0, {}))


@contextmanager
def float_mode(mode):
    """Run the body in a floating-point mode that another library might have set, and check that it stays set."""
    if LIBM is None:
        pytest.skip("setting the floating-point mode needs glibc")
    saved, changed = (ctypes.c_uint32 * 8)(), (ctypes.c_uint32 * 8)()
    LIBM.fegetenv(saved)
    LIBM.fegetenv(changed)
    changed[CONTROL_WORD] |= MODE_BITS[mode]
    LIBM.fesetenv(changed)
    try:
        yield
        LIBM.fegetenv(changed)
    finally:
        LIBM.fesetenv(saved)
    assert changed[CONTROL_WORD] & MODE_BITS[mode] == MODE_BITS[mode]
