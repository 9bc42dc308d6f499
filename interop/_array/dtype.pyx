"""The table of element types, and the look-up of a type by its name or by another library's dtype."""
from cpython.ref cimport PyObject
from libc.math cimport ldexp

from .._kernels.float_format cimport SPECIALS_FN, SPECIALS_FNU, SPECIALS_FNUZ, SPECIALS_IEEE, SPECIALS_NONE
from .._system.gil cimport HAS_GIL
from .naming cimport name_publicly

import numpy

from . import hooks
from .errors import no_numbers

# One row for each dtype. The columns are the arguments of `define`:
#   name          as NumPy or ml_dtypes spells it, or else torch
#   kind          a Kind
#   bits          how many bits of an element are used
#   dlpack_code   DLPack's number for the family of types
#   float_format  None, or for a FLOAT the fields of its FloatFormat: the number of mantissa bits, the exponent's bias,
#                 how infinity and NaN are encoded, and the bits of the largest finite value
cdef tuple TABLE = (
    ("bool", BOOL, 8, 6, None),
    ("int8", INT, 8, 0, None),
    ("int16", INT, 16, 0, None),
    ("int32", INT, 32, 0, None),
    ("int64", INT, 64, 0, None),
    ("uint8", UINT, 8, 1, None),
    ("uint16", UINT, 16, 1, None),
    ("uint32", UINT, 32, 1, None),
    ("uint64", UINT, 64, 1, None),
    ("float16", FLOAT, 16, 2, (10, 15, SPECIALS_IEEE, 0x7BFF)),
    ("bfloat16", FLOAT, 16, 4, (7, 127, SPECIALS_IEEE, 0x7F7F)),
    ("float32", FLOAT, 32, 2, (23, 127, SPECIALS_IEEE, 0x7F7FFFFF)),
    ("float64", FLOAT, 64, 2, (52, 1023, SPECIALS_IEEE, 0x7FEFFFFFFFFFFFFF)),
    ("complex64", COMPLEX, 64, 5, None),
    ("complex128", COMPLEX, 128, 5, None),
    ("float8_e3m4", FLOAT, 8, 7, (4, 3, SPECIALS_IEEE, 0x6F)),
    ("float8_e4m3", FLOAT, 8, 8, (3, 7, SPECIALS_IEEE, 0x77)),
    ("float8_e4m3b11fnuz", FLOAT, 8, 9, (3, 11, SPECIALS_FNUZ, 0x7F)),
    ("float8_e4m3fn", FLOAT, 8, 10, (3, 7, SPECIALS_FN, 0x7E)),
    ("float8_e4m3fnuz", FLOAT, 8, 11, (3, 8, SPECIALS_FNUZ, 0x7F)),
    ("float8_e5m2", FLOAT, 8, 12, (2, 15, SPECIALS_IEEE, 0x7B)),
    ("float8_e5m2fnuz", FLOAT, 8, 13, (2, 16, SPECIALS_FNUZ, 0x7F)),
    ("float8_e8m0fnu", FLOAT, 8, 14, (0, 127, SPECIALS_FNU, 0xFE)),
    ("int4", INT, 4, 0, None),
    ("uint4", UINT, 4, 1, None),
    ("float4_e2m1fn", FLOAT, 4, 17, (1, 1, SPECIALS_NONE, 7)),
    ("float4_e2m1fn_x2", OPAQUE, 8, 17, None),
)
cdef dict ALIASES = {
    "bfloat16": ("bf16",),
    "float16": ("fp16", "f16", "half"),
    "float32": ("fp32", "f32", "single"),
    "float64": ("fp64", "f64", "double"),
}
# These mean different types in different libraries.
cdef tuple AMBIGUOUS = ("float", "int", "uint", "long", "complex", "f8", "fp8", "float8", "e4m3", "i8", "u8")
cdef str SUPPORTED = "bool, a 4- to 64-bit integer, float16 to float64, bfloat16, complex64, complex128, fp8 or fp4"
cdef tuple KIND_NAMES = ("bool", "int", "uint", "float", "complex", "opaque")  # in the order of Kind
cdef tuple SPECIALS_NAMES = ("ieee", "fn", "fnuz", "fnu", "none")  # in the order of the SPECIALS_ constants

cdef enum:
    DLPACK_CODES = 18  # one more than the highest dlpack_code
    MAX_ITEMSIZE = 16


