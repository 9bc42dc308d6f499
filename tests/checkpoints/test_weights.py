"""Tests a Weight's values in every scheme, dtype and slice, and how the rest of the library reads a Weight."""

import os
import pickle
import pickletools
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import interop
from interop import checkpoints
from oracles.checkpoints import BFLOAT16, SCHEMES, make_layer, open_layer, write_layer, write_model
from support import FIXTURES, needs_linux, numpy_dtype

EXPECTED_VALUES = sorted((FIXTURES / "checkpoints").glob("*/expected.npz"))
each_scheme = pytest.mark.parametrize("scheme", SCHEMES)


def assert_same_bits(got, expected):
    got, expected = interop.to_numpy(got), np.asarray(expected)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    assert got.tobytes() == expected.tobytes()


def random_index(rng, shape):
    def for_axis(extent):
        if rng.random() < 0.2 and extent:
            return int(rng.integers(-extent, extent))
        start, stop = (None if rng.random() < 0.4 else int(rng.integers(-extent - 2, extent + 2)) for _ in range(2))
        return slice(start, stop, [None, None, None, 2, -1, -3, 37][rng.integers(7)])

    index = list(map(for_axis, shape))
    if index and rng.random() < 0.3:
        index[rng.integers(len(index))] = ...
    if rng.random() < 0.3:
        index.insert(rng.integers(len(index) + 1), None)
    return tuple(index)


@pytest.mark.usefixtures("isa")
@each_scheme
def test_values_are_decoded_in_float32_and_rounded_once(tmp_path, scheme):
    weight, values = open_layer(tmp_path, scheme, torch_dtype="bfloat16")
    assert (weight.shape, weight.ndim, weight.dtype) == (values.shape, values.ndim, "bfloat16")
    assert_same_bits(np.asarray(weight), values.astype(BFLOAT16))
    for dtype in ("float32", "float16", "float64", "float8_e5m2"):
        assert_same_bits(interop.convert(weight, dtype), values.astype(numpy_dtype(dtype)))


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("groups", [1, 32, 33, 256, 257])
def test_shuffled_columns_in_any_number_of_groups(tmp_path, groups):
    weight, values = open_layer(tmp_path, "gptq4, shuffled", (8, 32 * groups))
    assert_same_bits(np.asarray(weight), values)


@pytest.mark.parametrize("expected", EXPECTED_VALUES, ids=lambda path: path.parent.name)
def test_what_gptqmodel_autoawq_and_modelopt_wrote(expected):
    model = checkpoints.open(expected.parent)
    assert model.scheme == expected.parent.name.partition("_")[0]
    with np.load(expected) as values:
        assert sorted(model) == sorted(values)
        for name, weight in model.items():
            assert_array_equal(np.asarray(weight), values[name], strict=True)


@each_scheme
def test_any_slice_into_any_strides(tmp_path, scheme):
    weight, values = open_layer(tmp_path, scheme)
    rng = np.random.default_rng(1)
    for _ in range(40):
        sliced, expected = weight, values
        for _ in range(rng.integers(1, 3)):
            index = random_index(rng, expected.shape)
            sliced, expected = sliced[index], np.asarray(expected[index])
        assert_same_bits(np.asarray(sliced), expected)
        out = np.zeros((*expected.shape[::-1], 2), np.float32)[..., 1].T
        assert interop.convert(sliced, out=out) is out
        assert_same_bits(out, expected)


@pytest.mark.parametrize("shape", [(), (0,), (5, 0), (7,), (3, 4, 5, 3), (3, 700, 900)], ids=str)
def test_slices_of_a_plain_tensor(tmp_path, shape):
    rng = np.random.default_rng(2)
    values = np.asarray(rng.integers(-1000, 1000, shape, np.int16))
    weight = checkpoints.open(write_model(tmp_path, {"before": np.ones(3, np.uint8), "x": values}))["x"]
    assert (weight.dtype, weight.format) == ("int16", "int16")
    for index in [(), *(random_index(rng, shape) for _ in range(60))]:
        assert_same_bits(np.asarray(weight[index]), values[index])
        assert_same_bits(interop.convert(weight[index], "float32"), values[index].astype(np.float32))


