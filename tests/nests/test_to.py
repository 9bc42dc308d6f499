"""Tests `interop.to` between the frameworks of the `test` extra."""

import collections
import dataclasses
import io
import types
from typing import Any, NamedTuple

import jax
import numpy as np
import pyarrow as pa
import pytest
import torch
from numpy.testing import assert_array_equal
from PIL import Image

import interop

VALUES = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
KINDS = {"numpy": np.ndarray, "torch": torch.Tensor, "jax": jax.Array, "tensor": interop.Tensor, "arrow": pa.Array}


class Pair(NamedTuple):
    first: Any
    second: Any


@dataclasses.dataclass(frozen=True, slots=True)
class Sample:
    image: Any
    name: str
    count: int = dataclasses.field(init=False, default=7)


@pytest.mark.parametrize("target", KINDS)
@pytest.mark.parametrize("source", KINDS)
def test_an_array_goes_from_any_to_any(source, target):
    result = interop.to(interop.to(VALUES[:, ::-1], source), target)
    assert isinstance(result, KINDS[target])
    assert_array_equal(interop.to_numpy(result), VALUES[:, ::-1], strict=True)


def test_a_nest_is_rebuilt_with_its_types_and_is_not_changed():
    x = VALUES
    nest = collections.OrderedDict(
        a=[x, (x, 1), Pair(x, None)],
        b=collections.defaultdict(list, k=x),
        c=Sample(x, "cat"),
        d=types.MappingProxyType({"k": x}),
        e=collections.UserDict(k=x),
        f=torch.ones(2, 2).max(0),
        g=torch.Size([1, 2]),
    )
    result = interop.to(nest, "torch")
    assert [type(each) for each in (result, *result.values(), *result["a"][1:])] == [
        type(each) for each in (nest, *nest.values(), *nest["a"][1:])
    ]
    leaves = [
        result["a"][0],
        result["a"][1][0],
        result["a"][2].first,
        result["c"].image,
        *(result[k]["k"] for k in "bde"),
    ]
    assert all(leaf is leaves[0] and leaf.data_ptr() == x.ctypes.data for leaf in leaves)
    assert (result["b"]["new"], result["c"].count, result["g"]) == ([], 7, (1, 2))
    assert all(leaf is x for leaf in (nest["a"][0], nest["b"]["k"], nest["c"].image, nest["e"]["k"]))
    assert isinstance(interop.to(nest, "numpy")["f"].indices, np.ndarray)


def test_a_file_of_arrays_becomes_a_dict():
    np.savez(file := io.BytesIO(), a=VALUES, b=VALUES + 1)
    result = interop.to(np.load(io.BytesIO(file.getvalue())), "torch")
    assert {name: leaf[0, 0, 0].item() for name, leaf in result.items()} == {"a": 0, "b": 1}


def test_what_is_no_array_of_numbers_passes_in_a_nest_and_is_refused_alone():
    others = [1, 2.5, True, None, "text", b"bytes", np.array(["a"]), np.array([None]), np.str_("a"), pa.array(["a"])]
    others += [
        object(),
        np.ndarray,
        {1, 2},
        torch.float32,
        jax.random.key(0),
        np.datetime64("2020"),
        pa.array([None], pa.date32()),
    ]
    others += [np.array([1], "timedelta64[s]"), pa.array(["a"]).dictionary_encode(), torch.nn.Linear(1, 1)]
    others += [np.zeros(2, jax.dtypes.float0)]
    assert all(new is old for new, old in zip(interop.to(others, "jax", dtype="bf16"), others, strict=True))
    with pytest.raises(TypeError, match="x must be an array"):
        interop.to(1.5, "jax")
    scalar, image = interop.to([np.float64(2), Image.new("RGB", (3, 2))], "torch")
    assert (scalar.item(), image.shape) == (2, (2, 3, 3))


