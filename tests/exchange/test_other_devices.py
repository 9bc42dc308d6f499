"""Tests arrays on GPUs other than NVIDIA's, using host arrays that claim to be on such a device."""

import numpy as np
import pytest
import torch

import interop
from support import NUMPY_HAS_DLPACK_1

VALUES = np.arange(6, dtype=np.float32).reshape(2, 3)


class OnOneApi:
    """Exports to the host only when it is asked to, as the array API standard describes."""

    def __dlpack_device__(self):
        return 14, 0

    def __dlpack__(self, *, dl_device=None, **options):
        assert dl_device == (1, 0)
        return VALUES.copy().__dlpack__(**options if NUMPY_HAS_DLPACK_1 else {})


class OnMps(torch.Tensor):
    """Like a tensor on any device that DLPack's table refuses, it has no host storage."""

    def __new__(cls, values=VALUES):
        tensor = cls._make_wrapper_subclass(cls, values.shape, dtype=torch.float32, device="meta")
        tensor.values_on_host = values
        return tensor

    device, is_meta = torch.device("mps", 0), False

    @classmethod
    def __torch_dispatch__(cls, function, types, arguments=(), options=None):
        return cls(arguments[0].values_on_host)

    def cpu(self):
        return torch.tensor(self.values_on_host)


@pytest.fixture(params=[(OnOneApi, "oneAPI device 0"), (OnMps, "mps:0")], ids=["DLPack", "torch"])
def x_and_device(request):
    return request.param[0](), request.param[1]


def test_it_is_downloaded_on_request_and_for_saving(x_and_device, tmp_path):
    x, device = x_and_device
    interop.npy.save(tmp_path / "x.npy", x)
    interop.safetensors.save(tmp_path / "x.safetensors", {"x": x})
    for result in (
        interop.to_numpy(x),
        interop.to([x], "torch", device="cpu")[0],
        interop.to(x, "jax", device="cpu", dtype="float16"),
        interop.npy.load(tmp_path / "x.npy"),
        interop.safetensors.load(tmp_path / "x.safetensors")["x"],
    ):
        assert (interop.view(result).device, result.tolist()) == ("cpu", VALUES.tolist())
    assert interop.explain(x, "numpy").reasons == (f"it is on {device}",)
    with pytest.raises(BufferError, match=device):
        interop.to_numpy(x, copy=False)


def test_any_other_use_names_the_device_and_the_way_out(x_and_device):
    x, device = x_and_device
    for use in (interop.view, interop.convert, interop.to_jax, interop.half.sum, lambda x: interop.to([x], "jax")):
        with pytest.raises(TypeError, match=rf"is on {device}.*interop\.to_numpy"):
            use(x)


def test_its_own_framework_gets_it_back():
    x = OnMps()
    assert interop.to_torch(x) is interop.to([x], "torch", dtype="float32")[0] is x
