"""Declares DLPack's structs in ctypes, and makes producers that export whatever description a test gives them."""

import ctypes as c
import sys

import numpy as np

from support import ROOT

# The first line of a subprocess that uses this module.
FIND_ME = f"import sys; sys.path.insert(0, {str(ROOT / 'tests')!r})"

READ_ONLY, COPIED = 1, 2
Deleter = c.CFUNCTYPE(None, c.c_void_p)  # called without the GIL


class DLTensor(c.Structure):
    """DLPack's description of an array's memory."""

    _fields_ = (
        ("data", c.c_void_p),
        ("device_type", c.c_int32),
        ("device_id", c.c_int32),
        ("ndim", c.c_int32),
        ("code", c.c_uint8),
        ("bits", c.c_uint8),
        ("lanes", c.c_uint16),
        ("shape", c.POINTER(c.c_int64)),
        ("strides", c.POINTER(c.c_int64)),
        ("byte_offset", c.c_uint64),
    )


class Legacy(c.Structure):
    """DLPack's DLManagedTensor, which has no version and no flags."""

    _fields_ = (("tensor", DLTensor), ("context", c.c_void_p), ("deleter", Deleter))


class Versioned(c.Structure):
    """DLPack's DLManagedTensorVersioned."""

    _fields_ = (
        ("major", c.c_uint32),
        ("minor", c.c_uint32),
        ("context", c.c_void_p),
        ("deleter", Deleter),
        ("flags", c.c_uint64),
        ("tensor", DLTensor),
    )


SetError = c.CFUNCTYPE(None, c.c_void_p, c.c_char_p, c.c_char_p)
Out = c.POINTER(c.c_void_p)
FromObject = c.PYFUNCTYPE(c.c_int, c.py_object, Out)


class Table(c.Structure):
    """DLPack's C exchange table, which a type offers as `__dlpack_c_exchange_api__`."""

    _fields_ = (
        ("major", c.c_uint32),
        ("minor", c.c_uint32),
        ("previous", c.c_void_p),
        ("allocate", c.CFUNCTYPE(c.c_int, c.POINTER(DLTensor), Out, c.c_void_p, SetError)),
        ("from_object", FromObject),
        ("to_object", c.PYFUNCTYPE(c.c_int, c.c_void_p, Out)),
        ("borrow", c.c_void_p),
        ("current_work_stream", c.PYFUNCTYPE(c.c_int, c.c_int32, c.c_int32, Out)),
    )


new_capsule = c.PYFUNCTYPE(c.py_object, c.c_void_p, c.c_char_p, c.c_void_p)(("PyCapsule_New", c.pythonapi))
capsule_name = c.PYFUNCTYPE(c.c_char_p, c.py_object)(("PyCapsule_GetName", c.pythonapi))
capsule_pointer = c.PYFUNCTYPE(c.c_void_p, c.py_object, c.c_char_p)(("PyCapsule_GetPointer", c.pythonapi))
rename_capsule = c.PYFUNCTYPE(c.c_int, c.py_object, c.c_char_p)(("PyCapsule_SetName", c.pythonapi))
NAMES = {Legacy: b"dltensor", Versioned: b"dltensor_versioned"}
USED, TABLE_NAME = b"used_dltensor", b"dlpack_exchange_api"


def look_inside(capsule):
    """Return the managed tensor in a capsule, without consuming the capsule."""
    name = capsule_name(capsule)
    managed = (Versioned if name == NAMES[Versioned] else Legacy).from_address(capsule_pointer(capsule, name))
    managed.capsule = capsule
    return managed


def consume(capsule):
    """Mark a capsule as used and return its managed tensor, whose deleter the caller must then call."""
    managed = look_inside(capsule)
    rename_capsule(capsule, USED)
    return managed


def int64s(values):
    """Return a C array of int64 values, or None for None."""
    return None if values is None else (c.c_int64 * len(values))(*values)


class Producer:
    """A producer of one managed tensor over the int32 values 0 to 63, which records each call of its deleter."""

    descriptions = []  # noqa: RUF012  never freed, as a failed or skipped test's traceback may hold a view for long

    def __init__(self, shape=(4,), strides=None, *, kind=Versioned, major=1, minor=3, flags=0, deleter=True, **fields):
        self.memory = np.arange(64, dtype=np.int32)
        self.deleted = deleted = []
        usual = {"data": self.memory.ctypes.data, "device_type": 1, "ndim": len(shape or ()), "bits": 32, "lanes": 1}
        self.managed = kind(
            tensor=DLTensor(shape=int64s(shape), strides=int64s(strides), **usual | fields),
            deleter=Deleter(deleted.append) if deleter else Deleter(),
        )
        self.managed.major, self.managed.minor, self.managed.flags = major, minor, flags
        self.descriptions.append(self.managed)

    def __dlpack__(self, **options):
        return new_capsule(c.addressof(self.managed), NAMES[type(self.managed)], None)


def offering(**attributes):
    """Return an object of a new class that has just these attributes."""
    return type("Offering", (), attributes)()


def aligned(values, offset=0):
    """Return a row-major copy that starts `offset` bytes after a multiple of 64."""
    block = np.zeros(values.nbytes + 128, np.uint8)
    result = np.ndarray(values.shape, values.dtype, block, -block.ctypes.data % 64 + offset)
    result[...] = values
    return result


def call_on_a_foreign_thread(function, argument):
    """Call a C function on a new thread that Python has never seen, and wait for it."""
    if sys.platform == "win32":
        thread = c.windll.kernel32.CreateThread(None, c.c_size_t(0), function, argument, 0, None)
        assert c.windll.kernel32.WaitForSingleObject(c.c_void_p(thread), -1) == 0
    else:
        libc, thread = c.CDLL(None), c.c_void_p()
        assert libc.pthread_create(c.byref(thread), None, function, argument) == 0
        assert libc.pthread_join(thread, None) == 0
