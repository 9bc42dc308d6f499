"""Tests `convert` on device arrays, against the CPU's bits and NumPy's."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import interop
from cuda_sim.peers import InterfaceArray
from interop_cuda import CudaBuffer, to_cuda_buffer

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOAT8 = [
    f"float8_{name}" for name in ["e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"]
]
COMPLEX = ["complex64", "complex128"]
DTYPES = ["bool", *INTEGERS, *FLOAT8, "float16", "bfloat16", "float32", "float64", *COMPLEX]


def bits(array):
    return np.ascontiguousarray(array).view(f"u{min(array.itemsize, 8)}")


def hard_values(name):
    """Every 8-bit code. Otherwise the ties of every narrower type with their neighbours, and random bits."""
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    rng = np.random.default_rng(0)
    if dtype.itemsize == 1:
        return np.arange(256, dtype=np.uint8).view(dtype)
    if dtype.kind == "c":
        parts = hard_values(f"float{4 * dtype.itemsize}")
        return np.stack([parts, rng.permutation(parts)], axis=1).view(dtype)[:, 0]
    width, unsigned = 8 * dtype.itemsize, f"u{dtype.itemsize}"
    if dtype.kind in "iu":
        ties = [(1 << high) + (odd << low) for high in range(width) for low in range(high) for odd in (0, 1, 3)]
        codes = np.array([tie % (1 << width) for tie in ties], unsigned)
        codes = np.r_[codes, -codes]
    else:
        exponents = np.r_[-152:-122, -28:18, 30:34, 62:66, 126:130]
        fractions = [odd * 2.0**-place for place in (1, 2, 3, 4, 5, 8, 11, 24) for odd in (1, 3)]
        mantissas = np.r_[1, 1 + np.array(fractions), 2 - np.array(fractions)]
        with np.errstate(over="ignore"):
            values = np.r_[np.outer(2.0**exponents, mantissas).ravel(), 0, np.inf, np.nan].astype(dtype)
        codes = np.r_[values, -values].view(unsigned)
    random = rng.integers(0, 1 << width, 2000, unsigned)
    return np.unique(np.r_[codes, codes - 1, codes + 1, random]).view(dtype)


def assert_as_on_the_cpu(host, device, *arguments, **options):
    result, expected = interop.convert(device, *arguments, **options), interop.convert(host, *arguments, **options)
    assert (type(result), result.shape, result.dtype.numpy) == (CudaBuffer, expected.shape, expected.dtype)
    assert_array_equal(bits(result.to_host()), bits(expected), err_msg=f"{host.dtype} {arguments} {options}")


@pytest.mark.slow
@pytest.mark.unsanitized
@pytest.mark.usefixtures("_many_kernels")
@pytest.mark.parametrize("source", DTYPES)
@pytest.mark.parametrize("tries_all", [False, pytest.param(True, marks=pytest.mark.exhaustive)], ids=["sample", "all"])
def test_every_cast_gives_the_cpus_bits(source, tries_all):
    """Each cast is a kernel to build, so only the exhaustive run tries all pairs of dtypes with all options."""
    host = hard_values(source)
    device = to_cuda_buffer(bits(host).view(np.uint8)).reinterpret(source)
    for index, target in enumerate(COMPLEX if source in COMPLEX else DTYPES):
        if tries_all or "float32" in (source, target) or source in COMPLEX or (index + DTYPES.index(source)) % 3 == 0:
            assert_as_on_the_cpu(host, device, target)
        for turn, options in enumerate([{"saturate": True}, {"subtract": 0.3, "scale": -1 / 0.7}]):
            if tries_all or source in COMPLEX or (index + DTYPES.index(source)) % 8 == 4 * turn:
                assert_as_on_the_cpu(host, device, target, **options)


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_16_bit_floats_agree_with_numpy_on_every_code_and_every_tie(name):
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    narrow = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    with np.errstate(invalid="ignore", over="ignore"):
        wide = narrow.astype(np.float32)
        assert_array_equal(interop.convert(to_cuda_buffer(narrow), "float32").to_host(), wide)
        finite = np.sort(wide[np.isfinite(wide)])
        ties = finite[:-1] + np.diff(finite) / 2
        values = np.r_[ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), finite, ties]
        assert_array_equal(bits(interop.convert(to_cuda_buffer(values), name).to_host()), bits(values.astype(dtype)))


@pytest.mark.parametrize(
    ("source", "target", "options"),
    [
        ("uint8", "bfloat16", {"subtract": 127.5, "scale": 1 / 58.4}),
        ("float64", "float8_e4m3fn", {"saturate": True}),
        ("float32", "float8_e5m2", {"saturate": True}),
        ("bfloat16", "float8_e4m3fnuz", {"saturate": True}),
        ("complex128", "complex64", {}),
    ],
)
def test_casts_with_options_over_many_blocks(source, target, options):
    host = np.resize(hard_values(source), 50_003)
    assert_as_on_the_cpu(host, to_cuda_buffer(host), target, **options)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64", "complex128"])
def test_tiled_transposes(dtype):
    host = np.random.default_rng(1).integers(0, 256, (2, 33, 70 * np.dtype(dtype).itemsize), np.uint8).view(dtype)
    result = interop.convert(to_cuda_buffer(host), layout="NHW->NWH")
    assert result.layout == "NWH"
    assert_array_equal(bits(result.to_host()), bits(host.transpose(0, 2, 1)))


def random_view(rng, shape):
    """A function that takes a view of the given shape from a larger array, and that array's shape."""
    order = rng.permutation(len(shape))
    steps = rng.choice([1, 1, 1, 2, -1], len(shape))
    index = tuple(slice(None, None, step) for step in steps.tolist())
    outer = [shape[axis] * abs(step) for axis, step in zip(order, steps.tolist(), strict=True)]
    return lambda x: x[index].transpose(*np.argsort(order).tolist()), outer


