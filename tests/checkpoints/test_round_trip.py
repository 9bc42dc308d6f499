"""Tests that `open` gives back what `save` was given, or that `save` refuses and leaves nothing."""

import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from interop import checkpoints
from oracles.checkpoints import BFLOAT16, E4M3

SCHEMES = ["fp8", "fp8_block", "int4", "mxfp4", "nvfp4"]
MODULES = [
    "",
    "attn.",
    "layers.0.self_attn.",
    "model.layers.0.mlp.",
    "layers.1.mlp.experts.0.",
    "weight.",
    "a+b.",
    "é.",
]
LAYERS = ["q_proj", "k_proj", "up_proj", "up_proj", "table", "lm_head", "embed_tokens", "c_attn", "0"]
# What follows a layer's name: mostly the usual, and otherwise something that a writer's stored part is called.
PARTS = [
    *[".weight"] * 20,
    *(".bias", ".lora_A", ".lora_A.weight", ".q_scale", ".k_scale", ".v_scale", ".input_scale", ".scale", ".scales"),
    *(".weight_shape", ".weight_zero_point", ".weight_g_idx", ".weight_global_scale", ".weight_scale", ".weight.x"),
    *(".weight.weight", "", "_blocks", "_scales", "_activation_scale", ".g_idx", ".biases"),
]
SHAPES = [(4, 128), (4, 128), (130, 256), (3, 32), (2, 5), (128,), (1,), (), (0, 128), (2, 4, 128)]
DTYPES = ["f4", "f4", "f2", BFLOAT16, BFLOAT16, "f8", E4M3, "i1", "u1", "i8", "?"]
CONFIGS = [
    None,
    {},
    {"model_type": "llama", "dtype": "bfloat16", "tie_word_embeddings": False},
    {"model_type": "unheard_of", "torch_dtype": "float16"},
    {"quantization_config": {"quant_method": "awq"}, "text_config": {"quantization": {"bits": 4}}},
]


def test_random_models_come_back_or_are_refused(tmp_path):
    rng, numbers, quantized = random.Random(0), np.random.default_rng(0), 0
    for trial in range(400):
        weights = {}
        for _ in range(rng.randint(1, 4)):
            layer = rng.choice(MODULES) + rng.choice(LAYERS)
            for part in (".weight", *rng.choices(PARTS, k=rng.randrange(3))):
                weights[layer + part] = np.asarray(numbers.uniform(1, 4, rng.choice(SHAPES)), "f4").astype(
                    rng.choice(DTYPES)
                )
        scheme = rng.choice([None, *SCHEMES])
        options = {
            "dtype": rng.choice([None, "float16", "bfloat16", "float32"]),
            "include": scheme and rng.choice([None, "*", "*.weight"]),
            "config": rng.choice(CONFIGS),
            "max_shard_size": rng.choice([1000, 10**9]),
        }
        try:
            checkpoints.save(tmp_path / str(trial), weights, scheme=scheme, **options)
        except ValueError:
            assert not (tmp_path / str(trial)).exists()
            continue
        model = checkpoints.open(tmp_path / str(trial))
        assert {name: weight.shape for name, weight in model.items()} == {name: x.shape for name, x in weights.items()}
        for name, weight in model.items():
            tolerance = 0.01 if weight.format == weight.dtype else 0.35
            np.testing.assert_allclose(np.asarray(weight, "f4"), weights[name].astype("f4"), tolerance, err_msg=name)
        quantized += scheme is not None
    assert quantized > 60


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_models_own_tensors_are_not_taken_for_parts(tmp_path, scheme):
    own = {
        "attn.q_scale": np.float32([1, 2]),
        "attn.k_scale": np.float32(3),
        "up_proj.lora_A": np.ones((2, 128), BFLOAT16),
        "up_proj.input_scale": np.float32(2),
        "table.weight": np.arange(6).reshape(2, 3),
    }
    checkpoints.save(tmp_path, own | {"up_proj.weight": np.ones((4, 128), BFLOAT16)}, scheme=scheme)
    model = checkpoints.open(tmp_path)
    assert (list(model), model["up_proj.weight"].format[:2] in scheme) == ([*own, "up_proj.weight"], True)
    for name, array in own.items():
        assert_array_equal(np.asarray(model[name]), array, strict=True)
