"""Tests what `checkpoints.save` writes, by reading it back with the safetensors package and NumPy.

test_neighbours.py also loads such checkpoints in transformers.
"""

import gc
import itertools
import json
import os
import re
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import interop
from interop import checkpoints
from oracles import blocks as oracle
from oracles.checkpoints import BFLOAT16, E4M3, make_layer, write_gguf, write_layer, write_model
from support import FIXTURES, needs_linux

SCHEMES = ["fp8", "fp8_block", "int4", "mxfp4", "nvfp4"]
RELEASED = FIXTURES / "checkpoints/saved"
ONES = np.ones((4, 128), np.float32)


def small_model(layers=2):
    shapes = {"embed_tokens.weight": (10, 128), "norm.weight": (128,)}
    for layer in range(layers):
        names = ("self_attn.q_proj", "self_attn.k_proj", "mlp.gate", "mlp.down_proj")
        shapes |= {f"layers.{layer}.{name}.weight": (130 if "down" in name else 8, 256) for name in names}
    return {
        f"model.{name}": oracle.weights(shape, "bfloat16", seed) for seed, (name, shape) in enumerate(shapes.items())
    }


def stored_in(folder):
    import safetensors.torch

    shards = map(safetensors.torch.load_file, sorted(folder.glob("*.safetensors")))
    return interop.to({name: tensor for shard in shards for name, tensor in shard.items()}, "numpy")


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def config_of(folder):
    return json.loads((folder / "config.json").read_text("utf-8"))


def quantized(x, scheme, peak):
    """The parts of a weight, by the recipe of each scheme."""
    x = x.astype(np.float32)
    if scheme == "mxfp4":
        return dict(zip(("weight_packed", "weight_scale"), oracle.encode(x, "mxfp4"), strict=True))
    if scheme == "nvfp4":
        data, scales, whole = oracle.encode(np.vstack([x, np.full(x.shape[1], peak)]), "nvfp4_compressed_tensors")
        return {"weight_packed": data[:-1], "weight_scale": scales[:-1], "weight_global_scale": whole.reshape(1)}
    rows, columns = {"fp8": (1, x.shape[1]), "fp8_block": (128, 128), "int4": (1, 128)}[scheme]
    peaks = np.maximum.reduceat(np.maximum.reduceat(abs(x), range(0, len(x), rows)), range(0, x.shape[1], columns), 1)
    scales = (peaks / np.float32(7.5 if scheme == "int4" else 448)).astype(BFLOAT16)
    scales[scales == 0] = 1
    ratios = x / scales.astype(np.float32).repeat(rows, 0).repeat(columns, 1)[: len(x)]
    if scheme != "int4":
        return {"weight": ratios.clip(-448, 448).astype(E4M3), "weight_scale": scales}
    packed = oracle.packed((np.rint(ratios).clip(-8, 7) + 8).astype(np.uint8)).view(np.int32)
    return {"weight_packed": packed, "weight_scale": scales, "weight_shape": np.array(x.shape)}


@pytest.mark.parametrize("scheme", SCHEMES)
def test_each_scheme_follows_its_recipe(tmp_path, scheme):
    model = small_model(1) | {"model.layers.0.mlp.up_proj.weight": oracle.weights((2200, 1024), "bfloat16")}
    model["model.layers.0.mlp.down_proj.weight"][128:] = 0
    checkpoints.save(tmp_path, model, scheme=scheme)
    expected = {}
    for name, x in model.items():
        fused = [other for key, other in model.items() if key == name or ("attn" in key and "attn" in name)]
        parts = quantized(x, scheme, max(float(abs(each).max()) for each in fused)) if "proj" in name else {"weight": x}
        expected |= {name.removesuffix("weight") + part: array for part, array in parts.items()}
    stored = stored_in(tmp_path)
    assert stored.keys() == expected.keys()
    for name, array in expected.items():
        assert (stored[name].dtype, stored[name].shape, stored[name].tobytes()) == (
            array.dtype,
            array.shape,
            array.tobytes(),
        ), name
    assert config_of(tmp_path)["dtype"] == "bfloat16"
    assert list(checkpoints.open(tmp_path)) == list(model)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_released_folder_keeps_opening(scheme):
    model = checkpoints.open(RELEASED / scheme)
    with np.load(RELEASED / "values.npz") as values:
        assert list(model) == ["model.norm.weight", "model.layers.0.mlp.up_proj.weight"]
        assert_array_equal(interop.convert(model["model.layers.0.mlp.up_proj.weight"], "float32"), values[scheme])


