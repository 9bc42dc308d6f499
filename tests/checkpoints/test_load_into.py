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
