"""Tests which files `checkpoints.open` accepts, and how it refuses the others."""

import copy
import json
import pickle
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
    for path in (tmp_path, index, str(index), bytes(index)):
        model = checkpoints.open(path)
        assert (list(model), model.scheme, model.config["dtype"]) == (["layer.weight"], "gptq", "float32")
        assert_array_equal(model["layer.weight"], layer.values)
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
def test_settings_wherever_writers_keep_them(tmp_path, scheme, file, contents):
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
        ("awq", {"quant_method": "gptq"}, {}, "fit no GPTQ"),
        ("awq", {"quant_method": "fp8"}, {}, "'layer.q(weight|zeros)' is part of a quantised weight"),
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


@pytest.mark.parametrize("is_archive", [True, False], ids=["zip", "older"])
def test_torchs_own_files(tmp_path, is_archive):
    import torch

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
    import torch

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
    import torch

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
def test_the_codes_of_other_writers_are_refused(tmp_path, tensors, method):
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


@pytest.mark.parametrize("scheme", ["nf4", "gptq4"])
@pytest.mark.parametrize("model_type", ["gpt2", "gpt_bigcode"])
def test_only_a_conv1d_has_a_row_for_each_input(tmp_path, scheme, model_type):
    layer = make_layer(scheme)
    tensors = {f"h.0.attn.c_proj.{part}": array for part, array in layer.parts.items()}
    config = {"model_type": model_type, "quantization_config": layer.settings}
    (weight,) = checkpoints.open(write_model(tmp_path, tensors, config)).values()
    assert_array_equal(weight, layer.values.T if model_type == "gpt2" else layer.values)


@pytest.mark.filterwarnings("ignore")  # torch is retiring these
def test_a_torch_file_loses_no_tensor_in_a_tuple(tmp_path):
    import torch

    torch.save({"pair": (torch.ones(2), torch.zeros(3))}, tmp_path / "a.pt")
    assert list(checkpoints.open(tmp_path / "a.pt")) == ["pair.0", "pair.1"]
    packed = torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.qint8)
    torch.save({"scale": torch.ones(1), "_packed_params": (packed, None)}, tmp_path / "b.pt")
    with pytest.raises(ValueError, match="torch's own quantised form"):
        checkpoints.open(tmp_path / "b.pt")
