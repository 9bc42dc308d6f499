"""Tests how `checkpoints.open` reads the files that `torch.save` writes."""

import json
import os
import pickle
import random
import tracemalloc
import zipfile

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import interop
from interop import checkpoints
from oracles.checkpoints import make_layer, write_layer

BOTH_FORMATS = pytest.mark.parametrize("is_archive", [True, False], ids=["zip", "older"])


def saved(folder, contents, is_archive=True):
    torch.save(contents, folder / "model.pt", _use_new_zipfile_serialization=is_archive)
    return folder / "model.pt"


@BOTH_FORMATS
def test_torchs_own_files(tmp_path, is_archive):
    table = torch.arange(24).reshape(4, 6).bfloat16()
    state = {"embedding": table, "head": table.detach(), "strided": table.T[1:], "count": torch.tensor(3)}
    torch.save({"state_dict": state, "epoch": 2}, tmp_path / "last.pt", _use_new_zipfile_serialization=is_archive)
    model = checkpoints.open(tmp_path)
    for opened in (model, pickle.loads(pickle.dumps(model))):
        arrays = interop.to(opened, "torch")
        assert all(torch.equal(arrays[name], tensor) for name, tensor in state.items())
        assert arrays["head"] is arrays["embedding"]
        assert interop.to_torch(opened["strided"][::-2, 1]).tolist() == [11, 9, 7]


def test_a_quantised_model_in_torch_shards(tmp_path):
    layer, homes = make_layer("awq"), {}
    write_layer(tmp_path, layer).joinpath("model.safetensors").unlink()
    for part, array in layer.parts.items():
        homes[f"layer.{part}"] = f"{part}.bin"
        torch.save({f"layer.{part}": torch.from_numpy(array)}, tmp_path / f"{part}.bin")
    (tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": homes}))
    assert_array_equal(checkpoints.open(tmp_path)["layer.weight"], layer.values)


class Opens:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return open, (self.path, "w")


def test_a_torch_file_runs_no_code_and_a_damaged_one_is_named(tmp_path):
    torch.save({"x": Opens(tmp_path / "ran")}, path := tmp_path / "model.pt")
    with pytest.raises(ValueError, match=r"model\.pt is damaged, or holds more than weights"):
        checkpoints.open(path)
    assert not (tmp_path / "ran").exists()
    torch.save({"x": torch.ones(1000)}, path)
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(ValueError, match=r"model\.pt is damaged"):
        checkpoints.open(path)
    torch.save(torch.ones(2), path)
    with pytest.raises(ValueError, match="holds a Tensor, not a mapping"):
        checkpoints.open(path)


@pytest.mark.filterwarnings("ignore")  # torch is retiring these
def test_a_torch_file_loses_no_tensor_in_a_tuple(tmp_path):
    torch.save({"pair": (torch.ones(2), torch.zeros(3))}, tmp_path / "a.pt")
    assert list(checkpoints.open(tmp_path / "a.pt")) == ["pair.0", "pair.1"]
    packed = torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.qint8)
    torch.save({"scale": torch.ones(1), "_packed_params": (packed, None)}, tmp_path / "b.pt")
    with pytest.raises(ValueError, match="torch's own quantised form"):
        checkpoints.open(tmp_path / "b.pt")


@BOTH_FORMATS
def test_random_views_and_slices_of_them(tmp_path, is_archive):
    rng, state = random.Random(0), {}
    for index in range(60):
        shape = [rng.choice([0, 1, 2, 3, 5, 5, 7]) for _ in range(rng.randrange(5))]
        x = (torch.rand(shape) * 100).to(rng.choice([torch.bfloat16, torch.float64, torch.uint8, torch.complex64]))
        x = x.permute(rng.sample(range(x.ndim), x.ndim))[
            tuple(slice(rng.randrange(2), None, rng.randint(1, 2)) for _ in shape)
        ]
        state[f"x{index}"] = x.expand(2, *x.shape) if rng.random() < 0.2 else x
    model = checkpoints.open(saved(tmp_path, {"rng_state": torch.ones(9), "model": state}, is_archive))
    for name, x in state.items():
        key = tuple(slice(rng.randrange(2), None, rng.randint(1, 2)) for _ in x.shape)
        assert torch.equal(interop.to_torch(model[name]), x), name
        assert torch.equal(interop.to_torch(model[name][key]), x[key]), name


