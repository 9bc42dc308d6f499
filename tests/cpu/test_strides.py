"""Tests that any shape, strides and alignment give the same bits, and that nothing outside the arrays is touched."""

import itertools

import numpy as np
import pytest

import interop
from convert_inputs import MODE_BITS, GuardedRoom, float_mode, random_bits, random_values, ties
from oracles.convert import assert_same_bits, cast, normalize
from support import COMPLEX, DTYPES, numpy_dtype

ONE_OF_EACH_SIZE = ["uint8", "bfloat16", "float32", "int64", "complex128"]
HOT = ["uint8", "float16", "bfloat16", "float32"]
PLACES = ["start", "end", "misaligned"]


@pytest.fixture(scope="module")
def rooms():
    return GuardedRoom(), GuardedRoom()


def check_guarded(rooms, x, expected, view=lambda held: held, **options):
    for where in PLACES:
        out = rooms[1].hold(np.zeros_like(expected), where)
        interop.convert(view(rooms[0].hold(x, where)), out=out, **options)
        assert_same_bits(out, expected, (x.dtype, x.shape, where, options))


@pytest.mark.parametrize("name", DTYPES)
def test_every_tail_at_guard_pages(name, isa, rooms):
    rng = np.random.default_rng(1)
    for source, target in [("float32", name), (name, "complex64" if name in COMPLEX else "float32")]:
        x = random_values(rng, (70,), source)
        expected = cast(x, target)
        for count in range(71):
            check_guarded(rooms, x[:count], expected[:count])


IMAGE_FORMS = {
    "to planes": lambda x: x.transpose(2, 0, 1),
    "to reversed planes": lambda x: x[..., ::-1].transpose(2, 0, 1),
    "to pixels": lambda x: x.reshape(x.shape[::-1]).transpose(1, 2, 0),
    "to reversed pixels": lambda x: x.reshape(x.shape[::-1])[::-1].transpose(1, 2, 0),
    "reversed channels": lambda x: x[..., ::-1],
    "last channel": lambda x: x[..., -1:],
    "without alpha": lambda x: x[..., :3],
    "mirrored": lambda x: x[:, ::-1],
    "upside down": lambda x: x[::-1],
    "turned": lambda x: x[::-1, ::-1, ::-1],
    "transposed": lambda x: x.transpose(1, 0, 2),
    "subsampled": lambda x: x[::2, ::2],
}


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("name", ONE_OF_EACH_SIZE)
def test_image_forms_at_guard_pages(name, channels, isa, rooms):
    rng, target = np.random.default_rng(2), "complex64" if name in COMPLEX else "float16"
    picks = [channels - 1, 0, 0]
    for width in (*range(1, 18), 33, 64, 67):
        x = random_bits(rng, (3, width, channels), name)
        narrowed = cast(x, target)
        for form in IMAGE_FORMS.values():
            check_guarded(rooms, x, form(x), form)
            check_guarded(rooms, x, form(narrowed), form)
        check_guarded(rooms, x, x[..., picks], channels=picks, axis=2)
        check_guarded(rooms, x, narrowed[..., picks].transpose(2, 0, 1), channels=picks, layout="HWC->CHW")


@pytest.mark.parametrize("name", ONE_OF_EACH_SIZE)
def test_transposes_at_guard_pages(name, isa, rooms):
    rng = np.random.default_rng(3)
    for rows, cols in [*itertools.product([1, 2, 7, 16, 17, 32, 47, 65], repeat=2), (259, 33), (33, 259)]:
        x = random_bits(rng, (rows, cols), name)
        for form in (lambda x: x.T, lambda x: x[::-1].T, lambda x: x[:, ::-1].T):
            check_guarded(rooms, x, form(x), form)


@pytest.mark.parametrize("name", ONE_OF_EACH_SIZE[:-1])
def test_planes_become_pixels_at_guard_pages(name, isa, rooms):
    rng = np.random.default_rng(4)
    for planes, pixels in itertools.product(range(2, 18), (16, 38, 64, 129, 600)):
        x = random_bits(rng, (3, planes, pixels), name)
        check_guarded(rooms, x, x.mT.copy(), np.matrix_transpose)


