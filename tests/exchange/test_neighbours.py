"""Tests the libraries of the `neighbours` extra as sources and targets. A test is skipped if its library is absent."""

import gc
import itertools
import sys
from importlib.metadata import version

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import interop
from support import DTYPES, bits

pytestmark = pytest.mark.neighbours
VALUES = np.arange(24, dtype=np.float32).reshape(4, 6)
MODULES = {"tensorflow": "tensorflow", "mlx": "mlx.core", "onnxruntime": "onnxruntime"}


def library(name):
    return pytest.fixture(lambda: pytest.importorskip(name))


tf, pd, pl, xr = map(library, ["tensorflow", "pandas", "polars", "xarray"])


@pytest.fixture(params=MODULES)
def target(request):
    pytest.importorskip(MODULES[request.param])
    return request.param


def aligned(values):
    return interop.to_numpy(interop.convert(interop.view(values)))


def assert_is_only_copied(x, expected):
    for refused, error in [
        (lambda: interop.view(x), BufferError),
        (lambda: interop.to_numpy(x, copy=False), BufferError),
        (lambda: interop.convert(expected, out=x), ValueError),
    ]:
        with pytest.raises(error):
            refused()
    assert not interop.explain(x, "numpy").zero_copy
    assert_array_equal(interop.to_numpy(x), expected, strict=True)
    assert_array_equal(interop.convert(x, "float64"), expected)


def test_every_dtype_crosses_with_its_bits_or_is_refused(target):
    crossed = []
    for name in DTYPES:
        x = interop.convert(VALUES / 7 + 1, name)
        try:
            theirs = interop.to(x, target)
        except TypeError as error:
            assert f"has no {name}" in str(error)  # noqa: PT017
            continue
        if (target, name) == ("mlx", "bfloat16") and version("mlx") < "0.32":
            with pytest.raises(TypeError, match=r"from 0\.32 on"):
                interop.to_numpy(theirs)
            theirs = interop.view(theirs.view(sys.modules["mlx.core"].uint16)).reinterpret(name)
        back = interop.to_numpy(theirs)
        assert (back.dtype, back.tobytes()) == (x.dtype, x.tobytes())
        crossed.append(name)
    assert {"bool", "uint64", "bfloat16", "float64"} <= set(crossed)


@pytest.mark.parametrize(
    "view",
    [np.s_[...], np.s_[::-1], np.s_[:, ::2], np.s_[1:], np.s_[0, 1:], np.s_[:0], np.s_[1, 1, ...]],
)
def test_any_view_crosses_and_explain_tells_the_truth(target, view):
    for x in (aligned(VALUES)[view], aligned(VALUES)[view].T):
        theirs = interop.to(x, target)
        assert interop.to(theirs, target) is theirs
        assert_array_equal(interop.to_numpy(theirs + 0 if target == "tensorflow" else theirs), x, strict=True)
        if x.size:
            assert interop.explain(x, target).zero_copy == interop.may_share_memory(theirs, x)


def test_results_are_of_the_arguments_kind_but_for_onnx_runtime(target):
    theirs = interop.to(VALUES, target, dtype="float16")
    kind = interop.Tensor if target == "onnxruntime" else type(theirs)
    for result, expected in [
        (interop.convert(theirs, "float32"), VALUES),
        (interop.to_like(VALUES, theirs), VALUES),
        (interop.stack([theirs]), VALUES[None]),
        (interop.half.add(theirs, 1), VALUES + 1),
        (interop.half.sum(theirs, 0), VALUES.sum(0)),
        (interop.dequantize(interop.quantize(theirs, "int8", 1), 1), VALUES),
    ]:
        assert type(result) is kind
        assert_array_equal(interop.to_numpy(result), expected)
    assert type(interop.convert(VALUES, to=target)) is type(interop.stack([VALUES], to=target)) is type(theirs)
    assert all(type(row) is interop.Tensor for row in interop.split(theirs))


