"""Tests that each reader applies the settings that it knows, refuses the others, and restores a layer's axis order."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from interop import checkpoints
from oracles.checkpoints import Layer, fp8_codes, make_layer, stream, tiles, write_layer, write_model

SMALL = (32, 64)


def tensors_of(layers):
    return {f"{name}.{part}": array for name, layer in layers.items() for part, array in layer.parts.items()}


@pytest.mark.parametrize("scheme", ["awq", "gptq4", "nf4", "block fp8", "gpt-oss", "nvfp4 experts", "nvfp4", "mlx2"])
def test_an_unknown_setting_is_refused_unless_it_is_empty_or_ignored(tmp_path, scheme):
    def opened(value, **options):
        return checkpoints.open(
            write_layer(tmp_path, layer._replace(settings=layer.settings | {"new": value})), **options
        )

    layer = make_layer(scheme, SMALL)
    for value in (None, False, "", [], {}):
        assert len(opened(value)) == 1
    for value in (True, 0, "x", [0]):
        with pytest.raises(ValueError, match=r"'new' is .* pass ignore=\['new'\]"):
            opened(value, ignore=["other"])
        assert_array_equal(*opened(value, ignore=["new"]).values(), layer.values)


@pytest.mark.parametrize(
    ("scheme", "keys"),
    [
        ("nvfp4", ["config_groups", "group_0"]),
        ("nvfp4", ["config_groups", "group_0", "weights"]),
        ("mlx2", ["layer"]),
        ("gptq4", ["dynamic", "+:layer"]),
    ],
)
def test_so_is_one_inside_a_section(tmp_path, scheme, keys):
    layer = make_layer(scheme, SMALL)
    section = layer.settings
    for key in keys:
        section = section.setdefault(key, {})
    section["new"] = 1
    with pytest.raises(ValueError, match="'new' is 1"):
        checkpoints.open(write_layer(tmp_path, layer))
    assert_array_equal(checkpoints.open(tmp_path, ignore="new")["layer.weight"], layer.values)


def test_ignore_takes_only_names(tmp_path):
    with pytest.raises(TypeError, match="ignore must be"):
        checkpoints.open(tmp_path, ignore=True)


@pytest.mark.parametrize(
    ("scheme", "settings"),
    [
        ("block fp8", {"fmt": "float8_e4m3fn", "activation_scheme": "dynamic", "modules_to_not_convert": ["gate"]}),
        (
            "nvfp4 experts",
            {"quant_algo": "W4A16_NVFP4", "producer": {"name": "modelopt"}, "kv_cache_quant_algo": "FP8"},
        ),
        ("gptq4", {"damp_percent": 0.1, "model_file_base_name": "model", "exllama_config": {"version": 1}}),
        ("gptq4", {"meta": {"quantizer": ["gptqmodel"]}, "pack_dtype": "int32", "dynamic": {"-:.*gate": {}}}),
        ("awq", {"backend": "autoawq", "do_fuse": False, "zero_point": True, "exllama_config": None}),
        ("nf4", {"_load_in_4bit": True, "bnb_4bit_compute_dtype": "bfloat16", "llm_int8_threshold": 6.0}),
        ("packed int4", {"version": "0.21.0", "global_compression_ratio": 1.3, "ignore": ["lm_head"]}),
    ],
)
def test_the_settings_of_published_models_are_known(tmp_path, scheme, settings):
    layer = make_layer(scheme, SMALL)
    model = checkpoints.open(write_layer(tmp_path, layer._replace(settings=layer.settings | settings)))
    assert_array_equal(model["layer.weight"], layer.values)


def mxfp8(scale_name):
    rng = np.random.default_rng(0)
    codes, (scales, powers) = fp8_codes(rng, SMALL), tiles(rng, SMALL, (1, 32), np.uint8, 120, 130)
    return Layer({"weight": codes, scale_name: scales}, {}, codes.astype(np.float32) * np.exp2(powers - 127))


@pytest.mark.parametrize("tile", [{}, {"weight_block_size": [1, 32]}])
def test_the_method_mxfp8(tmp_path, tile):
    layer = mxfp8("weight_scale_inv")._replace(settings={"quant_method": "mxfp8"} | tile)
    model = checkpoints.open(write_layer(tmp_path, layer))
    assert model.scheme == "mxfp8"
    assert_array_equal(model["layer.weight"], layer.values)


@pytest.mark.parametrize("method", ["modelopt", "fp8"])
def test_mixed_precision(tmp_path, method):
    layers = {
        "a": make_layer("float8 by tensor"),
        "experts.0.b": make_layer("nvfp4 experts"),
        "c": mxfp8("weight_scale"),
    }
    listed = {
        "a": {"quant_algo": "FP8"},
        "experts": {"quant_algo": "NVFP4", "group_size": 16},
        "c": {"quant_algo": "MXFP8"},
    }
    settings = {"quant_method": method, "quant_algo": "MIXED_PRECISION", "quantized_layers": listed}
    if method == "fp8":
        layers["d"] = make_layer("block fp8")
        settings |= layers["d"].settings
    model = checkpoints.open(write_model(tmp_path, tensors_of(layers), {"quantization_config": settings}))
    for name, layer in layers.items():
        assert_array_equal(model[f"{name}.weight"], layer.values)


def test_groups_that_differ_only_in_their_observer_are_one(tmp_path):
    layer = make_layer("packed int4")
    group = layer.settings["config_groups"]["group_0"]
    layer.settings["config_groups"]["other"] = group | {"weights": group["weights"] | {"observer": "mse"}}
    assert_array_equal(checkpoints.open(write_layer(tmp_path, layer))["layer.weight"], layer.values)


def test_groups_that_both_fit_a_layer_are_told_apart_by_their_targets(tmp_path):
    layer = make_layer("float8 by group", (4, 96))
    group = layer.settings["config_groups"]["group_0"]
    wider = group | {"weights": group["weights"] | {"group_size": 64}}
    layer.settings["config_groups"] = {"wider": wider, "right": group | {"targets": ["re:lay"]}}
    assert_array_equal(checkpoints.open(write_layer(tmp_path, layer))["layer.weight"], layer.values)


def test_each_of_many_layers_tries_few_patterns(tmp_path, monkeypatch):
    class Counting:
        def __init__(self, pattern):
            self.pattern = compile(pattern)

        def match(self, name):
            tried.append(name)
            return self.pattern.match(name)

    kinds, tried, compile = [make_layer(scheme, SMALL) for scheme in ("packed int4", "nvfp4")], [], re.compile
    layers = {f"layers.{index}.up": kinds[index % 2] for index in range(200)}
    groups = {
        str(place): kind.settings["config_groups"]["group_0"]
        | {"format": kind.settings["format"], "targets": [f"re:.*{name}$" for name in list(layers)[place::2]]}
        for place, kind in enumerate(kinds)
    }
    settings = {"quant_method": "compressed-tensors", "config_groups": groups}
    write_model(tmp_path, tensors_of(layers), {"quantization_config": settings})
    with monkeypatch.context() as patch:
        patch.setattr(re, "compile", Counting)
        model = checkpoints.open(tmp_path)
    assert ([weight.format[:4] for weight in model.values()], len(tried)) == (["int4", "nvfp"] * 100, 200)


def test_only_the_scales_of_a_cache_are_dropped(tmp_path):
    layer, vector = make_layer("block fp8"), np.ones(4, np.float32)
    cache = {f"cached.{part}_scale": vector for part in "qkv"}
    own = {"normed.q_scale": vector, "normed.k_scale": vector, "head.output_scale": np.float32(2)}
    config = {"quantization_config": layer.settings}
    assert list(checkpoints.open(write_model(tmp_path, tensors_of({"a": layer}) | cache | own, config))) == [
        "a.weight",
        *own,
    ]


@pytest.mark.parametrize("bits", [2, 3, 4, 8])
def test_symmetric_gptq_whose_zero_points_belie_its_label_is_refused(tmp_path, bits):
    layer, middle = make_layer(f"gptq{bits}", SMALL), 2 ** (bits - 1)

    def values(zero, **settings):
        parts = layer.parts | {"qzeros": stream(np.full((2, 32), zero), bits)}
        changed = layer._replace(parts=parts, settings=layer.settings | {"sym": True} | settings)
        return np.asarray(checkpoints.open(write_layer(tmp_path, changed))["layer.weight"])

    with pytest.raises(ValueError, match=f'zero points of {middle}.* set checkpoint_format to "gptq_v2"'):
        values(middle)
    assert_array_equal(values(middle, checkpoint_format="gptq_v2"), values(middle - 1))
    assert (values(middle, sym=False) < values(middle - 1)).all()


IN_BLOCK = "transformer.h.0.attn.c_proj"


@pytest.mark.parametrize("scheme", ["nf4", "gptq4", "awq"])
@pytest.mark.parametrize(
    ("name", "config", "outcome"),
    [
        (IN_BLOCK, {"model_type": "gpt2"}, "transposed"),
        (
            f"decoder.{IN_BLOCK}",
            {"model_type": "vision-encoder-decoder", "decoder": {"model_type": "gpt2"}},
            "transposed",
        ),
        ("decoder.layers.0.mlp.c_fc", {"model_type": "clvp"}, "transposed"),
        (IN_BLOCK, {"model_type": "gpt_bigcode"}, "as stored"),
        (IN_BLOCK, {"model_type": "qwen"}, "as stored"),
        (IN_BLOCK, {"model_type": "jais"}, "refused"),
        ("tower.blocks.0.mlp.c_fc", {"model_type": "llava", "text_config": {"model_type": "gpt2"}}, "refused"),
    ],
)
def test_only_a_conv1d_has_a_row_for_each_input(tmp_path, scheme, name, config, outcome):
    layer = make_layer(scheme, SMALL)
    write_model(tmp_path, tensors_of({name: layer}), config | {"quantization_config": layer.settings})
    if outcome == "refused":
        with pytest.raises(ValueError, match="may be a Conv1D"):
            checkpoints.open(tmp_path)
    else:
        assert_array_equal(
            *checkpoints.open(tmp_path).values(), layer.values.T if outcome == "transposed" else layer.values
        )


def test_a_gptq_embedding_has_a_row_for_each_token(tmp_path):
    layer = make_layer("gptq4", SMALL)
    tensors, config = (
        tensors_of({"model.embed_tokens": layer, "lm_head": layer}),
        {"quantization_config": layer.settings},
    )
    embedding, head = checkpoints.open(write_model(tmp_path, tensors, config | {"vocab_size": 64})).values()
    assert_array_equal(embedding, layer.values.T)
    assert_array_equal(head, layer.values)
    with pytest.raises(ValueError, match="named like an embedding"):
        checkpoints.open(write_model(tmp_path, tensors, config))