def test_a_quantised_folder_becomes_floats_with_its_tokenizer(tmp_path):
    layer = make_layer("gptq4")
    source = write_layer(tmp_path / "in", layer, torch_dtype="float16", text_config={"dtype": "float16"}, name="é")
    kept = ["tokenizer.json", "tokenizer.model", "merges.txt", "chat_template.jinja", "preprocessor_config.json"]
    for name in (*kept, "quantize_config.json", "old.safetensors.index.json.bak", "recipe.yaml"):
        (source / name).write_text("{}")
    model = checkpoints.open(source)
    checkpoints.save(folder := tmp_path / "new/parents/out", model, dtype="bfloat16")
    assert sorted(os.listdir(folder)) == sorted([*kept, "config.json", "model.safetensors"])
    assert config_of(folder) == {"torch_dtype": "bfloat16", "text_config": {"dtype": "bfloat16"}, "name": "é"}
    assert stored_in(folder)["layer.weight"].tobytes() == layer.values.astype(BFLOAT16).tobytes()
    assert interop.safetensors.metadata(folder) == {"format": "pt"}
    assert "quantization_config" in model.config


def test_from_gguf_no_config_is_written(tmp_path):
    checkpoints.save(tmp_path / "out", checkpoints.open(write_gguf(tmp_path / "model.gguf", {"x": ONES})))
    assert os.listdir(tmp_path / "out") == ["model.safetensors"]


def test_shards_and_any_frameworks_arrays(tmp_path):
    import jax.numpy as jnp
    import torch

    table, seen = torch.arange(600.0).reshape(20, 30), []
    arrays = {
        "a": table,
        "b": jnp.ones(100),
        "c": table.T,
        "ids": np.arange(3),
        "step": np.float32(1001),
    }
    arrays |= {"empty": np.ones(0), "also empty": np.ones(0)}
    checkpoints.save(tmp_path, arrays, dtype="bfloat16", max_shard_size=1000, progress=lambda *done: seen.append(done))
    index = json.loads((tmp_path / "model.safetensors.index.json").read_text())
    assert [int(home[6:11]) for home in index["weight_map"].values()] == [1, 2, 3, 4, 4, 4, 4]
    stored = stored_in(tmp_path)
    assert [(name, stored[name].dtype.name) for name in index["weight_map"]][:5] == [
        *[("a", "bfloat16"), ("b", "float32"), ("c", "bfloat16")],
        *[("ids", "int64"), ("step", "float32")],
    ]
    assert_array_equal(stored["c"], table.T.numpy().astype(BFLOAT16))
    total = index["metadata"]["total_size"]
    assert total == sum(array.nbytes for array in stored.values())
    assert (seen[0], seen[-1], seen) == ((0, total), (total, total), sorted(seen))


@pytest.mark.parametrize(
    ("names", "floats", "count"),
    [
        ([f"model.layers.{i}.experts.{j}.w1" for i in range(12) for j in range(12)], [], 1),
        (
            [f"model.layers.{i}.experts.{j}.w1" for i in range(1, 12) for j in range(12)],
            ["model.layers.0.experts.0.w1"],
            11,
        ),
        (["model.text_model.encoder.0.q_proj"], ["model.vision_model.encoder.0.q_proj"], 1),
        (["tower.vision_model.encoder.inner_model.q_proj", "a+b.q_proj"], ["aab.q_proj", "tower.q_proj"], 2),
        (["model.q_proj"], ["q_proj"], 1),
    ],
)
def test_the_patterns_match_exactly_the_quantised_layers(tmp_path, names, floats, count):
    model = {f"{name}.weight": ONES.copy() for name in names + floats}
    checkpoints.save(tmp_path, model, scheme="fp8", include=[f"{name}.weight" for name in names])
    targets = config_of(tmp_path)["quantization_config"]["config_groups"]["group_0"]["targets"]
    assert [name for name in names + floats if any(re.match(target[3:], name) for target in targets)] == names
    assert len(targets) == count


def test_which_weights_are_quantised(tmp_path):
    def formats(folder, **options):
        checkpoints.save(tmp_path / folder, model, scheme="int4", **options)
        return [name for name, weight in checkpoints.open(tmp_path / folder).items() if "int4" in weight.format]

    names = ("embed_tokens", "lm_head", "mlp.up_proj", "router.w1", "shared_gate.w1", "c_attn")
    model = {f"{name}.weight": ONES.copy() for name in names} | {"o_proj.weight": ONES[:, :100], "w2.bias": ONES[0]}
    assert formats("usual") == ["mlp.up_proj.weight"]
    assert formats("named", include="*e*.weight") == ["lm_head.weight", "router.w1.weight", "shared_gate.w1.weight"]