def scattered(rng, values):
    """The same values in a new buffer, with random axis order, steps, gaps and alignment. Returns the buffer too."""
    itemsize = values.itemsize
    strides, size, first = [0] * values.ndim, itemsize, int(rng.choice([0, 0, 1, 16]))
    lead = first
    for axis in rng.permutation(values.ndim) if rng.random() < 0.5 else range(values.ndim - 1, -1, -1):
        stride = size + int(rng.choice([0] * 7 + [1, itemsize, 3 * itemsize]))
        size, strides[axis] = stride * max(values.shape[axis], 1), stride
        if rng.random() < 0.15:
            strides[axis], first = -stride, first + size - stride
    buffer = np.full(lead + size + 16, 0xA5, np.uint8)
    array = np.ndarray(values.shape, values.dtype, buffer, first, strides)
    array.view(f"V{itemsize}")[...] = values.view(f"V{itemsize}")
    return array, buffer


def awkward(rng, values):
    if values.dtype.isbuiltin == 1 and rng.random() < 0.15:
        values = values.byteswap().view(values.dtype.newbyteorder())
    return scattered(rng, values)[0]


def draw_shape(rng, most):
    extents = [1, 1, 2, 3, 3, 4, 5, 8, 17, 33, 64, 70, 130, 300, 2100, 40000]
    while np.prod(shape := rng.choice(extents, rng.integers(6)), dtype=float) > most:
        pass
    return tuple(int(extent) * (rng.random() > 0.01) for extent in shape)


def draw_coefficient(rng, shape, axis):
    """An argument, and the array that it means."""
    kind = rng.integers(3) if shape else 0
    if kind == 0:
        return (number := rng.normal(0, 3)), np.array(number)
    if kind == 1:
        values = rng.normal(0, 3, [extent if index == axis else 1 for index, extent in enumerate(shape)])
        return values.ravel().tolist(), values
    name = rng.choice(["float32", "float32", "float64", "bfloat16", "int16"])
    values = random_values(rng, [extent if rng.random() < 0.7 else 1 for extent in shape], name)
    return awkward(rng, values), values


def draw_case(rng, most):
    source, target = (str(rng.choice(HOT if rng.random() < 0.5 else DTYPES)) for _ in range(2))
    if rng.random() < 0.2 or (source in COMPLEX and target not in COMPLEX):
        target = source
    shape = draw_shape(rng, most)
    values = random_values(rng, [1 if rng.random() < 0.08 else extent for extent in shape], source)
    x, values = np.broadcast_to(awkward(rng, values), shape), np.broadcast_to(values, shape)
    options, axis = {"dtype": target, "saturate": rng.random() < 0.2}, None
    if shape:
        axis = int(rng.integers(len(shape)))
        options["axis"] = axis - len(shape) * int(rng.integers(2))
        if rng.random() < 0.3 and shape[axis]:
            count = rng.integers(1, 6) if rng.random() < 0.8 else shape[axis]
            options["channels"] = rng.integers(-shape[axis], shape[axis], count)
            values = values.take(options["channels"], axis)
    meant = {"subtract": np.array(0.0), "scale": np.array(1.0)}
    for name in meant:
        if rng.random() < 0.3:
            options[name], meant[name] = draw_coefficient(rng, values.shape, axis)
    if meant.keys() & options.keys():
        expected = normalize(values, target, **meant, saturate=options["saturate"])
    else:
        expected = cast(values, target, options["saturate"])
    if shape and rng.random() < 0.5:
        order, labels = rng.permutation(len(shape)), "ABCDE"[: len(shape)]
        options["layout"], expected = f"{labels}->{''.join(labels[k] for k in order)}", expected.transpose(order)
    return x, options, expected


@pytest.mark.parametrize(("cases", "most"), [(700, 6000), (50, 200_000)])
def test_random_conversions(cases, most, isa, set_threads):
    for seed in range(cases):
        rng = np.random.default_rng([seed, most, len(isa)])
        x, options, expected = draw_case(rng, most)
        context = seed, x.dtype, x.shape, x.strides, list(options)
        set_threads(int(rng.integers(1, 5)))
        got = interop.convert(x, **options)
        assert_same_bits(got, expected, context)
        assert got.flags.c_contiguous
        assert got.size == 0 or got.ctypes.data % 64 == 0

        out, buffer = scattered(np.random.default_rng(seed), np.zeros(expected.shape, expected.dtype))
        assert interop.convert(x, **options, out=out) is out
        assert_same_bits(buffer, scattered(np.random.default_rng(seed), expected)[1], context)


