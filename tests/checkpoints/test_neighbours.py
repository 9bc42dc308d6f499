"""Tests checkpoints against the real transformers, compressed-tensors, bitsandbytes and MLX, where installed."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import interop
from interop import checkpoints
from oracles.checkpoints import make_layer, write_layer, write_model

pytestmark = pytest.mark.neighbours
SIZES = {
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "vocab_size": 64,
}
TOKENS = torch.arange(24)[None]


@pytest.fixture
def transformers():
    torch.manual_seed(0)
    return pytest.importorskip("transformers")


def weight_of(folder, name="layer.weight"):
    return interop.to(checkpoints.open(folder)[name], "torch", dtype="float32")


def error_of(got, expected):
    return float((got.float() - expected.float()).norm() / expected.float().norm())


@pytest.mark.parametrize(
    "preset",
    ["FP8", "FP8_DYNAMIC", "FP8_BLOCK", "W8A8", "W8A16", "W4A16", "W4A16_ASYM", "NVFP4A16", "MXFP4A16", "MXFP8A16"],
)
def test_what_compressed_tensors_writes(tmp_path, transformers, preset):
    compressed_tensors = pytest.importorskip("compressed_tensors")
    from compressed_tensors import quantization
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES)).bfloat16()
    scheme = quantization.preset_name_to_scheme(preset, ["Linear"])
    config = quantization.QuantizationConfig(config_groups={"group_0": scheme}, ignore=["lm_head"])
    quantization.apply_quantization_config(model, config)
    originals, arguments = {}, scheme.weights
    for name, layer in model.named_modules():
        if hasattr(layer, "weight_scale"):
            originals[f"{name}.weight"] = x = layer.weight.data.clone()
            rows, columns = (*layer.weight_scale.shape, 1)[:2]
            tiles, whole = x.reshape(rows, len(x) // rows, columns, -1), None
            if hasattr(layer, "weight_global_scale"):
                whole = layer.weight_global_scale.data = generate_gparam(x.min(), x.max())
            scale, zero = calculate_qparams(tiles.amin((1, 3)), tiles.amax((1, 3)), arguments, whole)
            layer.weight_scale.data = scale.reshape(layer.weight_scale.shape).to(layer.weight_scale.dtype)
            if hasattr(layer, "weight_zero_point"):
                layer.weight_zero_point.data = zero.reshape(layer.weight_zero_point.shape)
    compressor = compressed_tensors.ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(tmp_path)
    compressor.update_config(tmp_path)
    ours = interop.to(checkpoints.open(tmp_path), "torch")
    compressor.decompress_model(model)
    theirs = model.state_dict()
    assert len(originals) == 14
    for name, original in originals.items():
        assert error_of(ours[name], original) < 0.15
        if preset == "NVFP4A16":  # it multiplies in bfloat16
            assert error_of(ours[name], theirs[name]) < 2**-8
        else:
            assert torch.equal(ours[name], theirs[name]), name


@pytest.mark.parametrize("kind", ["nf4", "fp4"])
@pytest.mark.parametrize(
    ("shape", "is_nested", "storage"), [((96, 320), True, torch.bfloat16), ((7, 51), False, torch.uint8)]
)
def test_what_bitsandbytes_writes_in_4_bits(tmp_path, kind, shape, is_nested, storage):
    functional = pytest.importorskip("bitsandbytes.functional")
    x = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    data, state = functional.quantize_4bit(x, quant_type=kind, compress_statistics=is_nested, quant_storage=storage)
    tensors = {"layer.weight": data} | {
        f"layer.weight.{part}": array for part, array in state.as_dict(packed=True).items()
    }
    write_model(tmp_path, tensors, {"quantization_config": {"quant_method": "bitsandbytes"}})
    assert torch.equal(weight_of(tmp_path), functional.dequantize_4bit(data, state))


def test_what_bitsandbytes_writes_in_8_bits(tmp_path):
    bitsandbytes = pytest.importorskip("bitsandbytes")
    layer = bitsandbytes.nn.Linear8bitLt(96, 40, has_fp16_weights=False).to("cpu")
    tensors = {f"layer.{part}": array for part, array in layer.state_dict().items()}
    write_model(tmp_path, tensors, {"quantization_config": {"quant_method": "bitsandbytes"}})
    expected = bitsandbytes.functional.int8_vectorwise_dequant(tensors["layer.weight"], tensors["layer.SCB"])
    assert torch.equal(weight_of(tmp_path), expected)


@pytest.mark.parametrize(
    ("mode", "bits", "size"),
    [*(("affine", bits, 64) for bits in (2, 3, 4, 5, 6, 8)), ("mxfp4", 4, 32), ("mxfp8", 8, 32), ("nvfp4", 4, 16)],
)
def test_what_mlx_writes(tmp_path, mode, bits, size):
    mx = pytest.importorskip("mlx.core")
    settings = {"mode": mode, "bits": bits, "group_size": size}
    parts = mx.quantize(mx.array(np.random.default_rng(0).standard_normal((2, 24, 192), np.float32)), **settings)
    mx.save_safetensors(
        str(tmp_path / "model"), dict(zip(("layer.weight", "layer.scales", "layer.biases"), parts, strict=False))
    )
    (tmp_path / "config.json").write_text(json.dumps({"quantization": settings, "quantization_config": settings}))
    assert checkpoints.open(tmp_path).scheme == "mlx"
    assert_array_equal(weight_of(tmp_path), np.array(mx.dequantize(*parts, **settings).astype(mx.float32)))


@pytest.mark.parametrize("scale_format", ["float", "ue8m0"])
def test_what_transformers_writes_in_block_fp8(tmp_path, transformers, scale_format):
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize

    config = transformers.FineGrainedFP8Config(scale_fmt=scale_format)
    quantizer = SimpleNamespace(quantization_config=config)
    tensors = Fp8Quantize(quantizer).convert({"layer.weight": [torch.randn(256, 384)]})
    write_model(tmp_path, tensors, {"quantization_config": config.to_dict()})
    expected = Fp8Dequantize(quantizer)._dequantize_one(
        tensors["layer.weight"], tensors["layer.weight_scale_inv"], torch.float32
    )
    assert torch.equal(weight_of(tmp_path), expected)


@pytest.mark.usefixtures("transformers")
def test_gpt_oss_as_transformers_reads_it(tmp_path):
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    layer = make_layer("gpt-oss")
    expected = convert_moe_packed_tensors(*map(torch.from_numpy, layer.parts.values()), dtype=torch.float32)
    assert torch.equal(weight_of(write_layer(tmp_path, layer), "layer"), expected)


def llava(transformers):
    vision = transformers.CLIPVisionConfig(**SIZES, image_size=28, patch_size=14)
    return transformers.LlavaConfig(
        vision_config=vision, text_config=transformers.LlamaConfig(**SIZES), image_token_index=63
    )


def gemma3(transformers):
    vision, text = SIZES | {"image_size": 28, "patch_size": 14}, SIZES | {"head_dim": 32, "num_key_value_heads": 2}
    return transformers.Gemma3Config(text_config=text, vision_config=vision, mm_tokens_per_image=4)


MODELS = {
    "exaone": (
        "AutoModelForCausalLM",
        lambda transformers: transformers.AutoConfig.for_model("exaone", **SIZES, num_key_value_heads=2),
    ),
    "gemma3": ("AutoModelForImageTextToText", gemma3),
    "llama": ("AutoModelForCausalLM", lambda transformers: transformers.LlamaConfig(**SIZES, tie_word_embeddings=True)),
    "llava": ("AutoModelForImageTextToText", llava),
    "mixtral": (
        "AutoModelForCausalLM",
        lambda transformers: transformers.MixtralConfig(**SIZES, num_key_value_heads=2, num_local_experts=2),
    ),
}


@pytest.mark.parametrize(
    ("name", "scheme"),
    [
        *(("llama", scheme) for scheme in (None, "fp8", "fp8_block", "int4", "mxfp4", "nvfp4")),
        *(
            ("llava", "int4"),
            ("llava", "fp8"),
            ("gemma3", "int4"),
            ("exaone", "fp8"),
            ("mixtral", "int4"),
        ),
    ],
)
def test_transformers_loads_what_is_saved_and_sees_the_weights_that_we_do(tmp_path, transformers, name, scheme):
    pytest.importorskip("compressed_tensors")
    loader, config = getattr(transformers, MODELS[name][0]), MODELS[name][1](transformers)
    original = loader.from_config(config, dtype=torch.bfloat16)
    original.save_pretrained(tmp_path / "original")
    checkpoints.save(tmp_path / "saved", checkpoints.open(tmp_path / "original"), scheme=scheme, max_shard_size=10**5)
    checkpoints.save(tmp_path / "decoded", checkpoints.open(tmp_path / "saved"))
    for each in (loader, transformers.AutoModel):  # the second renames every module
        with torch.no_grad():
            before, saved, decoded = (
                each.from_pretrained(tmp_path / folder)(TOKENS)[0] for folder in ("original", "saved", "decoded")
            )
        assert error_of(saved, decoded) < 0.02
        assert error_of(saved, before) < 0.3


def test_a_state_dict_with_tied_weights_both_ways(tmp_path, transformers):
    config = transformers.LlamaConfig(**SIZES, tie_word_embeddings=True)
    first, second = (transformers.LlamaForCausalLM(config) for _ in range(2))
    checkpoints.save(tmp_path, first.state_dict(), config=config.to_dict())
    assert checkpoints.open(tmp_path).load_into(second.state_dict()) == ([], [])
    for model in (second, transformers.AutoModelForCausalLM.from_pretrained(tmp_path)):
        assert torch.equal(model(TOKENS).logits, first(TOKENS).logits)


@pytest.mark.parametrize(
    ("name", "options", "loading"),
    [
        ("mixtral", {"scheme": "fp8", "include": "*self_attn*"}, {}),
        ("mixtral", {"scheme": "int4", "weights": "as a state_dict, with stacked experts"}, {}),
        ("llama", {"scheme": "nvfp4", "dtype": "float16"}, {}),
        ("llama", {"scheme": "int4", "include": "*.1.*"}, {"dequantize": False}),  # then the targets decide
        ("llava", {"scheme": "fp8", "include": "*language_model*"}, {"dequantize": False}),
    ],
)
@torch.no_grad()
def test_choices_that_the_survey_does_not_make(tmp_path, transformers, name, options, loading):
    pytest.importorskip("compressed_tensors")
    loader = getattr(transformers, MODELS[name][0])
    original = loader.from_config(MODELS[name][1](transformers), dtype=torch.bfloat16)
    original.save_pretrained(tmp_path / "original")
    source, options = checkpoints.open(tmp_path / "original"), dict(options)
    weights = original.state_dict() if options.pop("weights", None) else source
    checkpoints.save(tmp_path / "saved", weights, config=source.config, **options)
    overrides = {"quantization_config": transformers.CompressedTensorsConfig(**loading)} if loading else {}
    saved = loader.from_pretrained(tmp_path / "saved", **overrides)
    assert 0 < error_of(saved(TOKENS)[0], original(TOKENS)[0]) < 0.3
