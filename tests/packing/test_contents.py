"""Tests which contents `pack` accepts, and what `to` makes of the result."""

import collections
import dataclasses
import pickle
import types

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import interop
from packing.batches import LARGE, make
from support import DTYPES, numpy_dtype, run_python

Pair = collections.namedtuple("Pair", "first second")
each_size = pytest.mark.parametrize("size", [10, LARGE], ids=["small", "large"])


@dataclasses.dataclass
class Sample:
    pixels: object
    name: str


@each_size
def test_a_nest_of_several_frameworks_comes_back_whole(size):
    import jax.numpy as jnp
    import torch

    values = np.arange(size, dtype=np.float32)
    nest = {
        "sample": Sample(torch.from_numpy(values).bfloat16(), "cat"),
        "pair": Pair(jnp.asarray(values), np.float32(2)),
        "queue": collections.deque([values[::-1], None], maxlen=3),
        "proxy": types.MappingProxyType({"swapped": values.astype(">f4")}),
        "space": types.SimpleNamespace(words=np.array(["a", "bc"]), empty=np.zeros((0, 3)), raw=b"raw", set={1}),
        "labelled": interop.view(values.reshape(2, -1), layout="HW").T,
    }
    packed = interop.pack(nest)
    got = interop.to(packed, "numpy")
    assert (type(got["sample"]), got["sample"].name) == (Sample, "cat")
    assert_array_equal(got["sample"].pixels, values.astype(numpy_dtype("bfloat16")), strict=True)
    assert_array_equal(got["pair"].first, values, strict=True)
    assert (got["pair"].second.shape, got["pair"].second) == ((), 2)
    assert_array_equal(got["queue"][0], values[::-1], strict=True)
    assert (got["queue"][1], got["queue"].maxlen, type(got["proxy"])) == (None, 3, types.MappingProxyType)
    assert_array_equal(got["proxy"]["swapped"], values, strict=True)
    space = got["space"]
    assert (space.words.tolist(), space.empty.shape, space.raw, space.set) == (["a", "bc"], (0, 3), b"raw", {1})
    assert_array_equal(got["labelled"], values.reshape(2, -1).T, strict=True)
    assert interop.to(packed, "tensor")["labelled"].layout == "WH"


def test_every_dtype_keeps_its_bits():
    noise = np.random.default_rng(0).integers(0, 256, 320, np.uint8)
    nest = {name: (noise & 1 if name == "bool" else noise).view(numpy_dtype(name))[::2] for name in DTYPES}
    nest["int4"] = np.arange(-8, 8).astype(numpy_dtype("int4"))
    for name, leaf in interop.to(interop.pack(nest), "numpy").items():
        assert (leaf.dtype, leaf.tobytes()) == (nest[name].dtype, nest[name].tobytes())


def test_a_named_tuple_that_insists_on_torch():
    import torch

    sequence = torch.nn.utils.rnn.pack_sequence([torch.ones(3), torch.zeros(2)])
    got = interop.to(interop.pack(sequence), "torch")
    assert type(got) is type(sequence)
    assert torch.equal(got.data, sequence.data)


@pytest.mark.parametrize("make", [collections.UserDict, collections.OrderedDict, types.SimpleNamespace])
def test_a_nest_may_be_200_deep(make):
    nest = np.arange(3)
    for _ in range(200):
        nest = make(x=nest)
    nest = interop.to(interop.pack(nest), "numpy")
    for _ in range(200):
        assert type(nest) is make
        nest = nest.x if make is types.SimpleNamespace else nest["x"]
    assert nest.tolist() == [0, 1, 2]


def test_a_file_becomes_a_dict(tmp_path):
    np.savez(tmp_path / "a.npz", w=np.arange(3))
    interop.safetensors.save(tmp_path / "model.safetensors", {"w": np.arange(3)})
    with np.load(tmp_path / "a.npz") as file:
        packed = interop.pack([file, interop.checkpoints.open(tmp_path / "model.safetensors")])
    assert [(type(got), got["w"].tolist()) for got in interop.to(packed, "numpy")] == [(dict, [0, 1, 2])] * 2


@each_size
def test_leaves_are_row_major_aligned_copies(size):
    source = np.ones((size, 3), np.float32)
    packed = interop.pack([np.ones(3, np.uint8), source.T, source[::2]])
    source[:] = 0
    for leaf in interop.to(packed, "tensor", copy=False):
        assert (leaf.is_row_major, leaf.data_ptr % 64, np.asarray(leaf).min()) == (True, 0, 1)


