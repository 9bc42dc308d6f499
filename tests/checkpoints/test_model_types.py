"""Tests that `save` follows its table of model types, and that a sample of the table still holds in transformers."""

import importlib.util
import json
import random
import re
from pathlib import Path

import numpy as np
import pytest

import interop
from interop import checkpoints
from oracles.checkpoints import make_layer, write_layer, write_model

ONES = np.ones((4, 128), np.float32)
TABLE = json.loads(Path(checkpoints.__file__).with_name("model_types.json").read_text())["types"]
ROWS = {name: TABLE[row] if isinstance(row, str) else row for name, row in TABLE.items()}
EXPERTS = [f"model.layers.0.block_sparse_moe.experts.{index}.w1" for index in range(2)]
ATTENTION = "model.layers.0.self_attn.q_proj"


def save(folder, model_type, layers, scheme="fp8", parts=None, **options):
    """Save a weight for each layer, and return those of the layers that were quantised."""
    weights, config = {f"{layer}.weight": ONES for layer in layers}, {"model_type": model_type} | (parts or {})
    checkpoints.save(folder, weights, scheme=scheme, config=config, **options)
    model = checkpoints.open(folder)
    return [layer for layer in layers if model[f"{layer}.weight"].format != model[f"{layer}.weight"].dtype]


def is_targeted(folder, layer):
    targets = checkpoints.open(folder).config["quantization_config"]["config_groups"]["group_0"]["targets"]
    return any(re.match(target.removeprefix("re:"), layer) for target in targets)


@pytest.mark.parametrize("include", [None, "*.weight"])
@pytest.mark.parametrize("prefix", ["", "bert."])
def test_only_the_known_layers_are_quantised_with_or_without_the_base_models_prefix(tmp_path, prefix, include):
    layer = "encoder.layer.11.output.dense"
    layers = [prefix + name for name in (layer, "pooler.dense", "embeddings.word_embeddings")] + ["classifier"]
    assert save(tmp_path, "bert", layers, include=include) == [prefix + layer]
    assert [is_targeted(tmp_path, name) for name in (layer, f"bert.{layer}", "new_head.dense")] == [True, True, False]


def test_the_targets_follow_a_layer_that_is_renamed_on_loading(tmp_path):
    layers = [f"vit.encoder.layer.{index}.attention.attention.query" for index in (0, 1)]
    assert save(tmp_path / "stored", "vit", layers, include="*.1.*") == layers[1:]
    renamed = [f"vit.layers.{index}.attention.q_proj" for index in (0, 1)]
    assert [is_targeted(tmp_path / "stored", name) for name in (*layers, *renamed)] == [False, True] * 2
    assert save(tmp_path / "state_dict", "vit", renamed) == renamed


@pytest.mark.parametrize(
    ("model_type", "layers", "options", "cause"),
    [
        ("gpt2", ["h.0.attn.c_attn"], {"include": "*.weight"}, "Conv1D"),
        ("mixtral", EXPERTS, {"scheme": "nvfp4"}, "in nvfp4; choose fp8 or int4 or mxfp4"),
        ("mixtral", EXPERTS, {"scheme": "fp8_block", "include": "*"}, "in fp8_block"),
        ("mixtral", [ATTENTION, *EXPERTS], {"scheme": "int4", "include": "*q_proj*"}, "experts stay floats"),
        ("mixtral", EXPERTS, {"include": "*experts.0*"}, "all experts to be quantised or none"),
        ("llava", [ATTENTION, *EXPERTS], {"scheme": "int4"}, "experts stay floats"),
        ("llava", [ATTENTION], {"parts": {"text_config": {"model_type": "llama4_text"}}}, "'llama4_text' model in fp8"),
        ("llama", [ATTENTION, "lm_head"], {"include": "lm_head.weight"}, "known to load in a 'llama' model"),
        ("unheard_of", [ATTENTION], {}, "not known.*include="),
        ("dinov2", ["encoder.layer.0.mlp.fc1"], {"include": "*"}, "'dinov2' model in fp8; leave out scheme"),
        ("qwen4_text", ["layers.0.mlp.up_proj"], {"scheme": "mxfp4", "dtype": "float32"}, "only as bfloat16"),
    ],
)
def test_what_is_not_known_to_load_is_refused(tmp_path, model_type, layers, options, cause):
    with pytest.raises(ValueError, match=cause):
        save(tmp_path / "out", model_type, layers, **options)
    assert not list(tmp_path.iterdir())


def test_include_is_the_callers_word_for_a_type_that_the_table_lacks(tmp_path):
    assert save(tmp_path, "unheard_of", ["a", "b"], include="b.*") == ["b"]


@pytest.mark.parametrize("is_quantized", [False, True])
@pytest.mark.parametrize("model_type", ["gpt2", "qwen3_5", "lfm2", "mamba", "mixtral", "unheard_of", "llama"])
def test_an_mlx_conversion_is_saved_only_if_transformers_is_known_to_read_it(tmp_path, model_type, is_quantized):
    source = write_layer(tmp_path / "in", make_layer("mlx2"), model_type=model_type)
    if not is_quantized:
        write_model(source, {}, {"model_type": model_type})
        interop.safetensors.save(source / "model.safetensors", {"layer.weight": ONES}, metadata={"format": "mlx"})
    model = checkpoints.open(source)
    if model_type != "llama":
        with pytest.raises(ValueError, match=r"MLX has converted this model.* pass dict\(weights\)"):
            checkpoints.save(tmp_path / "out", model)
        model = dict(model)
    checkpoints.save(tmp_path / "out", model)
    assert list(checkpoints.open(tmp_path / "out")) == ["layer.weight"]


@pytest.fixture(scope="module")
def script():
    for package in ("transformers", "compressed_tensors", "mlx_lm"):
        pytest.importorskip(package)
    spec = importlib.util.spec_from_file_location("survey", Path(__file__).with_name("survey_model_types.py"))
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


SAMPLE = random.Random(0).sample(sorted(name for name, row in ROWS.items() if row["schemes"]), 5)


@pytest.mark.neighbours
@pytest.mark.parametrize("model_type", ["llama", "mixtral", "qwen4_text", *SAMPLE])
def test_a_sample_of_the_table_still_holds(script, model_type):
    row, faults = script.survey(model_type, lazy=ROWS[model_type].get("lazy", False))
    assert row == ROWS[model_type], faults
