"""Tests Arrow arrays as input: which are shared, which cost a copy, and which are refused."""

import itertools

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import interop
from interop._array.tensor import set_copy_observer
from support import INTEGERS


def lists(values, *sizes):
    column = pa.array(values) if isinstance(values, list | np.ndarray) else values
    for size in reversed(sizes):
        column = pa.FixedSizeListArray.from_arrays(column, size)
    return column


@pytest.mark.parametrize("dtype", [*INTEGERS, "float16", "float32", "float64"])
@pytest.mark.parametrize("sizes", [(), (3,), (3, 2)])
def test_slices_are_shared_read_only(dtype, sizes):
    values = np.arange(30).astype(dtype)
    expected = values[6:].reshape(-1, *sizes)[1:3]
    column = lists(pa.array(values)[6:], *sizes)[1:3]
    for x in (column, pa.chunked_array([column[:0], column])):
        tensor = interop.view(x)
        assert (tensor.dtype, tensor.readonly, tensor.data_ptr) == (dtype, True, expected.ctypes.data)
        assert tensor.tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("x", "reason"),
    [
        (pa.chunked_array([lists([1, 2, 3, 4], 2)[1:], lists([5, 6], 2)]), "2 Arrow chunks"),
        (pa.array([True, False, True, True] * 3)[3:], "bits"),
        (lists([True, False, False, True], 2), "bits"),
    ],
)
def test_what_has_no_strided_form_costs_one_copy(x, reason):
    copies = []
    set_copy_observer(lambda nbytes, why: copies.append(why))
    try:
        assert reason in str(interop.explain(x, "torch"))
        assert not copies
        assert interop.to_torch(x).tolist() == interop.contiguous(x).tolist() == x.to_pylist()
        assert interop.to_numpy(x, copy=True).tolist() == x.to_pylist()
        assert len(copies) == 3
    finally:
        set_copy_observer(None)
    for share in (interop.view, lambda x: interop.to_numpy(x, copy=False)):
        with pytest.raises(BufferError, match=reason):
            share(x)


@pytest.mark.parametrize(
    "x",
    [
        pa.array([1, None, 3]),
        pa.chunked_array([[1], [None]], pa.int8()),
        lists([1, None], 2),
        pa.array([[1, 2], None], pa.list_(pa.int8(), 2)),
    ],
)
def test_nulls_are_refused(x):
    with pytest.raises(TypeError, match="1 nulls"):
        interop.to_numpy(x)


def test_nulls_outside_the_slice_do_not_matter():
    assert interop.view(lists([None, 1, 2, 3], 2)[1:]).tolist() == [[2, 3]]


@pytest.mark.parametrize(
    "x",
    [
        pa.array(["a"]),
        pa.array([{"a": 1}]),
        pa.array([1], pa.timestamp("s")),
        pa.array([1]).dictionary_encode(),
        pa.table({"a": [1]}),
    ],
)
def test_other_columns_are_refused(x):
    with pytest.raises(TypeError, match="Arrow"):
        interop.view(x)


def test_empty_columns():
    assert interop.view(pa.chunked_array([], pa.list_(pa.int8(), 3))).shape == (0, 3)
    assert interop.view(pa.array([[], []], pa.list_(pa.int8(), 0))).shape == (2, 0)


@pytest.mark.parametrize("permutation", list(itertools.permutations(range(3))))
def test_fixed_shape_tensors(permutation):
    # Arrow's specification: each is stored row-major in `shape`, and logical axis i is stored axis permutation[i].
    stored = np.arange(96, dtype=np.int32).reshape(4, 2, 3, 4)
    expected = np.stack([each.transpose(permutation) for each in stored])
    kind = pa.fixed_shape_tensor(pa.int32(), (2, 3, 4), permutation=permutation)
    column = pa.ExtensionArray.from_storage(kind, lists(stored.reshape(-1), 24))
    assert interop.view(column[1:]).tolist() == expected[1:].tolist()
    assert interop.to_numpy(pa.chunked_array([column[:1], column[1:]])).tolist() == expected.tolist()
    assert interop.view(lists(column, 2)).tolist() == expected.reshape(2, 2, *expected.shape[1:]).tolist()


def test_a_matrix_becomes_a_plain_list_column():
    matrix = np.arange(6, dtype=np.float32).reshape(2, 3)
    column = interop.to(matrix, "arrow")
    assert (column.type, column.to_pylist()) == (pa.list_(pa.float32(), 3), matrix.tolist())
    assert interop.may_share_memory(column, matrix)


@pytest.mark.neighbours
@pytest.mark.parametrize("reader", ["datasets", "polars"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "int8"])
def test_embeddings_in_parquet_load_in_other_libraries(reader, dtype, tmp_path):
    library = pytest.importorskip(reader)
    embeddings, path = np.arange(-12, 12).reshape(6, 4).astype(dtype), str(tmp_path / "embeddings.parquet")
    pq.write_table(pa.table({"embedding": interop.to(embeddings[::-1], "arrow")}), path)
    if reader == "polars":
        table = library.read_parquet(path)
        rows = table["embedding"].to_list()
    else:
        dataset = library.Dataset.from_parquet(path, cache_dir=str(tmp_path))
        rows, table = dataset[:]["embedding"], dataset.with_format("arrow")[:]
    assert rows == embeddings[::-1].tolist()
    np.testing.assert_array_equal(interop.collate(table, "numpy")["embedding"], embeddings[::-1], strict=True)