EXPERTS = {"experts.0.w1.weight": ONES, "q_proj.weight": ONES.copy()}
ENDLESS = {}
ENDLESS["a_config"] = ENDLESS


@pytest.mark.parametrize(
    ("weights", "options", "error", "message"),
    [
        (EXPERTS, {"scheme": "int4", "include": "q_proj"}, ValueError, "matches no whole name"),
        (EXPERTS, {"scheme": "int3"}, ValueError, "scheme must be"),
        (EXPERTS, {"include": "*"}, ValueError, "needs a scheme"),
        (EXPERTS, {"dtype": "int8"}, TypeError, "float type"),
        (EXPERTS, {"max_shard_size": "5GB"}, TypeError, "whole number of bytes"),
        (EXPERTS, {"config": {"x": object()}}, TypeError, "JSON"),
        ({"q_proj.weight": ONES[:, :100]}, {"scheme": "mxfp4"}, ValueError, "nothing to quantise"),
        (
            {"a.weight": ONES, "b.weight": ONES[:, :64]},
            {"scheme": "int4", "include": ["a.weight", "b.weight"]},
            ValueError,
            "names 'b.weight'.* groups of 128",
        ),
        ({"a": ONES, "q_proj.weight": ONES * np.nan}, {"scheme": "fp8"}, ValueError, "'q_proj.weight' .* NaNs"),
        ({"q_proj.weight": ONES * np.nan}, {"scheme": "mxfp4"}, ValueError, "NaNs"),
        ({"q_proj.weight": ONES * np.inf}, {"scheme": "nvfp4"}, ValueError, "NaNs"),
        ({"a": ONES, "b": ONES * 70_000}, {"dtype": "float16"}, OverflowError, r"weights\['b'\] holds 70000"),
        ({"b": ONES * np.finfo("f4").min}, {"dtype": "bfloat16"}, OverflowError, "bfloat16 cannot hold"),
        ({"q_proj.weight": ONES, "q_proj.weight_shape": ONES}, {"scheme": "int4"}, ValueError, "stored parts"),
        ({"q_proj.weight": ONES * 70_000}, {"scheme": "fp8", "dtype": "float16"}, OverflowError, "holds 70000"),
        ({"q_proj.weight": ONES.astype("f2") * -65_000}, {"scheme": "int4"}, OverflowError, "may round to more"),
        (EXPERTS, {"config": ENDLESS}, ValueError, "holds itself"),
        ({"a.qweight": ONES.view(np.int32)}, {}, ValueError, "part of a quantised weight"),
        ({"a": ONES.astype(np.complex128)}, {}, TypeError, "safetensors lacks"),
        ({"a": [1]}, {}, TypeError, r"weights\['a'\] must be an array"),
        ({}, {}, ValueError, "empty"),
    ],
)
def test_a_refused_save_leaves_nothing(tmp_path, weights, options, error, message):
    with pytest.raises(error, match=message):
        checkpoints.save(tmp_path / "parent/out", weights, **options)
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("is_working_folder", [False, True])
def test_the_folder_must_be_empty_and_appears_whole(tmp_path, monkeypatch, is_working_folder):
    def interrupt(done, total):
        assert not list(folder.glob("*.safetensors"))
        if done > total / 2:
            raise KeyboardInterrupt

    (folder := tmp_path / "out").mkdir()
    monkeypatch.chdir(folder if is_working_folder else tmp_path)
    with pytest.raises(KeyboardInterrupt):
        checkpoints.save(folder, small_model(), max_shard_size=9000, progress=interrupt)
    assert list(tmp_path.rglob("*")) == [folder]
    checkpoints.save(folder, small_model())
    assert os.listdir() == ["model.safetensors" if is_working_folder else "out"]
    for taken in (folder, folder / "model.safetensors"):
        with pytest.raises(FileExistsError, match="new or empty"):
            checkpoints.save(taken, small_model())


@pytest.mark.unsanitized
@pytest.mark.parametrize("scheme", [None, "int4", "nvfp4"])
def test_memory_does_not_grow_with_the_model(tmp_path, scheme):
    large = np.broadcast_to(oracle.weights(4096, "bfloat16"), (12_000, 4096))
    model = checkpoints.open(write_model(tmp_path / "in", {"up_proj.weight": large}))
    tracemalloc.start()
    checkpoints.save(tmp_path / "out", model, scheme=scheme)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < large.nbytes / 5


@pytest.fixture(scope="module")
def client():
    import distributed

    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None, "silence_logs": 50}
    with (
        distributed.LocalCluster(**options, scheduler_kwargs={"allowed_failures": 0}) as cluster,
        distributed.Client(cluster) as connected,
    ):
        yield connected