@pytest.mark.unsanitized
def test_large_strided_weights_are_read_through_little_memory_and_no_copy_is_kept(tmp_path):
    values = torch.arange(12 << 20, dtype=torch.int32)
    state = {"conv": values.reshape(256, 16, 16, 192).permute(0, 3, 1, 2), "wide": values.reshape(4096, -1).T}
    model, out = checkpoints.open(saved(tmp_path, state)), torch.empty_like(values)
    tracemalloc.start()
    for name, x in state.items():
        assert torch.equal(interop.convert(model[name], out=out.reshape(x.shape)), x)
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (kept < 1 << 20, peak < 24 << 20) == (True, True)


@BOTH_FORMATS
def test_a_pickled_weight_reads_without_torch_or_the_rest_of_its_file(tmp_path, monkeypatch, is_archive):
    model = checkpoints.open(
        saved(tmp_path, {f"x{index}": torch.full((2,), index) for index in range(300)}, is_archive)
    )
    pickled = pickle.dumps(model["x7"])
    monkeypatch.delattr(torch, "load")
    assert (np.asarray(pickle.loads(pickled)).tolist(), len(pickled) < 1000) == ([7, 7], True)


@BOTH_FORMATS
def test_a_file_that_is_cut_short_after_opening_is_an_error(tmp_path, is_archive):
    model = checkpoints.open(path := saved(tmp_path, {"x": torch.ones(100_000)}, is_archive))
    if os.path.exists("/proc/self/maps"):
        with open("/proc/self/maps") as mappings:
            assert str(path) not in mappings.read()
    os.truncate(path, 200_000)
    with pytest.raises(ValueError, match=r"model\.pt has changed"):
        np.asarray(model["x"])
    with pytest.raises(ValueError, match=r"model\.pt .*damaged"):
        checkpoints.open(path)


def test_only_the_state_of_a_training_run_is_left_out(tmp_path):
    contents = {name: {"w": torch.ones(2)} for name in ("optimizer", "model", "ema")} | {"loss": torch.ones(())}
    assert list(checkpoints.open(saved(tmp_path, contents))) == ["w", "ema.w"]


def test_a_container_that_is_held_twice_has_both_names(tmp_path):
    state = {"w": torch.ones(2)}
    state["itself"] = state
    assert list(checkpoints.open(saved(tmp_path, {"online": state, "target": state}))) == ["online.w", "target.w"]


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        ({"a.b": torch.ones(1), "a": {"b": torch.zeros(1)}}, "two of its tensors have the name 'a.b'"),
        ({1: torch.ones(1), "1": torch.zeros(1)}, "two of its tensors have the name '1'"),
        ({"a": torch.ones(2, dtype=torch.complex64).conj()}, "conjugated"),
        ({"a": torch.ones(2, device="meta")}, "without data"),
    ],
)
def test_what_would_be_lost_or_misread_is_refused(tmp_path, contents, cause):
    with pytest.raises(ValueError, match=rf"model\.pt cannot be opened: .*{cause}"):
        checkpoints.open(saved(tmp_path, contents))


def test_an_archive_that_has_been_compressed_is_refused(tmp_path):
    path = saved(tmp_path, {"x": torch.ones(1000)})
    with zipfile.ZipFile(path) as plain, zipfile.ZipFile(tmp_path / "small.pt", "w", zipfile.ZIP_DEFLATED) as packed:
        for name in plain.namelist():
            packed.writestr(name, plain.read(name))
    with pytest.raises(ValueError, match="has been compressed"):
        checkpoints.open(tmp_path / "small.pt")