@pytest.mark.slow
@pytest.mark.parametrize("seed", [pytest.param(k, marks=pytest.mark.exhaustive) if k >= 20 else k for k in range(60)])
def test_random_strides_channels_and_operands_agree_with_numpy(seed):
    rng = np.random.default_rng(seed)
    shape = rng.choice([1, 2, 3, 8, 17, 35], rng.integers(1, 4)).tolist()
    view, outer = random_view(rng, shape)
    host = rng.integers(0, 100, outer).astype(rng.choice(["uint8", "int16", "float32", "float64"]))
    expected, axis = view(host).astype(np.float32), int(rng.integers(len(shape)))
    options = {"axis": axis}
    if seed % 2:
        options["channels"] = rng.integers(0, shape[axis], rng.choice([1, 3, 20])).tolist()
        expected = expected.take(options["channels"], axis)
    if seed % 3:
        along_axis = [-1 if index == axis else 1 for index in range(len(shape))]
        options["subtract"] = rng.integers(0, 9, expected.shape[axis]).tolist()
        options["scale"] = rng.integers(1, 5, [rng.choice([1, extent]) for extent in expected.shape])
        expected = (expected - np.reshape(options["subtract"], along_axis)) * options["scale"]
    out_view, out_outer = random_view(rng, expected.shape)
    canvas = np.full(out_outer, -1, rng.choice(["float16", "float32", "int64"]))
    device_canvas = to_cuda_buffer(canvas)
    out = out_view(device_canvas)
    assert interop.convert(view(to_cuda_buffer(host)), out=out, **options) is out
    out_view(canvas)[...] = expected
    assert_array_equal(device_canvas.to_host(), canvas)


@pytest.mark.parametrize("dtype", ["float16", "float64", "complex128"])
def test_misaligned_source_and_out(dtype):
    values = np.arange(40).astype(dtype)
    peers = [
        InterfaceArray(np.r_[np.uint8(0), values.view(np.uint8)], shape=(40,), typestr=values.dtype.str) for _ in "ab"
    ]
    for peer in peers:
        peer.__cuda_array_interface__["data"] = (peer.address + 1, False)
    interop.convert(peers[0], scale=2, out=peers[1])
    assert_array_equal(peers[1].read()[1:].view(dtype), 2 * values)


@pytest.mark.parametrize("options", [{}, {"scale": 2}], ids=["copy", "kernel"])
@pytest.mark.parametrize(
    ("source", "target"),
    [(np.s_[:-1], np.s_[1:]), (np.s_[1:], np.s_[:-1]), (np.s_[::-1], np.s_[:]), (np.s_[:], np.s_[:])],
)
def test_overlap_gives_the_same_result_as_none(source, target, options):
    host = np.arange(5000, dtype=np.float32)
    device = to_cuda_buffer(host)
    interop.convert(device[source], out=device[target], **options)
    host[target] = host[source] * options.get("scale", 1)
    assert_array_equal(device.to_host(), host)


def test_converting_in_place_needs_no_temporary(sim):
    device = to_cuda_buffer(np.arange(64, dtype=np.int32))
    with sim.call_log() as calls:
        result = interop.convert(device, out=device.reinterpret("float32"))
    assert "cuMemAlloc" not in [call.name for call in calls]
    assert_array_equal(result.to_host(), np.arange(64))


@pytest.mark.parametrize("shape", [(), (0, 3), (1,) * 64, (2,) * 12])
def test_ranks_and_empty_arrays(shape):
    host = np.arange(np.prod(shape), dtype=np.int16).reshape(shape)
    device = to_cuda_buffer(host).transpose(*reversed(range(len(shape))))
    assert_array_equal(interop.convert(device, "float32", scale=2).to_host(), host.T * np.float32(2), strict=True)