@pytest.mark.slow
@pytest.mark.unsanitized
@pytest.mark.parametrize("scheme", [None, "nvfp4"])
def test_a_dask_cluster_writes_the_same_files(tmp_path, client, scheme):
    model, seen = checkpoints.open(write_model(tmp_path / "in", small_model(), {"dtype": "bfloat16"})), []
    options = {"scheme": scheme, "max_shard_size": 2000}
    checkpoints.save(tmp_path / "alone", model, **options)
    with client.get_executor() as executor:
        checkpoints.save(
            tmp_path / "cluster", model, **options, executor=executor, progress=lambda *at: seen.append(at)
        )
    assert files_of(tmp_path / "cluster") == files_of(tmp_path / "alone")
    assert len(seen) == 1 + len(list((tmp_path / "cluster").glob("*.safetensors"))) > 5


class Deadly(NamedTuple):
    """An executor on which the task of the second shard ends its worker."""

    inner: object

    def submit(self, task, path, *arguments):
        return self.inner.submit(os._exit, 1) if "-00002-" in path.name else self.inner.submit(task, path, *arguments)


@pytest.mark.slow
@pytest.mark.unsanitized
def test_a_worker_that_fails_or_dies_leaves_nothing(tmp_path, client):
    import distributed

    model = small_model(4) | {"o_proj.weight": ONES * np.inf}
    with ThreadPoolExecutor(2) as threads:
        for executor in (threads, client.get_executor()):
            with pytest.raises(ValueError, match=r"'o_proj\.weight' cannot be quantised"):
                checkpoints.save(tmp_path / "out", model, scheme="fp8", max_shard_size=2000, executor=executor)
            assert os.listdir(tmp_path) == []
    with pytest.raises(distributed.KilledWorker):
        checkpoints.save(
            tmp_path / "out", small_model(), max_shard_size=9000, executor=Deadly(client.get_executor(retries=0))
        )
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("declared", [None, False, True])
def test_every_name_is_written_but_an_output_layer_that_is_declared_tied(tmp_path, declared):
    weights = {
        "lm_head.weight": ONES,
        "embed.weight": ONES,
        "again.weight": ONES[:],
        "other.lm_head.weight": ONES.copy(),
    }
    checkpoints.save(tmp_path, weights, config={"text_config": {"tie_word_embeddings": declared}})
    assert list(checkpoints.open(tmp_path)) == list(weights)[declared is True :]


def test_the_same_bytes_in_another_byte_order_are_not_tied(tmp_path):
    swapped = ONES.view(ONES.dtype.newbyteorder())
    checkpoints.save(tmp_path, {"lm_head.weight": swapped, "embed.weight": ONES}, config={"tie_word_embeddings": True})
    assert np.array_equal(stored_in(tmp_path)["lm_head.weight"], swapped)


@pytest.mark.parametrize("options", [{"dtype": "bfloat16"}, {"dtype": "float16"}, {"scheme": "mxfp4"}])
@pytest.mark.parametrize("config", [None, {"dtype": "bfloat16"}])
def test_what_a_model_keeps_wide_stays_wide(tmp_path, options, config):
    bias = np.linspace(6.9, 7.1, 256, dtype=np.float32)
    wide = {"gate.bias": bias, "gate.weight": bias.reshape(2, 128), "step": np.array(1 / 3)}
    source = write_model(tmp_path / "in", small_model(1) | wide, config)
    checkpoints.save(tmp_path / "out", checkpoints.open(source), **options)
    stored = stored_in(tmp_path / "out")
    for name, array in wide.items():
        assert_array_equal(stored[name], array, strict=True)
    assert stored["model.embed_tokens.weight"].dtype.name == options.get("dtype", "bfloat16")


def test_a_config_does_not_keep_a_whole_model_wide(tmp_path):
    checkpoints.save(tmp_path, {"a": ONES, "b": ONES[0].astype("f2")}, dtype="bfloat16", config={"dtype": "bfloat16"})
    assert [weight.dtype for weight in checkpoints.open(tmp_path).values()] == ["bfloat16", "float16"]


@pytest.mark.parametrize("scheme", [None, "int4"])
def test_unscaled_fp8_weights_are_cast(tmp_path, scheme):
    values = np.tile(np.float32([-7.5, 0, 2, 7]), (2, 32))
    source = write_model(
        tmp_path / "in", {"up_proj.weight": values.astype(E4M3), "norm.weight": values[0].astype(E4M3)}
    )
    checkpoints.save(tmp_path / "out", checkpoints.open(source), dtype="bfloat16", scheme=scheme)
    for weight in checkpoints.open(tmp_path / "out").values():
        assert (weight.dtype, np.asarray(weight[..., 1:4]).ravel()[:3].tolist()) == ("bfloat16", [0, 2, 7])


