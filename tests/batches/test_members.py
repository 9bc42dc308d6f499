"""Tests the members of `stack` that are not arrays of their own: numbers, lists, and the rows of columns."""

import enum
import tracemalloc

import jax.numpy as jnp
import numpy as np
import pyarrow
import pytest
import torch
from numpy.testing import assert_array_equal

import interop

ROWS = [[3, 1, 4], [], [1, 5, 9, 2, 6], [5]]


def by_hand(rows, dtype, pad, side="right", most=None, multiple=1):
    rows = [np.asarray(row)[:most] for row in rows]
    room = -(-max(map(len, rows)) // multiple) * multiple
    batch = np.full((len(rows), room, *max(rows, key=np.ndim).shape[1:]), pad, dtype)
    for entry, row in zip(batch, rows, strict=True):
        if len(row):
            entry[slice(len(row)) if side == "right" else slice(room - len(row), None)] = row
    return batch


def arrow_slice(rows, dtype):
    return pyarrow.array([[7], *rows, None], pyarrow.large_list(pyarrow.from_numpy_dtype(dtype)))[1:-1]


FORMS = {
    "lists": lambda rows, dtype: [row.tolist() for row in rows],
    "lists of NumPy's scalars": lambda rows, dtype: [list(row) for row in rows],
    "NumPy": lambda rows, dtype: rows,
    "strided": lambda rows, dtype: [row.repeat(2)[::2] for row in rows],
    "swapped": lambda rows, dtype: [row.astype(row.dtype.newbyteorder()) for row in rows],
    "torch": lambda rows, dtype: [torch.tensor(row) for row in rows],
    "mixed": lambda rows, dtype: [
        (torch.tensor, np.array, lambda row: row.repeat(2)[::2])[index % 3](row) for index, row in enumerate(rows)
    ],
    "Arrow": lambda rows, dtype: pyarrow.array(rows),
    "Arrow, sliced": arrow_slice,
    "Arrow, chunked": lambda rows, dtype: pyarrow.chunked_array([pyarrow.array(rows[:1]), pyarrow.array(rows)[1:]]),
    "Arrow, views": lambda rows, dtype: pyarrow.array(
        rows[::-1], pyarrow.list_view(pyarrow.from_numpy_dtype(dtype))
    ).take(np.arange(len(rows))[::-1]),
}


@pytest.mark.parametrize("form", FORMS)
def test_rows_in_any_form_are_cut_cast_and_padded(form):
    rng = np.random.default_rng(0)
    for _ in range(40):
        source, dtype = rng.choice(["int64", "uint8", "float32"]), rng.choice(["int64", "int16", "float32"])
        count, longest = [(1, 9), (7, 2), (30, 40), (90, 900), (3, 50_000)][
            rng.choice(5, p=[0.2, 0.2, 0.5, 0.05, 0.05])
        ]
        rows = [rng.integers(0, 200, rng.integers(longest)).astype(source) for _ in range(count)]
        pad, side = int(rng.choice([0, 1, -100, 300])), rng.choice(["left", "right"])
        most, multiple, scale = rng.choice([None, 0, 5, 700]), rng.choice([1, 8]), rng.choice([None, None, 2])
        expected = by_hand([row.astype(dtype) * (scale or 1) for row in rows], dtype, pad, side, most, multiple)
        options = {"pad": pad, "pad_side": side, "max_length": most, "pad_multiple": multiple, "scale": scale}
        members = FORMS[form](rows, np.dtype(source))
        assert_array_equal(interop.stack(members, dtype, to="numpy", **options), expected, strict=True)
        out = np.zeros(expected.shape, dtype, order="F")
        assert_array_equal(interop.stack(members, out=out, **options), expected)


class Colour(enum.IntEnum):
    RED = 4


@pytest.mark.parametrize(
    "members",
    [
        [True, False],
        [True, 2, Colour.RED],
        [-(2**63), 2**63 - 1, -1, 2**30, -(2**30)],
        [1, 2.5, True],
        [1, 2j, 0.5],
        [[1, 2], (3, 4.5)],
        [[[1, 2], [3, 4]], [(5, 6), (7, 8)]],
        [[1, np.int64(2)], [3, 4]],
        [np.int64(1), 2],
        [[np.ones(2), np.zeros(2)]],
        range(3),
    ],
    ids=str,
)
def test_numbers_take_the_dtype_that_numpy_gives_them(members):
    assert_array_equal(interop.stack(members, to="numpy"), np.array(members), strict=True)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "int64", "float16", "float64", "complex128", "bfloat16"])
def test_numpy_scalars_keep_their_dtype(dtype):
    values = interop.convert(np.arange(5), dtype)
    assert_array_equal(interop.stack(list(values)), values, strict=True)


def test_an_empty_list_takes_the_form_of_the_others():
    boxes = [[], [[1.5, 2], [3, 4]], []]
    for members in (boxes, [[], np.array(boxes[1]), []], pyarrow.array(boxes)):
        assert_array_equal(interop.stack(members, pad=-1), by_hand(boxes, "float64", -1))
    assert interop.stack([[], []]).shape == (2, 0)