def test_bools_of_any_byte_arrive_as_ones(target):
    mask = aligned(np.full(64, 255, np.uint8)).view(bool)
    mask.flags.writeable = target != "tensorflow"  # so that nothing else calls for a copy
    back = interop.to_numpy(interop.to(mask, target))
    assert (back.dtype, back.view(np.uint8).sum()) == (bool, 64)


def test_batches_from_one_buffer_keep_their_values_in_tensorflow(tf):
    buffer = aligned(np.zeros(1024, "f4"))
    batches = [interop.to(np.add(0, step, out=buffer), "tensorflow") for step in range(3)]
    assert [batch[0].numpy() for batch in batches] == [0, 1, 2]
    assert interop.may_share_memory(interop.to(buffer, "tensorflow", copy=False), buffer)


def test_an_mlx_array_is_host_memory_even_where_it_says_metal():
    mx = pytest.importorskip("mlx.core", minversion="0.32")

    class OnAMac(mx.array):
        def __dlpack_device__(self):
            return 8, 0

        def __dlpack__(self, *, dl_device=None):
            assert dl_device == (1, 0)
            return super().__dlpack__(dl_device=dl_device)

    assert interop.to_torch(OnAMac([1.5], mx.bfloat16)).tolist() == [1.5]


def test_a_refilled_pandas_column_is_copied_for_jax(pd):
    column, batches = pd.Series(aligned(np.zeros(64, "f4")), copy=False), []
    for step in range(3):
        column.iloc[:] = step
        batches.append(interop.to(column, "jax"))
    assert [batch[0].item() for batch in batches] == [0, 1, 2]


def test_text_passes_through_a_nest_even_with_copy_false(pd, pl, tf):
    texts = [pl.Series(["a"]), pd.DataFrame({"a": ["x"], "b": [1]}), tf.ragged.constant([["a"], []])]
    texts += [np.ma.masked_array(["a"], [True])]
    assert all(new is old for new, old in zip(interop.to(texts, "torch", copy=False), texts, strict=True))


def test_dates_of_data_frames_pass_through_a_nest(pd, pl):
    days = pd.Series(pd.to_datetime(["2020-01-01", None]))
    columns = [days, days.dt.tz_localize("UTC"), days.dt.to_period("D"), days - days, pl.Series(days.to_numpy())]
    assert all(new is old for new, old in zip(interop.to(columns, "torch"), columns, strict=True))


def test_a_session_takes_an_ort_value():
    ort = pytest.importorskip("onnxruntime")
    from onnxruntime.datasets import get_example

    session, x = ort.InferenceSession(get_example("mul_1.onnx")), VALUES[:3, :2]
    (y,) = session.run_with_ort_values(None, interop.to({"X": x}, "onnxruntime"))
    assert_array_equal(interop.to_torch(y), session.run(None, {"X": x.copy()})[0])


def test_an_ort_value_is_kept_alive():
    ort = pytest.importorskip("onnxruntime")
    array = interop.to_numpy(ort.OrtValue.ortvalue_from_numpy(np.full(1000, 7, "f4")))
    gc.collect()
    reusers = [np.zeros(1000, "f4") for _ in range(8)]
    assert (array == 7).all()
    assert not any(np.shares_memory(array, each) for each in reusers)


def test_tensorflows_memory_is_read_only(tf):
    interop.to_torch(tf.constant(3.0)).add_(10)
    assert tf.constant(3.0).numpy() == 3
    assert interop.view(tf.constant(VALUES)).readonly


def test_what_tensorflow_cannot_export(tf):
    for x in (tf.constant(["a"]), tf.sparse.from_dense(VALUES), tf.ragged.constant([[1], [2, 3]])):
        with pytest.raises(TypeError, match="TensorFlow"):
            interop.to_numpy(x)
    with pytest.raises(TypeError, match=r"tf\.function"):
        tf.function(interop.to_numpy, autograph=False)(tf.constant(1.0))
    text = tf.constant(["a"])
    assert interop.to([text], "numpy")[0] is text


def test_variables_are_only_copied(tf):
    assert_is_only_copied(tf.Variable(VALUES), VALUES)
    assert isinstance(interop.convert(tf.Variable(VALUES), "bfloat16"), tf.Tensor)
    assert_is_only_copied(pytest.importorskip("keras").Variable(VALUES), VALUES)


