"""Tests which files `checkpoints.open` accepts, and how it refuses the others."""

import copy
import json
import os
import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import interop
from interop import checkpoints, safetensors
from oracles.checkpoints import E4M3, SCHEMES, compressed, make_layer, write_gguf, write_layer, write_model
from support import needs_posix

ONES = np.ones((2, 32), np.float32)


def test_a_layers_parts_may_lie_in_different_shards(tmp_path):
    layer, homes = make_layer("gptq4"), {}
    write_layer(tmp_path, layer, dtype="float32").joinpath("model.safetensors").unlink()
    for part, array in layer.parts.items():
        homes[f"layer.{part}"] = f"{part}.safetensors"
        safetensors.save(tmp_path / f"{part}.safetensors", {f"layer.{part}": array})
    (index := tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
    for path in (tmp_path, index, str(index), bytes(index), tmp_path / "scales.safetensors"):
        model = checkpoints.open(path)
        assert (list(model), model.scheme, model.config["dtype"]) == (["layer.weight"], "gptq", "float32")
        assert_array_equal(model["layer.weight"], layer.values)
    index.unlink()
    with pytest.raises(
        ValueError, match=r"qweight\.safetensors cannot be opened: .* no scales; a shard may be missing"
    ):
        checkpoints.open(tmp_path / "qweight.safetensors")


def test_a_folder_prefers_safetensors_and_otherwise_lists_its_candidates(tmp_path):
    import torch

    with pytest.raises(FileNotFoundError, match="no safetensors, GGUF or torch file"):
        checkpoints.open(tmp_path)
    for name in ("pytorch_model.bin", "optimizer.pt"):
        torch.save({name: torch.ones(1)}, tmp_path / name)
    assert list(checkpoints.open(tmp_path)) == ["pytorch_model.bin"]
    write_gguf(tmp_path / "q4.gguf", {"x": ONES})
    with pytest.raises(ValueError, match=r"several checkpoints: pytorch_model\.bin, q4\.gguf"):
        checkpoints.open(tmp_path)
    (tmp_path / "pytorch_model.bin").rename(tmp_path / "weights.bin")
    safetensors.save(tmp_path / "A.SafeTensors", {"a": ONES})
    (tmp_path / "._A.SafeTensors").write_bytes(b"what macOS leaves on other file systems")
    assert list(checkpoints.open(tmp_path)) == ["a"]
    safetensors.save(tmp_path / "b.safetensors", {"b": ONES})
    with pytest.raises(ValueError, match=r"A\.SafeTensors, b\.safetensors"):
        checkpoints.open(tmp_path)
    write_model(tmp_path, {"usual": ONES})
    model = checkpoints.open(tmp_path)
    assert (list(model), model.scheme, model.config) == (["usual"], None, {})


@needs_posix
def test_the_config_is_the_one_beside_the_link_in_a_download_cache(tmp_path):
    snapshot = write_layer(tmp_path / "snapshot", make_layer("awq"))
    (snapshot / "model.safetensors").rename(tmp_path / "blob")
    (snapshot / "model.safetensors").symlink_to(tmp_path / "blob")
    assert checkpoints.open(snapshot / "model.safetensors").scheme == "awq"


@pytest.mark.parametrize(
    ("scheme", "file", "contents"),
    [
        ("gptq4", "quantize_config.json", {"bits": 4, "group_size": 32}),
        ("awq", "quant_config.json", {"w_bit": 4, "q_group_size": 32, "version": "GEMM"}),
        ("nvfp4 experts", "hf_quant_config.json", {"quantization": {"quant_algo": "NVFP4"}}),
        ("awq", "config.json", {"text_config": {"quantization_config": {"quant_method": "awq", "group_size": 32}}}),
        ("nf4", "config.json", {"quantization_config": {"load_in_4bit": True}}),
    ],
)
def test_settings_wherever_readers_keep_them(tmp_path, scheme, file, contents):
    layer = make_layer(scheme)
    (write_layer(tmp_path, layer) / "config.json").write_text("{}")
    (tmp_path / file).write_text(json.dumps(contents), "utf-8-sig")
    assert_array_equal(checkpoints.open(tmp_path)["layer.weight"], layer.values, strict=True)


@pytest.mark.parametrize(("size", "groups"), [(32, 10), (-1, 1)])
def test_gptq_without_group_indices(tmp_path, size, groups):
    layer = make_layer("gptq4", (16, 320 if size > 0 else 32))
    del layer.parts["g_idx"]
    layer.settings["group_size"] = size
    assert len(layer.parts["scales"]) == groups
    assert_array_equal(checkpoints.open(write_layer(tmp_path, layer))["layer.weight"], layer.values)


def test_each_layer_of_a_mixed_model_finds_its_group(tmp_path):
    layers = {"a.0": make_layer("packed int4"), "a.1": make_layer("float8 by channel"), "b": make_layer("nvfp4")}
    groups = {
        name: layer.settings["config_groups"]["group_0"] | {"format": layer.settings["format"], "targets": [target]}
        for (name, layer), target in zip(layers.items(), ("a.0", r"re:a\.\d", "Linear"), strict=True)
    }
    settings = {"quant_method": "compressed-tensors", "format": "mixed-precision", "config_groups": groups}
    tensors = {f"{name}.{part}": array for name, layer in layers.items() for part, array in layer.parts.items()}
    tensors |= {"attention.k_scale": np.float32(2), "norm.weight": ONES[0]}
    model = checkpoints.open(write_model(tmp_path, tensors, {"quantization_config": settings}))
    assert list(model) == ["a.0.weight", "a.1.weight", "b.weight", "norm.weight"]
    for name, layer in layers.items():
        assert_array_equal(model[f"{name}.weight"], layer.values)
    groups["b"]["targets"] = ["c"]
    with pytest.raises(ValueError, match="'b' is quantised, but it is unclear"):
        checkpoints.open(write_model(tmp_path, tensors, {"quantization_config": settings}))


@pytest.mark.parametrize(
    ("scheme", "settings", "parts", "message"),
    [
        ("awq", {"quant_method": "hqq"}, {}, "quant_method 'hqq'"),
        ("awq", {"version": "gemv"}, {}, "version is 'gemv'"),
        ("awq", {"backend": "llm-awq"}, {}, "backend is 'llm-awq'"),
        ("awq", {"group_size": 64}, {}, "scales of shape"),
        ("awq", {"quant_method": "gptq", "version": None}, {}, "fit no GPTQ"),
        (
            "awq",
            {"quant_method": "fp8", "version": None, "group_size": None},
            {},
            "'layer.q(weight|zeros)' is part of a quantised weight",
        ),
        ("gptq4", {"checkpoint_format": "marlin"}, {}, "'marlin'"),
        ("gptq4", {"is_marlin_format": True}, {}, "is_marlin_format"),
        ("gptq4", {"bits": 5}, {}, "bits is 5"),
        ("gptq4", {}, {"qweight": np.ones((80, 136), np.int16)}, "qweight of dtype int16"),
        ("packed int4", {"transform_config": {"config_groups": {"u": {}}}}, {}, "transform_config"),
        ("packed int4", {"sparsity_config": {"format": "sparse-24-bitmask"}}, {}, "sparse-24-bitmask"),
        ("packed int4", {"format": "marlin-24"}, {}, "marlin-24"),
        ("packed int4", compressed("pack-quantized", num_bits=3), {}, "num_bits is 3"),
        ("packed int4", {}, {"weight_shape": np.array([136, 640])}, r"not \(136, 640\) in 4 bits"),
        ("packed int4 with zeros", {}, {"weight_zero_point": None}, "no weight_zero_point"),
        ("nvfp4 experts", {"quant_algo": "NVFP4_AWQ"}, {}, "NVFP4_AWQ"),
        ("nvfp4 experts", {}, {"pre_quant_scale": ONES}, "part 'pre_quant_scale'"),
        ("block fp8", {"weight_block_size": [64, 64]}, {}, r"need \(3, 5\)"),
        ("block fp8", {}, {"weight_scale_inv": None}, "float8_e4m3fn, but no scale"),
        ("block fp8 with exponents", {"scale_fmt": None}, {}, "of dtype uint8"),
        ("bitsandbytes int8", {}, {"weight_format": np.uint8(2)}, "weight_format"),
        ("nf4", {}, {"weight.quant_state.bitsandbytes__nf4": np.uint8([1])}, "damaged quant_state"),
        ("mlx2", {}, {"global_scale": ONES}, "part 'global_scale'"),
        ("block fp8", {"weight_scale_semantics": "inverse"}, {}, "weight_scale_semantics is 'inverse'"),
        ("block fp8", {"fmt": "e5m2"}, {}, "fmt is 'e5m2'"),
        (
            "packed int4",
            {"config_groups": {"a": {"targets": ["re:a{99999999999999999999}"], "weights": {"type": "int"}}}},
            {},
            "targets",
        ),
        (
            "packed int4",
            {"config_groups": {"a": {"targets": ["re:" + "(" * 5000], "weights": {"type": "int"}}}},
            {},
            "targets",
        ),
        ("nvfp4 experts", {"quant_algo": "MIXED_PRECISION"}, {}, "not among the config's quantized_layers"),
        ("mlx2", {"mode": "new"}, {}, "mode is 'new'"),
    ],
)
def test_what_is_not_applied_is_refused_by_name(tmp_path, scheme, settings, parts, message):
    layer = make_layer(scheme)
    parts = {name: array for name, array in (layer.parts | parts).items() if array is not None}
    write_layer(tmp_path, layer._replace(parts=parts, settings=layer.settings | settings))
    with pytest.raises(ValueError, match=rf"model\.safetensors cannot be opened: .*{message}"):
        checkpoints.open(tmp_path)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_without_a_config_raw_codes_are_refused(tmp_path, scheme):
    (write_layer(tmp_path, make_layer(scheme, (32, 64))) / "config.json").unlink()
    with pytest.raises(ValueError, match=r"no config\.json .* interop\.safetensors\.load"):
        checkpoints.open(tmp_path)


def test_a_group_index_without_a_scale_is_damage(tmp_path):
    layer = make_layer("gptq4, shuffled")
    layer.parts["g_idx"][7] = 10
    with pytest.raises(ValueError, match=r"model\.safetensors is damaged: .*g_idx"):
        np.asarray(checkpoints.open(write_layer(tmp_path, layer))["layer.weight"])


def test_fuzzed_parts_and_settings_are_read_or_refused(tmp_path):
    rng, outcomes = random.Random(0), set()
    junk = [None, 0, -1, 1, 3, 16, 2**40, 2**70, 1.5, True, "x", "group", [], [0, 0], [1, 1], ["re:("], {}, {"a": 1}]
    layers = [make_layer(scheme, (32, 64)) for scheme in SCHEMES]
    for _ in range(700):
        layer = copy.deepcopy(rng.choice(layers))
        if rng.random() < 0.5:
            place = layer.settings
            while isinstance(place[key := rng.choice(list(place))], dict) and rng.random() < 0.9:
                place = place[key]
            place[key] = rng.choice(junk)
        else:
            array = np.atleast_1d(layer.parts[part := rng.choice(list(layer.parts))])
            changes = array.T, array[:-1], array[..., :-1], array[:0], array[None], array[0], array.ravel(), array[::-1]
            layer.parts[part] = rng.choice([*changes, np.zeros(array.shape, rng.choice(["i1", "i4", "f2", "f8", "?"]))])
        try:
            interop.to(checkpoints.open(write_layer(tmp_path, layer)), "tensor")
            outcomes.add("read")
        except ValueError as error:
            outcomes.add("refused" if "model.safetensors" in str(error) else str(error))
    assert outcomes == {"read", "refused"}


@pytest.mark.parametrize("name", ["model.safetensors", "model.gguf", "model.bin", "model.safetensors.index.json"])
@pytest.mark.parametrize(
    ("contents", "message"),
    [(b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"), (b"<!DOCTYPE html>", "HTML"), (b"", "damaged")],
)
def test_a_file_that_is_not_what_it_is_called(tmp_path, name, contents, message):
    (tmp_path / name).write_bytes(contents)
    with pytest.raises(ValueError, match=f"{name} is .*{message}"):
        checkpoints.open(tmp_path)


def test_a_damaged_config_is_named(tmp_path):
    (write_model(tmp_path, {"x": ONES}) / "config.json").write_text('{"dtype": ')
    with pytest.raises(ValueError, match=r"config\.json is damaged"):
        checkpoints.open(tmp_path)


def test_a_config_may_repeat_a_key(tmp_path):
    (write_model(tmp_path, {"x": ONES}) / "config.json").write_text('{"a": 1, "a": 2}')
    assert checkpoints.open(tmp_path).config == {"a": 2}


CODES, BYTES = ONES.astype(E4M3), np.ones((2, 2, 2, 16), np.uint8)


@pytest.mark.parametrize("method", [None, "fp8", "mxfp4"])
@pytest.mark.parametrize(
    "tensors",
    [
        {"wq.weight": CODES, "wq.qscale_weight": ONES[0, :1]},
        {"experts.up_proj": CODES[None], "experts.up_proj_scale": ONES[0, :1]},
        {"mlp1_weight.blocks": BYTES, "mlp1_weight.scales": BYTES[..., 0]},
        {"a.q_weight": ONES.view(np.int32), "a.q_scale": ONES.view(np.int32)},
    ],
    ids=lambda tensors: next(iter(tensors)),
)
def test_the_codes_of_other_readers_are_refused(tmp_path, tensors, method):
    with pytest.raises(ValueError, match="cannot be opened"):
        checkpoints.open(write_model(tmp_path, tensors, method and {"quantization_config": {"quant_method": method}}))


@pytest.mark.parametrize(
    ("tensors", "method", "message"),
    [
        ({"experts.up_proj": CODES[None]}, "fp8", "no scale"),
        ({"experts.up_proj_blocks": BYTES}, "mxfp4", "has no _scales"),
        ({"mlp.act.scales": ONES[0]}, "awq", "activation with scales"),
    ],
)
def test_half_of_a_quantised_layer_is_refused(tmp_path, tensors, method, message):
    with pytest.raises(ValueError, match=message):
        checkpoints.open(write_model(tmp_path, tensors, {"quantization_config": {"quant_method": method}}))


def test_fused_experts_in_block_fp8_under_a_nested_config(tmp_path):
    layer = make_layer("block fp8", (256, 320))
    tensors = {
        "experts.up_proj": layer.parts["weight"].reshape(2, 128, 320),
        "experts.up_proj_scale_inv": layer.parts["weight_scale_inv"][:, None],
        "experts.up_proj_activation_scale": ONES[0, :2],
    }
    model = checkpoints.open(write_model(tmp_path, tensors, {"llm_config": {"quantization_config": layer.settings}}))
    assert list(model) == ["experts.up_proj"]
    assert_array_equal(model["experts.up_proj"], layer.values.reshape(2, 128, 320))


def numbered_shards(folder, numbers=(1, 2, 3), count=3):
    folder.mkdir(exist_ok=True)
    paths = [folder / f"model-{number:05}-of-{count:05}.safetensors" for number in numbers]
    for place, path in enumerate(paths):
        safetensors.save(path, {f"x{place}": ONES})
    return paths


@pytest.mark.parametrize(("numbers", "count"), [((1, 2, 3), 3), ((0, 1, 2), 3), ((0, 1, 2), 2)])
def test_any_shard_stands_for_its_set_even_without_an_index(tmp_path, numbers, count):
    paths = numbered_shards(tmp_path, numbers, count)
    for path in (tmp_path, *paths):
        assert list(checkpoints.open(path)) == ["x0", "x1", "x2"]
    assert (len(safetensors.load(tmp_path)), list(safetensors.load(paths[1]))) == (3, ["x1"])
    paths[1].unlink()
    for path in (tmp_path, paths[0]):
        with pytest.raises(FileNotFoundError, match=f"one is missing.*{paths[1].name}"):
            checkpoints.open(path)


def test_the_file_that_a_config_names_is_followed_and_then_dropped(tmp_path):
    source = write_model(tmp_path / "in", {"stale": ONES}, {"transformers_weights": "real.safetensors", "a": 1})
    safetensors.save(source / "real.safetensors", {"real": ONES})
    checkpoints.save(tmp_path / "out", checkpoints.open(source))
    saved = checkpoints.open(tmp_path / "out")
    assert (list(saved), saved.config, list(safetensors.load(source))) == (["real"], {"a": 1}, ["real"])
    (source / "config.json").write_text(json.dumps({"transformers_weights": "../out/model.safetensors"}))
    with pytest.raises(ValueError, match=r"transformers_weights.*outside its folder"):
        checkpoints.open(source)


def test_a_config_that_is_no_json_matters_only_to_its_own_model(tmp_path):
    (write_model(tmp_path, {"x": ONES}) / "config.json").write_text('{\n// a comment\n"a": 1}')
    safetensors.save(tmp_path / "mine.safetensors", {"y": ONES})
    assert checkpoints.open(tmp_path / "mine.safetensors").config == {}
    with pytest.raises(ValueError, match=r"config\.json .* its JSON cannot be read: .* line 2 column 1"):
        checkpoints.open(tmp_path / "model.safetensors")


@pytest.mark.parametrize("depth", [600, 100_000])
def test_a_config_that_is_too_deep_is_named(tmp_path, depth):
    (write_model(tmp_path, {"x": ONES}) / "config.json").write_text('{"a_config":' * depth + "1" + "}" * depth)
    with pytest.raises(ValueError, match=r"config\.json is damaged"):
        checkpoints.open(tmp_path)


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("model.onnx", b"\x08\x07\x12\x07pytorch" + bytes(64), "an ONNX model"),
        ("ggml-model.bin", b"tjgg\x03\0\0\0" + bytes(64), "GGML formats"),
        ("ggml-model.gguf", b"lmgg" + bytes(64), "GGML formats"),
        ("flax_model.msgpack", b"\x82\xaaembeddings" + bytes(64), "MessagePack"),
    ],
)
def test_a_whole_file_of_another_format_is_not_called_damaged(tmp_path, name, contents, cause):
    (tmp_path / name).write_bytes(contents)
    with pytest.raises(ValueError, match=cause) as caught:
        checkpoints.open(tmp_path / name)
    assert "damaged" not in str(caught.value).replace(str(tmp_path), "")


def test_a_pipeline_lists_its_parts(tmp_path):
    for part in ("unet", "vae"):
        write_model(tmp_path / part, {"x": ONES})
    (tmp_path / "model_index.json").write_text("{}")
    with pytest.raises(FileNotFoundError, match=r"diffusers pipeline.*unet, vae"):
        checkpoints.open(tmp_path)


def test_a_gguf_file_is_no_shard(tmp_path):
    write_gguf(tmp_path / "a.gguf", {"x": ONES})
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"x": "a.gguf"}}))
    with pytest.raises(ValueError, match=r"a\.gguf is a GGUF file, which cannot be a shard"):
        checkpoints.open(tmp_path)


@pytest.mark.parametrize("is_in_place", [False, True])
def test_a_file_of_the_same_size_and_time_is_still_another(tmp_path, is_in_place):
    path, other = (write_model(tmp_path / str(value), {"x": ONES * value}) / "model.safetensors" for value in (1, 2))
    model, before = checkpoints.open(path), path.stat()
    if not is_in_place:
        other.replace(path)
    while is_in_place and os.name == "posix" and path.stat().st_ctime_ns == before.st_ctime_ns:  # its clock is coarse
        path.write_bytes(other.read_bytes())
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns if os.name == "posix" else 0))
    with pytest.raises(ValueError, match=r"model\.safetensors has changed"):
        np.asarray(model["x"])