def test_random_overlaps(isa, set_threads):
    set_threads(3)
    for seed in range(200):
        rng = np.random.default_rng(seed)
        source, target = (str(name) for name in rng.choice([*HOT, "float64", "int32", "complex64"], 2))
        target = source if source in COMPLEX or rng.random() < 0.4 else target
        side, sizes = int(rng.choice([3, 7, 45, 190])), [numpy_dtype(name).itemsize for name in (source, target)]
        buffer = random_bits(rng, (side * side * max(sizes) + 64,), "uint8")
        forms = [lambda a: a, lambda a: a, lambda a: a, lambda a: a.T, lambda a: a[::-1, ::-1]]
        x, other, out = (
            forms[rng.integers(5)](np.ndarray((side, side), numpy_dtype(name), buffer, rng.choice([0, 0, 0, 4, 64])))
            for name in (source, "float64" if max(sizes) == 8 else source, target)
        )
        picks = rng.permutation(side)
        options, expected = [
            lambda x, _, to, picks: ({"saturate": True}, cast(x, to, True)),
            lambda x, _, to, picks: ({"channels": picks, "axis": 1}, cast(x[:, picks], to)),
            lambda x, other, to, _: ({"subtract": other}, normalize(x, to, other, np.array(1.0))),
            lambda x, other, to, _: ({"scale": other}, normalize(x, to, np.array(0.0), other)),
        ][seed % 4](x, other, target, picks)
        interop.convert(x, out=out, **options)
        assert_same_bits(out, expected, seed)


@pytest.mark.parametrize(
    ("source", "target"),
    [("float32", "int32"), ("float16", "bfloat16"), ("float64", "complex64"), ("complex64", "complex64")],
)
def test_in_place_at_every_tail(source, target, isa):
    values = random_values(np.random.default_rng(4), (100,), source)
    plain, scaled = cast(values, target), normalize(values, target, np.array(1.5), np.array(3.0))
    for count in range(101):
        for options, expected in [({}, plain), ({"subtract": 1.5, "scale": 3}, scaled)]:
            x = values[:count].copy()
            assert_same_bits(interop.convert(x, out=x.view(expected.dtype), **options), expected[:count])


@pytest.mark.parametrize("mode", MODE_BITS)
@pytest.mark.unsanitized
def test_the_callers_float_mode_changes_nothing_and_is_kept(mode, isa, set_threads):
    pairs = [("float32", name) for name in ("bfloat16", "float8_e4m3fn", "float8_e8m0fnu", "float64", "int8", "bool")]
    pairs += [("float32", "float16"), ("float64", "float32"), ("float64", "int32"), ("int64", "float32")]
    for source, target in pairs:
        x = np.resize(ties(source, target)[::5], 60_000)
        expected = cast(x, target), normalize(x, target, np.array(1e-40), np.array(0.1))
        for threads in (1, 4):
            with float_mode(mode):
                set_threads(threads)  # so the workers are born in this mode
                got = interop.convert(x, target), interop.convert(x, target, subtract=1e-40, scale=0.1)
            for result, wanted in zip(got, expected, strict=True):
                assert_same_bits(result, wanted, (source, target, threads))


@pytest.mark.parametrize(
    ("source", "target", "scale"),
    [
        ("float32", "bfloat16", None),
        ("float32", "float8_e5m2", None),
        ("float16", "float32", None),
        ("float32", "float64", None),
        ("uint8", "float32", 0.3),
        ("complex128", "complex128", None),
    ],
)
def test_outputs_large_enough_to_bypass_the_cache(source, target, scale, set_threads):
    set_threads(3)
    row = random_values(np.random.default_rng(5), (4099,), source)
    expected = cast(row, target) if scale is None else normalize(row, target, np.array(0.0), np.array(scale))
    rows = 25 * 2**20 // expected.nbytes
    wanted, buffer = expected.view(np.uint8), np.empty(rows * expected.nbytes + 128, np.uint8)
    for offset, x in [(0, np.tile(row, (rows, 1))), (3, np.broadcast_to(row, (rows, row.size)))]:
        start = offset + -buffer.ctypes.data % 64
        buffer[:] = 0xA5
        inside = buffer[start : start + rows * expected.nbytes]
        interop.convert(x, scale=scale, out=inside.view(expected.dtype).reshape(rows, -1))
        assert (inside.reshape(rows, -1) == wanted).all()
        assert (np.concatenate([buffer[:start], buffer[start + inside.size :]]) == 0xA5).all()


