"""Tests the interface for users' Cython extensions, by building the convolution example of the docs."""

import importlib.util
import os
import shutil
import subprocess
import sys
from importlib.machinery import EXTENSION_SUFFIXES

import jax.numpy as jnp
import numpy as np
import pytest
import torch

import interop
from interop._cython import readable, writable
from support import ROOT, needs_cc

pytestmark = [needs_cc, pytest.mark.unsanitized]

RAMP = np.arange(40, dtype=np.float32).reshape(5, 8)
KERNEL = np.arange(1, 10, dtype=np.float32).reshape(3, 3)


@pytest.fixture(scope="module")
def convolve(tmp_path_factory):
    folder = shutil.copytree(ROOT / "docs/examples/dilated_conv", tmp_path_factory.mktemp("cython") / "example")
    search_path = os.pathsep.join(filter(None, [interop.get_include(), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"CFLAGS": "-O0", "PYTHONPATH": search_path}
    subprocess.run([sys.executable, "setup.py", "-q", "build_ext", "-i"], cwd=folder, env=environment, check=True)
    spec = importlib.util.spec_from_file_location("dilated_conv", next(folder.glob(f"*{EXTENSION_SUFFIXES[0]}")))
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.dilated_conv3x3


@pytest.mark.parametrize("kind", [np.asarray, torch.tensor, jnp.asarray, interop.view])
def test_worked_convolution(convolve, kind):
    image = kind(RAMP)
    assert convolve(image, np.ones((3, 3)), 2).tolist() == [[162, 171, 180, 189]]
    result = convolve(image, KERNEL, 2)
    assert (type(result), result.tolist()) == (type(image), [[1110, 1155, 1200, 1245]])


def test_any_strides_and_dtype(convolve):
    x = np.random.default_rng(0).integers(0, 99, (11, 14)).astype("f4")
    packed = np.zeros(x.shape, "u1,f4")["f1"]
    packed[...] = x
    for image in (x[::-1, ::2], x.T, np.broadcast_to(x[0], x.shape), packed, x.astype(">f4"), x.astype("u1")):
        dense = torch.tensor(image.tolist(), dtype=torch.float32)
        expected = torch.nn.functional.conv2d(dense[None], torch.tensor(KERNEL)[None, None], dilation=2)[0]
        assert convolve(image, KERNEL, 2).tolist() == expected.tolist()


def test_errors_reach_python(convolve):
    with pytest.raises(TypeError, match="must be an array"):
        convolve("image", KERNEL)
    with pytest.raises(ValueError, match="dimensions"):
        convolve(RAMP[0], KERNEL)
    with pytest.raises(ValueError, match="dilation"):
        convolve(RAMP, KERNEL, 3)


def test_matching_memory_is_shared_and_narrow_floats_come_as_bits():
    x = torch.ones(4, 2, dtype=torch.bfloat16).T
    assert interop.may_share_memory(readable(x, "bfloat16"), x)
    assert memoryview(readable(x, "bfloat16")).tolist() == [[0x3F80] * 4] * 2
    writable(x, "bfloat16")[0, 0] = 0x4000
    assert (x[0, 0].item(), x._version) == (2, 1)


@pytest.mark.parametrize(
    ("out", "error", "message"),
    [
        (np.zeros(2), ValueError, "dtype float64"),
        (np.broadcast_to(np.float32(0), 2), ValueError, "read-only"),
        (np.zeros(2, "u1,f4")["f1"], BufferError, "misaligned"),
        (np.zeros(2, ">f4"), ValueError, "byte order"),
    ],
)
def test_writable_never_copies(out, error, message):
    with pytest.raises(error, match=message):
        writable(out, "float32")


def test_writable_takes_what_numpy_calls_aligned():
    wide = np.zeros(5, np.float64)
    wide = wide[1:] if wide.ctypes.data % 16 == 0 else wide[:-1]
    row = np.lib.stride_tricks.as_strided(np.zeros(3, np.float32), (1, 3), (5, 4))
    for out in (wide.view(np.complex128), row):
        assert interop.may_share_memory(writable(out, out.dtype), out)


def test_readable_never_rounds_to_integers_or_clamps_them():
    with pytest.raises(TypeError, match="float64, but int64"):
        readable(np.array([1.5, 2.7, np.nan]), "int64")
    for values in ([300], [-1]):
        with pytest.raises(OverflowError, match="uint8"):
            readable(np.array(values), "uint8")
    assert readable(np.array([255, 0]), "uint8").tolist() == [255, 0]


@pytest.mark.parametrize("share", [readable, writable])
def test_a_memoryview_stops_torch_from_freeing_its_memory(share):
    x = torch.ones(4)
    share(x, "float32")
    assert not x.untyped_storage().resizable()