def test_a_state_dict_keeps_its_ties_and_metadata_both_ways():
    model = torch.nn.Sequential(torch.nn.Embedding(5, 3), torch.nn.BatchNorm1d(3), torch.nn.Linear(3, 5))
    model[2].weight = model[0].weight
    params = interop.to(model.state_dict(), "jax", dtype="bfloat16")
    assert params["0.weight"] is params["2.weight"]
    assert (params["0.weight"].dtype, params["1.num_batches_tracked"].dtype) == ("bfloat16", "int32")
    back = interop.to(params, "torch")
    assert back._metadata == model.state_dict()._metadata
    expected = model[0].weight.bfloat16()
    model.load_state_dict(back)
    assert torch.equal(model[2].weight, expected.float())


def test_views_that_differ_are_not_tied():
    square = VALUES[0, :, :3]
    leaves = [square, square.T, square[:2], square.view(np.int32), square.view(">f4")]
    for leaf, result in zip(leaves, interop.to(leaves, "torch"), strict=True):
        assert_array_equal(result, leaf)


def test_a_float_dtype_casts_only_floats():
    names = ["float16", "bfloat16", "float32", "float64", "int64", "bool", "complex64"]
    results = interop.to([interop.convert(VALUES, name) for name in names], "tensor", dtype=torch.float16)
    assert [result.dtype for result in results] == ["float16"] * 4 + names[4:]


@pytest.mark.parametrize("kind", [np.asarray, torch.tensor])
@pytest.mark.parametrize("target", ["numpy", "torch"])
def test_a_float_dtype_does_not_narrow_a_scalar_in_a_nest(kind, target):
    state = {"step": np.float32(1001), "scale": np.float64(1.3e-8), "half": np.float16(2049), "one": np.ones(1, "f4")}
    state = {name: kind(value) for name, value in state.items()}
    for dtype in ("bfloat16", "float16"):
        moved = interop.to(state, target, dtype=dtype)
        assert [interop.view(leaf).dtype for leaf in moved.values()] == ["float32", "float32", "float16", dtype]
        assert (moved["step"].item(), moved["scale"].item()) == (1001, np.float32(1.3e-8))
    assert interop.view(interop.to(state, target, dtype="float64")["half"]).dtype == "float64"
    assert interop.to(state, target, dtype={"float32": "bfloat16"})["step"].item() == 1000
    assert interop.to(state["step"], target, dtype="bfloat16").item() == 1000


@pytest.mark.parametrize("codes", ["float8_e4m3fn", "int4"])
def test_a_float_dtype_is_refused_for_a_quantised_nest(codes):
    model = {"scale": VALUES, "weight": interop.convert(VALUES, codes)}
    with pytest.raises(ValueError, match=r"x\['weight'\] is .*dtype=\{.*checkpoints\.open"):
        interop.to(model, "numpy", dtype="bfloat16")
    assert interop.to(model, "numpy", dtype={"float32": "float64"})["weight"] is model["weight"]


@pytest.mark.parametrize(
    ("values", "source", "result", "fits"),
    [
        ([-(2**31), 2**31 - 1], "int64", "int32", True),
        ([0, 2**31], "int64", "int32", False),
        ([-1], "int8", "uint64", False),
        ([2**63], "uint64", "int64", False),
        ([255.0], "float32", "uint8", True),
        ([np.nan], "float32", "uint8", False),
        ([65504], "int64", "float16", True),
        ([70000], "int64", "float16", False),
        ([65535], "uint16", "float16", False),
    ],
)
def test_integers_are_never_clamped(values, source, result, fits):
    batch = {"ids": np.array(values, source)}
    if fits:
        assert_array_equal(
            interop.to(batch, "numpy", dtype={source: result})["ids"], np.array(values, result), strict=True
        )
    else:
        with pytest.raises(OverflowError, match=rf"x\['ids'\] holds .* {result}"):
            interop.to(batch, "numpy", dtype={source: result})