def test_their_dtypes_are_understood(tf):
    assert interop.DType(tf.bfloat16) == interop.DType(pytest.importorskip("mlx.core").bfloat16) == "bfloat16"


@pytest.mark.parametrize("dtype", ["Int64", "UInt8", "Float32", "boolean", "int64[pyarrow]", "category"])
def test_pandas_nulls_are_refused_and_full_columns_read(pd, dtype):
    holed = pd.Series([1, None], dtype=dtype)
    for x in (holed, holed.array, pd.Index(holed), pd.DataFrame({"a": [1.0, 2.0], "b": holed})):
        with pytest.raises(TypeError, match="1 nulls"):
            interop.convert(x, "int64")
    assert interop.convert(pd.Series([1, 0], dtype=dtype), "int64").tolist() == [1, 0]


def test_pandas_values_are_exact_and_nan_is_a_number(pd):
    assert interop.to_numpy(pd.Series([2**53 + 1], dtype="Int64")).tolist() == [2**53 + 1]
    assert np.isnan(interop.to_numpy(pd.Series([np.nan]), copy=False)).all()


def test_frames_of_mixed_columns(pd, pl):
    for frame in (pd.DataFrame, pl.DataFrame):
        assert interop.convert(frame({"a": [1.5], "b": [True]}), "float32").tolist() == [[1.5, 1]]
        with pytest.raises(TypeError):
            interop.convert(frame({"a": [1.5], "b": ["x"]}))
    assert_is_only_copied(pd.DataFrame({"a": [1.5], "b": [2]}), np.array([[1.5, 2]]))
    text = pd.Series(["a", None])
    assert interop.to([text], "torch")[0] is text


@pytest.mark.parametrize("other", [np.float64([0.5, 1]), np.float32([0.5, 1]), np.int64([-1, 1])], ids=str)
@pytest.mark.parametrize("last", [2**53 + 1, 2**63 - 1, 2**64 - 1])
def test_a_frame_whose_matrix_would_change_an_integer_is_refused(pd, pl, other, last):
    dtype = np.uint64 if other.dtype == np.int64 or last >= 2**63 else np.int64
    columns = {"score": other, "id": np.array([2**53, last], dtype)}
    frames = [pd.DataFrame(columns), pd.DataFrame(columns).convert_dtypes(), pl.DataFrame(columns)]
    for frame in (*frames, frames[-1].to_struct()):
        for use in (interop.to_numpy, interop.pack, lambda frame: interop.to({"table": frame}, "torch")):
            with pytest.raises(ValueError, match=r"column 1 \('id'\) of x.* would change in float64"):
                use(frame)
        assert interop.to_numpy(frame[:1]).tolist() == [[other[0], 2**53]]


@pytest.mark.parametrize("rows", [0, 3, 9000])
def test_mixed_columns_get_numpys_common_dtype(pd, pl, rows):
    dtypes = ["bool", "int8", "uint8", "int16", "uint32", "int64", "uint64", "float32", "float64"]
    for names in itertools.combinations(dtypes, 2):
        columns = {name: (np.arange(rows) % 100 - 3 * name.startswith(("i", "f"))).astype(name) for name in names}
        for frame in (pd.DataFrame(columns), pl.DataFrame(columns)):
            matrix = interop.to_numpy(frame)
            assert_array_equal(matrix, np.stack(list(columns.values()), 1), strict=True)
            assert matrix.flags.writeable
    ids = pd.DataFrame({"score": np.zeros(rows + 1), "id": [0] * rows + [-(2**24) - 1]})
    with pytest.raises(ValueError, match=r"'id'.*would change in float32"):
        interop.to(ids, "numpy", dtype="float32")


def test_a_frame_of_one_dtype_is_shared_only_if_it_is_one_block(pd):
    frame = pd.DataFrame(np.arange(6.0).reshape(3, 2))
    assert np.shares_memory(interop.to_numpy(frame, copy=False), frame.to_numpy())
    frame[2] = 7.0
    assert_is_only_copied(frame, np.array([[0, 1, 7.0], [2, 3, 7], [4, 5, 7]]))