def test_infinities_are_no_overflow(tmp_path):
    checkpoints.save(tmp_path, {"mask": np.float32([[-np.inf, 65_519]])}, dtype="float16")
    assert stored_in(tmp_path)["mask"].tolist() == [[-np.inf, 65_504]]


@pytest.mark.parametrize(
    "layers",
    [
        ("query", "key", "value"),
        ("in_proj_qkv", "in_proj_z"),
        ("in_proj_b", "in_proj_a"),
        ("wq_a", "wkv"),
        ("wk", "weights_proj"),
        ("q_a_proj", "kv_a_proj_with_mqa", "g_proj"),
        ("fc1", "fc3"),
    ],
)
def test_layers_that_servers_fuse_share_a_global_scale(tmp_path, layers):
    weights = {f"block.{layer}.weight": ONES * 2**place for place, layer in enumerate((*layers, "o_proj"))}
    checkpoints.save(tmp_path, weights, scheme="nvfp4", include="*")
    *fused, alone = (stored_in(tmp_path)[f"{name}_global_scale"].item() for name in weights)
    assert set(fused) == {2 * alone}


@pytest.mark.unsanitized
@pytest.mark.parametrize("save", [checkpoints.save, interop.safetensors.save], ids=["checkpoints", "safetensors"])
def test_a_mapping_that_reads_its_arrays_on_demand_is_not_held_whole(tmp_path, save):
    np.savez(tmp_path / "model.npz", **{f"x{index}": np.full((256, 1024), index, "f4") for index in range(24)})
    with np.load(tmp_path / "model.npz") as arrays:
        tracemalloc.start()
        save(tmp_path / "out", arrays)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 6 << 20
    assert [np.asarray(weight[0, 0]) for weight in checkpoints.open(tmp_path / "out").values()] == list(range(24))


def test_each_of_many_patterns_is_tried_on_few_names(tmp_path, monkeypatch):
    names, tried, compile = [f"layers.{index}.up_proj.weight" for index in range(300)], [], re.compile

    def counting(pattern):
        return SimpleNamespace(match=lambda name: tried.append(name) or compile(pattern).match(name))

    monkeypatch.setattr("interop.checkpoints._selection.re", SimpleNamespace(compile=counting, sub=re.sub))
    checkpoints.save(tmp_path, dict.fromkeys(names, ONES), scheme="fp8", include=[f"*.{i}.u[p.]*" for i in range(299)])
    assert [weight.format[:3] for weight in checkpoints.open(tmp_path).values()] == ["fp8"] * 299 + ["flo"]
    assert len(tried) == 299


@needs_linux
@pytest.mark.unsanitized
@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_at_any_line_that_handles_files_leaks_no_descriptor(tmp_path):
    def interrupt(frame, event, argument):
        nonlocal lines_left
        if not frame.f_code.co_filename.endswith(("drafts.py", "_files/saving.py", "_shards.py", "version.py")):
            return None
        lines_left -= event == "line"
        if lines_left == 0:
            raise KeyboardInterrupt
        return interrupt

    model, tracer = checkpoints.open(write_model(tmp_path / "in", {"x": ONES})), sys.gettrace()
    for line in itertools.count(1):
        lines_left = line
        try:
            sys.settrace(interrupt)
            checkpoints.save(tmp_path / str(line), model)
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(tracer)
    gc.collect()
    open_files = [os.path.realpath(f"/proc/self/fd/{descriptor}") for descriptor in os.listdir("/proc/self/fd")]
    assert line > 100
    assert [path for path in open_files if path.startswith(str(tmp_path))] == []


def test_tiny_float16_weights_are_not_clipped_by_their_scale(tmp_path):
    weight = np.float16([[4e-5, -1e-5], [3e-6, 1e-6], [0, 0]])
    checkpoints.save(tmp_path, {"q_proj.weight": weight}, scheme="fp8")
    np.testing.assert_allclose(np.float32(checkpoints.open(tmp_path)["q_proj.weight"]), weight, rtol=2**-4)


def test_a_draft_lies_beside_its_folder_even_if_the_parent_is_new(tmp_path):
    seen = set()
    checkpoints.save(tmp_path / "new/out", {"a": ONES}, progress=lambda *_: seen.update(os.listdir(tmp_path)))
    assert seen == {"new"}