def test_jax_gets_narrowed_integers_but_no_narrowed_floats():
    assert [leaf.dtype for leaf in interop.to([np.int64(5), np.uint64(5)], "jax")] == ["int32", "uint32"]
    with pytest.raises(OverflowError):
        interop.to(np.array([2**40]), "jax")
    with pytest.raises(TypeError, match=r"x\[0\] is float64.*dtype="):
        interop.to([np.zeros(1)], "jax")
    with pytest.raises(TypeError, match="jax_enable_x64"):
        interop.explain(np.int64(5), "jax")


def test_copy():
    parameter = torch.nn.Parameter(torch.ones(2))
    assert interop.to([parameter], "torch", dtype="float32", device="cpu", copy=False)[0] is parameter
    for target in KINDS:
        assert not interop.may_share_memory(interop.to(VALUES, target, copy=True), VALUES)
    with pytest.raises(BufferError, match=r"x\[0\] cannot be shared .* cast"):
        interop.to([VALUES], "torch", dtype="float16", copy=False)


def looped():
    nest = {"a": []}
    nest["a"].append(nest)
    return nest


@pytest.mark.parametrize(
    ("error", "words", "x", "options"),
    [
        (ValueError, "holds itself", looped(), {}),
        (ValueError, "target must be one of", VALUES, {"target": "keras"}),
        (ValueError, "device must be", VALUES, {"device": "gpu"}),
        (ValueError, "NumPy has no arrays", VALUES, {"device": "cuda"}),
        (TypeError, "or a mapping", VALUES, {"dtype": "int32"}),
        (TypeError, "imaginary", VALUES, {"dtype": {"complex64": "float32"}}),
        (TypeError, "copy must be", VALUES, {"copy": "yes"}),
        (
            BufferError,
            r"x\['a'\]\[1\]\.second requires grad",
            {"a": [0, Pair(0, torch.ones(1, requires_grad=True))]},
            {},
        ),
        (TypeError, r"x\[0\]\.image is an Arrow array with 1 nulls", [Sample(pa.array([1, None]), "")], {}),
        (
            TypeError,
            r"torch has no float8_e3m4, the dtype of x\[0\]",
            [interop.convert(VALUES, "float8_e3m4")],
            {"target": "torch"},
        ),
        (TypeError, "datetime64", np.array(["2020"], "datetime64[Y]"), {}),
        (TypeError, r"got Linear; give x\.state_dict\(\)", torch.nn.Linear(2, 2), {}),
        (ValueError, r"x\['x x'\] is float32 of shape", {"x x": VALUES}, {"target": "pillow"}),
    ],
)
def test_refusals(error, words, x, options):
    with pytest.raises(error, match=words) as caught:
        interop.to(x, **{"target": "numpy", **options})
    assert caught.type is error


def test_an_error_of_another_library_gets_the_path_as_a_note():
    class Broken:
        def __array__(self, copy=None):
            raise OSError("the disk is gone")

    with pytest.raises(OSError, match="the disk is gone") as caught:
        interop.to({"a": [Broken()]}, "numpy")
    assert caught.value.__notes__ == ["interop.to was reading x['a'][0]"]


def test_of_two_tied_views_the_read_only_one_decides():
    writable = np.zeros(4, "f4")
    frozen = np.broadcast_to(writable, 4)
    for leaves in ([writable, frozen], [frozen, writable]):
        first, second = interop.to(leaves, "torch")
        assert first is second
        assert not interop.may_share_memory(first, writable)


@pytest.mark.parametrize("target", KINDS)
def test_convert_and_stack_take_a_target(target):
    for source in (VALUES, torch.from_numpy(VALUES), jax.device_put(VALUES)):
        for result in (interop.convert(source, "float16", to=target), interop.stack(source, "float16", to=target)):
            assert isinstance(result, KINDS[target])
            assert_array_equal(interop.to_numpy(result), VALUES.astype("f2"), strict=True)