@pytest.mark.parametrize("shape", [(5, 131), (40, 2047), (45_001, 199), (3, 3_000_001)])
@pytest.mark.parametrize("step", [2, 3])
def test_casts_of_rows_with_gaps(shape, step):
    """Short rows are joined into one run, and the cast of a large source fetches the next tile."""
    x = random_bits(np.random.default_rng(5), shape, "bfloat16")[:, ::step]
    out = np.empty(x.shape, np.float32)
    assert_same_bits(interop.convert(x, out=out), interop.convert(x.copy(), "float32"), shape)
    np.testing.assert_array_equal(out, x.astype(np.float32))


def test_large_transpose_into_out():
    x = np.arange(2600 * 2604, dtype=np.uint32).reshape(2600, 2604)
    assert (interop.convert(x.T, out=np.empty(x.T.shape, x.dtype)) == x.T).all()


@pytest.mark.parametrize("shape", [(50, 7), (4, 50, 3), (3, 50, 2, 2), (2, 50, 300)])
def test_channels_from_an_array(shape):
    rng, axis = np.random.default_rng(7), shape.index(50)
    x = random_bits(rng, shape, "float16")
    for picks in (rng.integers(-50, 50, 400), np.arange(49, -1, -1), np.arange(0)):
        assert_same_bits(interop.convert(x, channels=picks, axis=axis), x.take(picks, axis))
    with pytest.raises(TypeError, match="sequence of integers"):
        interop.convert(x, channels=np.ones(50, bool), axis=axis)
    with pytest.raises(IndexError, match="out of range"):
        interop.convert(x, channels=[0, -(2**70)], axis=axis)


def test_a_formula_writes_each_result_in_its_own_strides():
    rng, formula = np.random.default_rng(8), interop.half.fuse(lambda x: (x + 1, x * 2))
    for seed in range(200):
        x = rng.integers(0, 50, rng.integers(2, 9, rng.integers(2, 6))).astype(np.float32)
        places = [scattered(np.random.default_rng([seed, k]), np.zeros_like(x)) for k in range(2)]
        formula(scattered(rng, x)[0], out=tuple(out for out, _ in places))
        for k, expected in enumerate((x + 1, x * 2)):
            assert_same_bits(places[k][1], scattered(np.random.default_rng([seed, k]), expected)[1], seed)


def test_rank_64():
    x = np.arange(4096, dtype=np.int16).reshape((2,) * 12 + (1,) * 52).transpose(np.arange(64) * 5 % 64)
    assert_same_bits(interop.convert(x, "float32", scale=2), x.astype(np.float32) * 2)


@pytest.mark.parametrize("dtype", ["uint8", "float32", "complex128"])
@pytest.mark.parametrize("shape", [(2,) * 14, (3, 2, 2, 3, 2, 5, 2, 3, 2)])
def test_many_short_axes_in_any_order(shape, dtype, isa):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 100, shape).astype(dtype)
    for _ in range(20):
        turned = np.flip(x.transpose(rng.permutation(x.ndim)), int(rng.integers(x.ndim)))
        np.testing.assert_array_equal(interop.contiguous(turned), turned)
        np.testing.assert_array_equal(interop.convert(turned, "complex64"), turned)
        out = np.zeros((*turned.shape, 2), "complex128")[..., 0]
        np.testing.assert_array_equal(interop.convert(turned, out=out), turned)


@pytest.mark.parametrize("name", ONE_OF_EACH_SIZE)
def test_random_permutations_at_guard_pages(name, isa, rooms, set_threads):
    rng, target = np.random.default_rng(6), "complex64" if name in COMPLEX else "float16"
    for _ in range(120):
        set_threads(int(rng.integers(1, 4)))
        weights, size = rng.uniform(0.1, 1, rng.integers(2, 7)), 2 ** rng.uniform(5, 12)
        x = random_bits(rng, tuple(np.maximum(size ** (weights / weights.sum()), 2).astype(int)), name)
        order, last = rng.permutation(x.ndim), slice(*[(None,), (None,), (1, None), (0, None, 2)][rng.integers(4)])

        def form(x, order=order, last=last):
            return x[..., last].transpose(order)

        check_guarded(rooms, x, form(x), form)
        check_guarded(rooms, x, form(cast(x, target)), form)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "int64", "complex128"])
def test_broadcast_numbers_fill_rows_of_any_length(dtype, isa):
    column = np.arange(1, 4, dtype=dtype)[:, None]
    for length in range(1, 200):
        out = np.zeros((3, length + 1), dtype)
        interop.convert(np.broadcast_to(column, (3, length)), out=out[:, :-1])
        assert (out[:, :-1] == column).all()
        assert not out[:, -1].any()