@pytest.mark.slow
@pytest.mark.unsanitized
@pytest.mark.parametrize(
    "scheme", ["awq", "gptq4", "packed int4 with zeros", "nf4, odd and nested", "block fp8", "nvfp4"]
)
def test_a_weight_of_many_pieces_takes_little_memory(tmp_path, scheme):
    weight, values = open_layer(tmp_path, scheme, (2304, 4480))
    outs = np.zeros(values.shape, BFLOAT16), np.zeros(values.shape[::-1]).T
    tracemalloc.start()
    for out in outs:
        interop.convert(weight, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 24e6
    assert all(np.array_equal(out, values.astype(out.dtype)) for out in outs)


@pytest.mark.usefixtures("isa")
def test_special_scales_and_codes_give_the_positive_nan(tmp_path):
    layer = make_layer("float8 by channel", (4, 100))
    layer.parts["weight_scale"][:3, 0], layer.parts["weight"][:, 5:7] = (-np.nan, -np.inf, 0), (0, -np.nan)
    (weight,) = checkpoints.open(write_layer(tmp_path, layer)).values()
    with np.errstate(invalid="ignore"):
        expected = layer.parts["weight"].astype(np.float32) * layer.parts["weight_scale"].astype(np.float32)
    assert_same_bits(np.asarray(weight), np.where(np.isnan(expected), np.float32("nan"), expected))


@pytest.mark.parametrize("scheme", ["awq", "gptq3", "gptq8"])
def test_transposed_codes_of_several_tasks_each_way(tmp_path, scheme):
    weight, expected = open_layer(tmp_path, scheme, (288, 4224))
    for index in (np.s_[:], np.s_[131:, 2000:], np.s_[8:9], np.s_[:, 4223:]):
        assert_same_bits(interop.convert(weight[index], "float32", to="numpy"), expected[index])


@needs_linux
@pytest.mark.unsanitized
@pytest.mark.parametrize("scheme", ["awq", "packed int4", "nvfp4", "nf4"])
@pytest.mark.parametrize(
    ("shape", "index"), [((16384, 128), np.s_[2048:4096]), ((64, 16384), np.s_[:, 2048:4096])], ids=["rows", "columns"]
)
def test_a_slice_reads_only_its_share_of_the_file(tmp_path, scheme, shape, index):
    """The slice is an eighth. Rows under a page apart, such as those of the scales, are read with their gaps."""

    def bytes_read():
        return int(Path("/proc/self/io").read_text().split()[1])

    if not os.path.exists("/proc/self/io"):
        pytest.skip("this kernel does not count a process's reads")
    weight, _ = open_layer(tmp_path, scheme, shape)
    np.asarray(weight[index])
    before = bytes_read()
    np.asarray(weight[index])
    assert bytes_read() - before < (tmp_path / "model.safetensors").stat().st_size / 4


def test_to_gives_a_dict_of_the_frameworks_arrays(tmp_path):
    import jax
    import torch

    layer = make_layer("awq")
    layer.parts["bias"] = np.float16([1, 2])
    model = checkpoints.open(write_layer(tmp_path, layer, dtype="float16"))
    for target, kind in {
        "torch": torch.Tensor,
        "jax": jax.Array,
        "numpy": np.ndarray,
        "tensor": interop.Tensor,
    }.items():
        arrays = interop.to(model, target, dtype="bfloat16")
        assert (type(arrays), sorted(arrays)) == (dict, ["layer.bias", "layer.weight"])
        assert all(isinstance(array, kind) for array in arrays.values())
        assert_same_bits(arrays["layer.weight"], layer.values.astype(BFLOAT16))
    assert_same_bits(interop.to_torch(model["layer.weight"]), layer.values.astype(np.float16))


def test_integers_are_narrowed_only_if_they_fit(tmp_path):
    model = checkpoints.open(write_model(tmp_path, {"ids": np.arange(3), "large": np.array([2**40])}))
    assert interop.to(model["ids"], "jax").dtype == np.int32
    with pytest.raises(OverflowError, match="large"):
        interop.to(model, "jax")


def test_every_function_reads_a_weight(tmp_path):
    weight, values = open_layer(tmp_path, "gptq4", dtype="bfloat16")
    rounded = values.astype(BFLOAT16)
    assert_same_bits(interop.half.gelu(weight), interop.half.gelu(rounded))
    assert_same_bits(interop.contiguous(weight), rounded)
    assert_same_bits(interop.split(weight)[3], rounded[3])
    assert_same_bits(interop.stack([weight[0], weight[1]]), rounded[:2])
    assert_same_bits(interop.stack([weight[0], weight[1]], "float32"), values[:2])
    assert_same_bits(interop.convert(weight, "float16", layout="NK->KN", scale=3), (3 * values.T).astype(np.float16))
    assert_same_bits(interop.blocks.encode(weight, "mxfp4")[0], interop.blocks.encode(rounded, "mxfp4")[0])
    assert_same_bits(np.array(weight, np.float32), values)
    assert interop.is_row_major(weight)
    assert interop.explain(weight, "torch").reasons == ("it is yet to be read from its file",)
    interop.safetensors.save(tmp_path / "copy", {"x": weight})
    assert_same_bits(interop.safetensors.load(tmp_path / "copy")["x"], rounded)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (interop.view, BufferError, "yet to be read"),
        (lambda weight: interop.to(weight, "torch", copy=False), BufferError, "yet to be read"),
        (lambda weight: np.asarray(weight, copy=False), BufferError, "yet to be read"),
        (lambda weight: interop.convert(np.ones(weight.shape), out=weight), ValueError, "cannot be written"),
        (lambda weight: interop.convert(weight, out=np.ones(3)), ValueError, "out has shape"),
        (lambda weight: weight[136], IndexError, "out of range"),
        (lambda weight: weight[0, 0, 0], IndexError, "too many"),
        (lambda weight: weight[[1, 2]], TypeError, "read it first"),
        (lambda weight: weight[True], TypeError, "read it first"),
    ],
)
def test_what_a_weight_refuses(tmp_path, call, error, message):
    with pytest.raises(error, match=message):
        call(open_layer(tmp_path, "nf4")[0])