def test_a_target_for_convert_is_checked():
    planes = np.arange(24, dtype=np.uint8).reshape(3, 2, 4)
    assert interop.convert(planes, layout="CHW->HWC", to="pillow").getpixel((1, 0)) == (1, 9, 17)
    assert interop.convert(torch.ones(2), "int4", to="numpy").dtype.name == "int4"
    out = np.zeros_like(VALUES)
    for function in (interop.convert, interop.stack):
        with pytest.raises(ValueError, match="to must be one of"):
            function(VALUES, to="keras")
        with pytest.raises(ValueError, match="only one of them"):
            function(VALUES, to="numpy", out=out)
        with pytest.raises(TypeError, match="jax_enable_x64"):
            function(VALUES, "int64", to="jax")
    assert not out.any()


def test_arrow_as_a_target():
    column, tensors = interop.to(VALUES[0, 0], "arrow"), interop.to(VALUES, "arrow")
    assert (column.type, tensors.type) == (pa.float32(), pa.fixed_shape_tensor(pa.float32(), (3, 4)))
    assert column.buffers()[1].address == tensors.storage.values.buffers()[1].address == VALUES.ctypes.data
    assert_array_equal(tensors.to_numpy_ndarray(), VALUES)
    assert interop.to(VALUES[0, 0] > 1, "arrow").to_pylist() == [False, False, True, True]
    assert interop.to(np.int8(3), "arrow") == pa.scalar(3, pa.int8())
    assert [len(interop.to(np.zeros(shape), "arrow")) for shape in ((0, 3), (3, 0))] == [0, 3]
    with pytest.raises(TypeError, match="Arrow has no bfloat16"):
        interop.to(VALUES, "arrow", dtype="bfloat16")


@pytest.mark.parametrize("mode", ["1", "L", "LA", "RGB", "RGBA", "I", "I;16", "F"])
def test_pillow_both_ways(mode):
    image = Image.fromarray(np.arange(48, dtype=np.uint8).reshape(6, 8) * 5).convert(mode)
    array = interop.to(image, "torch")
    again = interop.to(array, "pillow")
    array.zero_()
    assert (again.mode, again.size, again.tobytes()) == (mode, image.size, image.tobytes())
    assert interop.to(image, "pillow") is image


def test_pillow_takes_labelled_planes_and_refuses_what_is_no_image():
    planes = interop.view(np.arange(24, dtype=np.uint8).reshape(3, 2, 4), layout="CHW")
    assert interop.to(planes, "pillow").getpixel((1, 0)) == (1, 9, 17)
    assert not interop.explain(planes, "pillow").zero_copy
    with pytest.raises(ValueError, match="an image is"):
        interop.to(VALUES, "pillow")
    with pytest.raises(TypeError, match="no mode for float64"):
        interop.to(np.zeros((2, 2)), "pillow")


@pytest.mark.parametrize("kind", ["table", "record_batch"])
def test_an_arrow_table_becomes_a_dict_of_its_columns(kind):
    import pyarrow

    make = getattr(pyarrow, kind)
    table = make({"id": [1, 2], "vector": [[1.0, 2.0], [3.0, 4.0]], "text": ["a", "b"]})
    for result in (
        interop.to(table, "numpy", fields={"vector": {"scale": 2}}),
        interop.to([table], "numpy", fields={(0, "vector"): {"scale": 2}})[0],
    ):
        assert list(result) == ["id", "vector", "text"]
        assert (result["id"].tolist(), result["vector"].tolist()) == ([1, 2], [[2, 4], [6, 8]])
        assert result["text"].to_pylist() == ["a", "b"]
    with pytest.raises(TypeError, match=r"x\['id'\] is an Arrow array with 1 nulls"):
        interop.to(make({"id": [1, None]}), "numpy")
    with pytest.raises(ValueError, match="several columns called 'a'"):
        interop.to(table.rename_columns(["a", "b", "a"]), "numpy")