@each_size
def test_ties_are_kept_and_stored_once(size):
    import torch

    weights, bias = np.ones(size * 4, np.float32), np.ones(2)
    packed = interop.pack([weights, torch.from_numpy(weights), interop.view(weights), bias, bias[:], weights.copy()])
    got = interop.to(packed, "torch")
    assert got[0] is got[1] is got[2] is not got[5]
    assert got[3] is got[4]
    assert 2 * weights.nbytes < packed.nbytes < 2 * weights.nbytes + 400


def test_a_single_array_and_packed_batches_inside_a_nest():
    import torch

    alone = interop.pack(np.arange(3.0))
    assert interop.to(alone, "torch", dtype="float16").dtype == torch.float16
    nest = {"batches": (make(1), make(2, 4)), "alone": alone, "plain": np.ones(2)}
    for x in nest, interop.pack(nest), interop.pack(interop.pack(nest)):
        got = interop.to(x, "torch")
        assert [batch["x"][0].item() for batch in got["batches"]] == [1, 2]
        assert (got["alone"].tolist(), type(got["plain"])) == ([0, 1, 2], torch.Tensor)


def test_the_options_of_to_apply():
    import jax.numpy as jnp

    got = interop.to(make(3), "jax", dtype="bfloat16", device="cpu")
    assert (got["x"].dtype, got["labels"].dtype, got["x"][0]) == (jnp.bfloat16, jnp.int32, 3)
    with pytest.raises(OverflowError, match=r"x\[0\]\['labels'\]"):
        interop.to([make(300)], "numpy", dtype={"int64": "int8"})
    with pytest.raises(BufferError, match="must be cast"):
        interop.to(make(3), "numpy", dtype="float16", copy=False)


@pytest.mark.parametrize(
    ("target", "copy", "shared"),
    [
        ("numpy", None, ["at the limit", "large"]),
        ("torch", None, ["at the limit", "large"]),
        ("tensor", None, ["at the limit", "large"]),
        ("jax", None, []),
        ("jax", False, ["small", "at the limit", "large"]),
        ("torch", False, ["small", "at the limit", "large"]),
        ("numpy", True, []),
    ],
)
def test_what_a_large_batch_shares(target, copy, shared):
    sizes = {"small": (64 << 10) - 1, "at the limit": 64 << 10, "large": 256 << 10}
    packed = interop.pack({name: np.ones(size, np.uint8) for name, size in sizes.items()})
    views, got = interop.to(packed, "tensor", copy=False), interop.to(packed, target, copy=copy)
    assert [name for name in sizes if interop.may_share_memory(views[name], got[name])] == shared


def test_a_small_batch_shares_all_its_leaves():
    packed = make(1, 10)
    assert np.shares_memory(interop.to(packed, "numpy")["labels"], interop.to(packed, "numpy")["labels"])


def test_packing_leaves_a_torch_tensor_resizable():
    import torch

    x = torch.ones(4)
    interop.pack([x, interop.pack(x)])
    assert x.resize_(1000).shape == (1000,)


def test_nbytes_is_the_only_public_member():
    assert [name for name in dir(make(1)) if not name.startswith("_")] == ["nbytes"]
    assert isinstance(make(1), interop.Packed)
    with pytest.raises(TypeError, match=r"call interop\.pack"):
        interop.Packed()


def test_bad_input_is_named():
    import torch

    with pytest.raises(TypeError, match="x must be an array"):
        interop.pack(5)
    with pytest.raises(BufferError, match=r"x\['w'\].*detach"):
        interop.pack({"w": torch.ones(2, requires_grad=True)})
    with pytest.raises((pickle.PicklingError, AttributeError), match="pickles whatever in x is not an array"):
        interop.pack([np.ones(2), lambda: 0])
    loop = [np.ones(2)]
    loop.append(loop)
    with pytest.raises(ValueError, match="holds itself"):
        interop.pack(loop)


def test_only_pack_imports_multiprocessing():
    run_python("""
        import sys, numpy, interop
        assert "interop._nests.packed" not in sys.modules
        interop.to([numpy.ones(2)], "tensor")
        assert "multiprocessing" not in sys.modules
    """)


@pytest.mark.parametrize("use", [interop.to_numpy, list, lambda packed: packed["x"]])
def test_using_a_packed_batch_as_it_is_says_how_to_unpack_it(use):
    with pytest.raises(TypeError, match=r"unpack it.*interop\.to\("):
        use(interop.pack({"x": np.ones(2)}))