cdef class DType:
    """DType(dtype)

    An element type, whichever framework names it.

    A DType equals its name and hashes as it. It also equals any framework's dtype for the same type.

    Args:
        dtype: A name such as "bfloat16" or "bf16", a NumPy, ml_dtypes, torch or JAX dtype, or another DType.

    Attributes:
        name: The full name, such as "bfloat16".
        itemsize: The size of one element in bytes. An element of a 4-bit type takes a whole byte.

    Raises:
        TypeError: The type is not supported, or its name is ambiguous, as "float" and "fp8" are.

    Example:
        >>> dtype = interop.DType("bf16")
        >>> dtype.name, dtype.itemsize
        ('bfloat16', 2)
        >>> interop.DType(np.float32) == "float32"
        True
    """

    def __cinit__(self, dtype):
        cdef DType known
        if ALL_DTYPES is not None:  # It is None while `define` makes the library's own objects.
            known = as_dtype(dtype)
            self.name = known.name
            self.itemsize = known.itemsize
            self.index = known.index

    cdef object numpy_dtype(self):
        """Return the NumPy dtype. ml_dtypes is imported only for a type that NumPy lacks."""
        if self.numpy_cache is None:
            check_has_values(ALL_DTYPES[self.index])
            library = numpy
            if not hasattr(numpy, self.name):
                import ml_dtypes as library
            self.numpy_cache = numpy.dtype(getattr(library, self.name))
        return self.numpy_cache

    @property
    def numpy(self):
        """The NumPy dtype of this type. For bfloat16, fp8 and the 4-bit types, it comes from ml_dtypes."""
        return self.numpy_dtype()

    # These show the C fields to the library's Python code, and dtype.pyi explains them. A DType that a user has made
    # has only its index, so they read the library's own object.

    @property
    def _kind(self):
        return KIND_NAMES[<int>as_dtype(self).kind]

    @property
    def _bits(self):
        return as_dtype(self).bits

    @property
    def _mantissa_bits(self):
        return as_dtype(self).format.mantissa_bits

    @property
    def _bias(self):
        return as_dtype(self).format.bias

    @property
    def _specials(self):
        return SPECIALS_NAMES[<int>as_dtype(self).format.specials] if as_dtype(self).kind == FLOAT else None

    @property
    def _largest_code(self):
        return as_dtype(self).format.largest_code

    @property
    def _largest(self):
        return as_dtype(self).largest

    @property
    def _component(self):
        return component_of(as_dtype(self))

    def __eq__(self, other):
        if isinstance(other, str):
            return self.name == other
        try:
            return self.index == as_dtype(other).index
        except TypeError:
            return NotImplemented

    def __hash__(self):
        return hash(self.name)

    def __str__(self):
        return self.name

    def __repr__(self):
        return f"DType({self.name!r})"

    def __reduce__(self):
        return hooks.load_dtype, (self.name,)


name_publicly(DType, "interop.DType")

cdef dict known = {}  # each DType by its names, and by each foreign dtype object seen so far
cdef PyObject* by_dlpack[DLPACK_CODES][MAX_ITEMSIZE + 1]  # the DType for a DLPack code and an item size, or NULL