def test_the_dates_of_a_polars_frame_never_become_numbers(pl):
    frame = pl.DataFrame({"day": np.array(["2020-01-01"], "M8[D]"), "count": [1]})
    with pytest.raises(TypeError, match=r"column 0 \('day'\)"):
        interop.to_numpy(frame)
    assert interop.to([frame], "numpy")[0] is frame


def test_a_polars_column_of_tensors_keeps_their_shape(pl):
    values = VALUES.reshape(2, 3, 4)
    for expected in (values, values.transpose(0, 2, 1)):
        storage = pa.FixedSizeListArray.from_arrays(values.reshape(-1), 12)
        kind = pa.fixed_shape_tensor(pa.float32(), (3, 4), permutation=None if expected is values else (1, 0))
        column = pa.ExtensionArray.from_storage(kind, storage)
        assert_array_equal(interop.to_numpy(pl.Series(column)), expected, strict=True)
        assert_array_equal(interop.to_numpy(pl.Series(column)[1:]), expected[1:], strict=True)
        assert_array_equal(interop.to_numpy(pl.Series(pa.FixedSizeListArray.from_arrays(column, 2))), expected[None])
    assert pl.Series(interop.to(VALUES, "arrow")).dtype == pl.Array(pl.Float32, 6)


def test_polars_nulls_and_lists(pl):
    nested = pl.Series([[1, None]], dtype=pl.Array(pl.Int64, 2))
    for x in (pl.Series([2**53 + 1, None]), pl.DataFrame({"a": [1.0, None]}), nested, pl.Series([[1, None]])):
        with pytest.raises(TypeError, match="1 nulls"):
            interop.to_numpy(x)
    assert interop.to_numpy(pl.Series([[1, 2], [3, 4]])).tolist() == [[1, 2], [3, 4]]


def test_xarray_is_shared_only_where_it_has_memory(xr, pd):
    array = xr.DataArray(VALUES.copy())
    interop.convert(VALUES, scale=2, out=array)
    assert_array_equal(array, 2 * VALUES)
    assert_is_only_copied(array.chunk(2), 2 * VALUES)
    with pytest.raises(TypeError, match="nulls"):
        interop.to_numpy(xr.DataArray(pd.array([1, None], "Int64").astype("category")))


def test_datasets_in_files_are_only_copied(tmp_path):
    with pytest.importorskip("h5py").File(tmp_path / "a.h5", "w") as file:
        assert_is_only_copied(file.create_dataset("a", data=VALUES), VALUES)
        assert_array_equal(interop.to(file, "torch")["a"], VALUES)
    assert_is_only_copied(pytest.importorskip("zarr").array(VALUES), VALUES)


def test_a_netcdf_variable_is_read_unless_it_has_gaps(tmp_path):
    with pytest.importorskip("netCDF4").Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("x", 6)
        variable = file.createVariable("v", "f4", ("x",))
        variable[:5] = VALUES[0, :5]
        with pytest.raises(TypeError, match="hides 1 elements"):
            interop.to_numpy(variable)
        variable[5] = 5
        assert_is_only_copied(variable, VALUES[0])


def test_astropys_masks():
    masked = pytest.importorskip("astropy.utils.masked").Masked
    with pytest.raises(TypeError, match="hides 1 elements"):
        interop.to_torch(masked([1, -999], mask=[0, 1]))
    assert_array_equal(bits(interop.to_numpy(masked(VALUES))), bits(VALUES))


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_float_dtype_does_not_round_a_frames_integers(library):
    frame = pytest.importorskip(library).DataFrame({"score": [0.5, 1.5], "id": [3, 257]})
    assert interop.to(frame, "numpy", dtype="float16").tolist() == [[0.5, 3], [1.5, 257]]
    with pytest.raises(ValueError, match=r"'id'.*would change in bfloat16"):
        interop.to(frame, "numpy", dtype="bfloat16")
