"""Tests the loading of a checkpoint's weights onto a GPU."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import interop
from interop_cuda import empty, to_cuda_buffer
from oracles.checkpoints import BFLOAT16, open_layer, write_model

pytestmark = pytest.mark.usefixtures("_any_schedule")


@pytest.mark.parametrize("scheme", ["awq", "nf4, odd and nested", "nvfp4 experts", "gpt-oss"])
def test_by_every_way_with_the_cpus_bits(tmp_path, scheme):
    weight, values = open_layer(tmp_path, scheme, dtype="bfloat16")
    assert_array_equal(interop.to(weight, "tensor", device="cuda").to_host(), values.astype(BFLOAT16), strict=True)
    assert_array_equal(to_cuda_buffer(weight[..., 5:, :7:-2], "float32").to_host(), values[..., 5:, :7:-2])
    assert_array_equal(to_cuda_buffer(weight, "float32", scale=2).to_host(), 2 * values)
    out = empty(values.shape[::-1], "float16").T
    assert_array_equal(interop.convert(weight, out=out).to_host(), values.astype(np.float16))


def test_block_formats_cross_the_bus_packed(sim, tmp_path):
    weight, values = open_layer(tmp_path, "nvfp4")
    with sim.call_log() as calls:
        interop.to(weight, "tensor", device="cuda")
    assert sum(call.nbytes for call in calls if "HtoD" in call.name) == values.size // 2 + values.size // 16


def test_a_model_on_a_device_is_filled_and_saved(tmp_path):
    values = np.arange(3 << 20, dtype=np.float32).reshape(-1, 1024)
    arrays = {"up_proj.weight": empty(values.shape, "float32")}
    interop.checkpoints.open(write_model(tmp_path, {"up_proj.weight": values})).load_into(arrays)
    for name, source in {"host": {"up_proj.weight": values}, "device": arrays}.items():
        interop.checkpoints.save(tmp_path / name, source, scheme="int4")
    assert (tmp_path / "host/model.safetensors").read_bytes() == (tmp_path / "device/model.safetensors").read_bytes()