cdef DType define(int index, str name, Kind kind, int bits, int dlpack_code, tuple float_format):
    """Make the DType for one row of TABLE, and enter it in `known` and `by_dlpack`."""
    cdef DType dtype = DType(None)
    cdef int itemsize = max(1, bits // 8)
    dtype.index = index
    dtype.name = name
    dtype.kind = kind
    dtype.bits = bits
    dtype.itemsize = itemsize
    dtype.dlpack_code = dlpack_code
    if float_format is not None:
        mantissa_bits, bias, specials, largest_code = float_format
        dtype.format = FloatFormat(mantissa_bits, bias, specials, largest_code)
        exponent, fraction = divmod(largest_code, 1 << mantissa_bits)
        dtype.largest = ldexp((1 << mantissa_bits) + fraction, exponent - bias - mantissa_bits)
    elif kind == BOOL:
        dtype.largest = 1
    elif kind == INT:
        dtype.largest = ldexp(1, bits - 1) - 1
    else:
        dtype.largest = ldexp(1, bits) - 1
    known.update(dict.fromkeys((name, *ALIASES.get(name, ())), dtype))
    if bits >= 8 and kind != OPAQUE:
        by_dlpack[dlpack_code][itemsize] = <PyObject*>dtype
    return dtype


ALL_DTYPES = None
ALL_DTYPES = tuple([define(index, row[0], row[1], row[2], row[3], row[4]) for index, row in enumerate(TABLE)])
assert len(ALL_DTYPES) == DTYPE_COUNT
DTYPE_NAMES = tuple([row[0] for row in TABLE])
UINT8, INT32, INT64, UINT64 = known["uint8"], known["int32"], known["int64"], known["uint64"]
FLOAT16, BFLOAT16, FLOAT32, FLOAT64 = known["float16"], known["bfloat16"], known["float32"], known["float64"]
cdef DType FLOAT4_PAIRS = known["float4_e2m1fn_x2"]

# A one-entry cache for `as_dtype`, since most calls name the same dtype as the call before.
cdef object last_spelling = FLOAT32
cdef DType last_found = FLOAT32


cpdef DType as_dtype(object dtype, str name="dtype"):
    """Return the library's own DType for any spelling of a dtype. Errors call the argument `name`."""
    global last_spelling, last_found
    if dtype is last_spelling:
        return last_found
    if type(dtype) is DType:
        return <DType>ALL_DTYPES[(<DType>dtype).index]
    try:
        found = known.get(dtype)
    except TypeError:  # It is unhashable.
        found = None
    if found is None:
        return look_up_dtype(dtype, name)
    if HAS_GIL:  # Without the GIL, another thread could see one of the two set and not the other.
        last_spelling, last_found = dtype, <DType>found
    return <DType>found


cdef DType look_up_dtype(object dtype, str name):
    """Return the DType for a spelling that is not in `known`, or raise TypeError."""
    if isinstance(dtype, str):
        return from_name(dtype.lower(), dtype, name)
    if dtype is bool or dtype is int or dtype is float or dtype is complex:
        return from_name(dtype.__name__, dtype, name)
    if type(dtype).__module__ == "torch" and type(dtype).__name__ == "dtype":
        return known.setdefault(dtype, from_name(str(dtype).removeprefix("torch."), dtype, name))
    if type(dtype).__name__.lower() == "dtype" and type(dtype).__module__.startswith(("tensorflow.", "mlx.")):
        return from_name(str(getattr(dtype, "name", dtype)).removeprefix("mlx.core."), dtype, name)
    # JAX's scalar types are classes with a NumPy dtype attached.
    if isinstance(dtype, type) and (issubclass(dtype, numpy.generic) or dtype.__module__.startswith("jax")):
        dtype = numpy.dtype(dtype)
    if not isinstance(dtype, numpy.dtype):
        raise TypeError(f"{name} must be a dtype or its name, such as 'float32', got {type(dtype).__name__}")
    if not dtype.isnative:
        raise TypeError(f"{name} is {dtype.str!r}, in foreign byte order; results are always in native order")
    return known.setdefault(dtype, from_numpy_dtype(dtype, name))


cdef DType from_name(str text, object given, str name):
    """Return the DType called `text`, or raise a TypeError that quotes what the user has `given`."""
    if text in known:
        return known[text]
    if text in AMBIGUOUS:
        raise TypeError(f"{name} {given!r} is ambiguous; give the full name, such as 'float32' or 'float8_e4m3fn'")
    raise TypeError(f"{name} is {given!r}, which is not supported; use {SUPPORTED}")


cdef DType from_numpy_dtype(object dtype, str name):
    """Return the DType for a NumPy dtype, whatever its byte order, or raise TypeError.

    NumPy reports ml_dtypes' types as void, so this goes by the name and never by the kind and the size.
    """
    found = known.get(dtype.type)
    if found is None:
        found = known.get(dtype.name)
        if found is None:
            message = f"{name} has dtype {dtype}, which is not supported; use {SUPPORTED}"
            is_empty = dtype.names == ("float0",)  # JAX's gradient of an integer
            if dtype.kind in "OSTUMm" or is_empty:  # These are objects, strings, dates and durations.
                raise no_numbers(message)
            raise TypeError(message)
        known[dtype.type] = found
    return <DType>found


cdef DType from_dlpack_dtype(int code, int bits, int lanes, str name):
    """Return the DType for the three fields of a DLDataType, or raise TypeError."""
    cdef bint is_in_range = lanes == 1 and code < DLPACK_CODES and bits % 8 == 0 and bits <= 8 * MAX_ITEMSIZE
    if is_in_range and by_dlpack[code][bits // 8]:
        return <DType>by_dlpack[code][bits // 8]
    if code == FLOAT4_PAIRS.dlpack_code and bits == 4 and lanes == 2:
        return FLOAT4_PAIRS
    if bits == 4:
        raise TypeError(
            f"{name} has elements of 4 bits, whose layout DLPack leaves open; pass the array itself, or its bytes"
        )
    raise TypeError(
        f"{name} has DLPack dtype code {code} with {bits} bits and {lanes} lanes, which is not supported; "
        f"use {SUPPORTED}"
    )


cdef DType component_of(DType dtype):
    """Return the type of a complex type's real and imaginary parts. Any other type is returned as it is."""
    if dtype.kind != COMPLEX:
        return dtype
    return FLOAT32 if dtype.itemsize == 8 else FLOAT64


cpdef int check_has_values(DType dtype) except -1:
    """Raise TypeError if an element of `dtype` is not one number, and so cannot be cast or computed with."""
    if dtype.kind == OPAQUE:
        raise TypeError(
            f"{dtype} holds two values in each byte, so it can only be copied, or read by interop.blocks.decode; "
            'interop.view(x).reinterpret("uint8") gives the bytes'
        )
    return 0


def integer_limits(DType dtype not None):
    """Return the lowest and the highest value of an integer type or bool."""
    count = 2 if dtype.kind == BOOL else 2 ** <object>dtype.bits
    if dtype.kind == INT:
        return -count // 2, count // 2 - 1
    return 0, count - 1
