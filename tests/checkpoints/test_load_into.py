"""Tests `load_into`, which fills a model's existing arrays from a checkpoint."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from interop import checkpoints
from oracles.checkpoints import make_layer, write_layer, write_model

VALUES = np.arange(12, dtype=np.float32).reshape(3, 4)


def test_a_module_is_filled_and_autograd_notices(tmp_path):
    layer = make_layer("gptq4")
    module = torch.nn.ModuleDict({"layer": torch.nn.Linear(320, 136, bias=False, dtype=torch.bfloat16)})
    version = module.layer.weight._version
    assert checkpoints.open(write_layer(tmp_path, layer)).load_into(module.state_dict()) == ([], [])
    assert torch.equal(module.layer.weight, torch.from_numpy(layer.values).bfloat16())
    assert module.layer.weight._version > version


def test_a_tied_name_is_not_missing(tmp_path):
    table = torch.zeros(3, 4)
    assert checkpoints.open(write_model(tmp_path, {"a": VALUES})).load_into({"b": table.detach(), "a": table}) == (
        [],
        [],
    )
    assert_array_equal(table, VALUES)


def test_without_strict_the_rest_is_loaded(tmp_path):
    model = checkpoints.open(write_model(tmp_path, {"a": VALUES, "b": VALUES, "count": np.array(7)}))
    arrays = {"a": np.zeros((4, 3), np.float16).T, "c": np.zeros(1), "extra_state": None, "count": np.array(0, "i2")}
    assert model.load_into(arrays, strict=False) == (["c", "extra_state"], ["b"])
    assert (arrays["a"].tolist(), arrays["count"]) == (VALUES.tolist(), 7)


@pytest.mark.parametrize(
    ("others", "error", "message"),
    [
        ({"b": None}, TypeError, r"arrays\['b'\] cannot be filled"),
        ({"c": np.zeros(1)}, ValueError, "it lacks 'c'; pass strict=False"),
        ({"b": np.zeros((4, 3))}, ValueError, r"arrays\['b'\] has shape \(4, 3\), but the checkpoint's has \(3, 4\)"),
        ({"b": np.broadcast_to(0.0, (3, 4))}, ValueError, r"arrays\['b'\] cannot be filled: .*read-only"),
        ({"b": np.zeros((3, 4), np.int8)}, TypeError, "int8, which cannot hold the checkpoint's float32"),
        ({"b": torch.zeros(3, 4, requires_grad=True)}, BufferError, "detach"),
        ({"ids": np.zeros(1, np.int8)}, OverflowError, "'ids' holds values from 300"),
    ],
)
def test_nothing_is_written_unless_all_fits(tmp_path, others, error, message):
    model = checkpoints.open(write_model(tmp_path, {"a": VALUES, "b": VALUES, "ids": np.array([300])}))
    arrays = {"a": np.zeros((3, 4)), "b": np.zeros((3, 4)), "ids": np.zeros(1, int)} | others
    with pytest.raises(error, match=message):
        model.load_into(arrays)
    assert not arrays["a"].any()


def test_unused_weights_and_a_module_are_refused(tmp_path):
    model = checkpoints.open(write_model(tmp_path, {f"x{index}": VALUES for index in range(8)}))
    with pytest.raises(ValueError, match=r"no array takes its 'x0', .* and 3 more"):
        model.load_into({})
    with pytest.raises(TypeError, match="state_dict"):
        model.load_into(torch.nn.Linear(1, 1))


def test_one_memory_takes_two_weights_only_if_they_are_equal(tmp_path):
    values = np.arange(3 << 20, dtype=np.float32).reshape(1, -1)
    table, other = np.zeros_like(values), values.copy()
    other[0, -1] = 0
    model = checkpoints.open(write_model(tmp_path, {"a": values, "b": values, "c": other}))
    with pytest.raises(ValueError, match="same memory, but the checkpoint has different values"):
        model.load_into({"a": table, "c": table}, strict=False)
    assert not table.any()
    model.load_into({"a": table, "b": table}, strict=False)
    assert_array_equal(table, values)


@pytest.mark.parametrize(("stored", "dtype"), [(np.float32(70_000), "f2"), (np.float64(1e39), "f4"), (1e39, "c8")])
def test_a_finite_value_does_not_become_infinite(tmp_path, stored, dtype):
    model = checkpoints.open(write_model(tmp_path, {"a": VALUES, "b": np.array([1, stored], type(stored))}))
    arrays = {"a": np.zeros((3, 4), dtype), "b": np.zeros(2, dtype)}
    with pytest.raises(OverflowError, match="the checkpoint's 'b' holds"):
        model.load_into(arrays)
    assert not arrays["a"].any()


def test_a_quantised_value_does_not_become_infinite(tmp_path):
    layer = make_layer("block fp8")
    layer.parts["weight_scale_inv"] *= 1000
    with pytest.raises(OverflowError, match="float16 cannot hold"):
        checkpoints.open(write_layer(tmp_path, layer, dtype="float16")).load_into(
            {"layer.weight": np.zeros((136, 320), "f2")}
        )


@pytest.mark.parametrize(
    "views",
    [
        lambda x: (x[:3, :4], x[2:5, 3:7]),
        lambda x: (x[:3, :4], x[:4, :3].T),
        lambda x: (x[:3, :4], x[2::-1, :4]),
        lambda x: (x[:3, :4], x.view("f2")[:3, 7:11]),
    ],
)
def test_targets_that_overlap_without_being_tied_are_refused(tmp_path, views):
    model, memory = checkpoints.open(write_model(tmp_path, {"a": VALUES, "b": VALUES})), np.zeros((8, 8), "f4")
    with pytest.raises(ValueError, match="share memory without being the same array"):
        model.load_into(dict(zip("ab", views(memory), strict=True)))
    assert not memory.any()


def test_the_slices_of_a_fused_weight_may_interleave(tmp_path):
    fused = torch.zeros(3, 8)
    checkpoints.open(write_model(tmp_path, {"a": VALUES, "b": -VALUES})).load_into(
        {"a": fused[:, :4], "b": fused[:, 4:]}
    )
    assert_array_equal(fused, np.hstack([VALUES, -VALUES]))


@pytest.mark.parametrize(("stored", "own"), [("", "transformer."), ("model.bert.", "")])
def test_names_that_differ_by_a_prefix_get_advice_that_works(tmp_path, stored, own):
    model = checkpoints.open(write_model(tmp_path, {f"{stored}h.{index}.weight": VALUES for index in range(3)}))
    arrays = {f"{own}h.{index}.weight": np.zeros((3, 4)) for index in range(3)}
    with pytest.raises(ValueError, match="differ by the prefix") as caught:
        model.load_into(arrays)
    assert model.load_into(eval(str(caught.value).partition("so pass ")[2])) == ([], [])