@each_scheme
def test_a_pickle_holds_a_path_and_offsets_and_names_only_public_modules(tmp_path, scheme, monkeypatch):
    layer = make_layer(scheme)
    write_layer(tmp_path / "model", layer)
    monkeypatch.chdir(tmp_path)
    model = checkpoints.open("model")
    pickled = pickle.dumps([model, next(iter(model.values()))[1:, ::2]])
    monkeypatch.chdir(tmp_path / "model")
    twin, sliced = pickle.loads(pickled)
    assert len(pickled) < 2000
    modules = {text for _, text, _ in pickletools.genops(pickled) if str(text).startswith("interop")}
    assert modules == {"interop.checkpoints", "interop._pickling"}
    assert (twin.scheme, twin.config) == (model.scheme, model.config)
    assert_same_bits(np.asarray(*twin.values()), layer.values)
    assert_same_bits(np.asarray(sliced), layer.values[1:, ::2])


@pytest.mark.parametrize("change", ["shortened", "rewritten", "deleted"])
def test_a_file_that_changes_is_named(tmp_path, change):
    file = write_model(tmp_path, {"x": np.ones(10**5)}) / "model.safetensors"
    os.utime(file, (0, 1e9))
    weight = checkpoints.open(tmp_path)["x"]
    if change == "shortened":
        os.truncate(file, 1000)
    elif change == "rewritten":
        write_model(tmp_path, {"x": np.zeros(10**5)})
    else:
        file.unlink()
    with pytest.raises(ValueError, match=r"model\.safetensors (has changed|is gone)"):
        np.asarray(weight)


@needs_linux
def test_no_file_stays_open_or_mapped(tmp_path):
    weight, _ = open_layer(tmp_path, "awq")
    np.asarray(weight)
    assert str(tmp_path) not in Path("/proc/self/maps").read_text()
    assert not [link for link in Path("/proc/self/fd").iterdir() if str(tmp_path) in os.path.realpath(link)]


def test_unscaled_fp8_weights_are_cast_by_to(tmp_path):
    stored = np.float32([[1.5, -448]]).astype("float8_e4m3fn")
    model = checkpoints.open(write_model(tmp_path, {"x": stored}))
    for cast in (interop.to(model, "numpy", dtype="bfloat16")["x"], interop.to(model["x"], "numpy", dtype="bfloat16")):
        assert (cast.dtype.name, cast.tolist()) == ("bfloat16", [[1.5, -448]])
    assert interop.to(model, "numpy")["x"].dtype == interop.to(stored, "numpy", dtype="bfloat16").dtype == stored.dtype
    with pytest.raises(ValueError, match="looks quantised"):
        interop.to({"x": stored}, "numpy", dtype="bfloat16")