def test_inner_lists_may_differ_between_members():
    members = [[[1, 2, 3]], [[4], [5]]]
    for given in (members, pyarrow.array(members)):
        assert interop.stack(given, pad=0).tolist() == [[[1, 2, 3], [0, 0, 0]], [[4, 0, 0], [5, 0, 0]]]


def test_jax_gets_32_bits_and_no_integer_is_lost():
    assert interop.stack(ROWS, pad=0, to="jax").dtype == jnp.int32
    assert interop.stack([0.1], to="jax").dtype == interop.stack([0.1], scale=2, to="jax").dtype == jnp.float32
    with pytest.raises(OverflowError, match=r"arrays\[1\] holds a value that int32 cannot hold"):
        interop.stack([[1], [2, -(2**31) - 1]], pad=0, to="jax")
    assert interop.stack([[1], [2, 2**31]], pad=0, max_length=1, to="jax").tolist() == [[1], [2]]


def test_a_list_that_an_iterator_refills_keeps_each_value():
    def refilled():
        row = []
        for step in range(3):
            row[:] = [step] * step
            yield row

    assert interop.stack(refilled(), pad=9).tolist() == [[9, 9], [1, 9], [2, 2]]


def test_the_rows_of_one_array_are_members():
    x = np.arange(24).reshape(2, 3, 4)[:, ::-1]
    for given in (x, torch.tensor(x.copy()), interop.view(x), interop.to(x, "arrow")):
        assert_array_equal(
            interop.stack(given, pad=-1, max_length=2, pad_multiple=3), by_hand(x, int, -1, most=2, multiple=3)
        )
    assert type(interop.stack(torch.ones(2, 3))) is torch.Tensor
    assert_array_equal(interop.stack(x[::-1], out=x), np.arange(24).reshape(2, 3, 4)[::-1, ::-1])


def test_the_first_axis_is_cut_and_rounded_wherever_the_layout_puts_it():
    frames = [np.ones((length, 2)) for length in (9, 3)]
    batch = interop.stack(frames, layout="TC->CT", pad=0, max_length=5, pad_multiple=4)
    assert_array_equal(batch, by_hand(frames, float, 0, most=5, multiple=4).transpose(0, 2, 1))


@pytest.mark.parametrize("form", ["lists", "NumPy", "Arrow"])
@pytest.mark.parametrize("dtype", ["int64", "int32"])
def test_padding_makes_no_temporary_and_no_object_for_each_row(form, dtype):
    members = FORMS[form]([np.arange(1000 + row % 9, 1100) for row in range(5000)], None)
    stack, out = interop.stack, np.empty((5000, 100), dtype)
    tracemalloc.start()
    stack(members, pad=0, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500_000


CYCLE = []
CYCLE.append(CYCLE)


@pytest.mark.parametrize(
    ("members", "options", "error", "message"),
    [
        (ROWS, {}, ValueError, r"arrays\[1\] gives shape \(0,\).*pad="),
        ([[1], [2, "secret"]], {"pad": 0}, TypeError, r"arrays\[1\]\[1\]"),
        ([[1], [2, None]], {"pad": 0}, TypeError, r"arrays\[1\]\[1\]"),
        ([[[1]], [[1], [2, 3]]], {"pad": 0}, ValueError, r"arrays\[1\] holds entries of different shapes"),
        ([1, [2]], {"pad": 0}, ValueError, r"arrays\[1\] has rank 1"),
        ([1, []], {"pad": 0}, ValueError, r"arrays\[1\] is empty"),
        ([1, 2**63], {}, OverflowError, r"arrays\[1\] holds an integer that does not fit in int64"),
        ([CYCLE], {}, ValueError, "over 64 deep"),
        ({1: 2}, {}, TypeError, "sequence of arrays"),
        (np.array(1), {}, TypeError, "sequence of arrays"),
        (pyarrow.array([[1], None]), {"pad": 0}, TypeError, r"arrays\[1\] is null"),
        (pyarrow.array([[1], [2, None]]), {"pad": 0}, TypeError, r"arrays\[1\] .* 1 nulls"),
        (pyarrow.table({"ids": ROWS}), {"pad": 0}, TypeError, "Arrow table"),
        (ROWS, {"max_length": 2}, ValueError, "max_length needs pad"),
        (ROWS, {"pad_multiple": 2}, ValueError, "pad_multiple needs pad"),
        (ROWS, {"pad": 0, "max_length": -1}, ValueError, "at least 0"),
        (ROWS, {"pad": 0, "pad_multiple": 0}, ValueError, "at least 1"),
        (ROWS, {"pad": 0, "pad_multiple": 2**62}, OverflowError, "the result"),
        (ROWS, {"pad": 0, "pad_multiple": 4, "shape": 6}, ValueError, "only one of them"),
        ([1, 2], {"pad": 0, "max_length": 1}, ValueError, "first axis"),
        ([1, 2], {"pad": 0, "pad_multiple": 2}, ValueError, "first axis"),
        ([np.ones((4, 4), "u1")], {"pad": 0, "max_length": 1, "resize": (2, 2)}, ValueError, "crop"),
    ],
)
def test_mistakes_are_named(members, options, error, message):
    with pytest.raises(error, match=message) as caught:
        interop.stack(members, **options)
    assert "secret" not in str(caught.value)
