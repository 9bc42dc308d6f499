"""Builds a tiny random model of almost any type that transformers offers, and runs it."""

import copy
import importlib
import inspect
import re

import torch
import transformers
from transformers.models.auto import modeling_auto

WIDTH = 256  # two tiles of fp8_block, so that a misplaced scale shows
MAX_IMAGE_SIDE = 384
MAX_PARAMETERS = 70_000_000
# Settings that give a type other layers than its default config does.
_GATED = ({"feed_forward_proj": "gated-gelu"},)
VARIANTS = {
    "t5": _GATED,
    "longt5": _GATED,
    "dinov2": ({"use_swiglu_ffn": True},),
    "dinov2_with_registers": ({"use_swiglu_ffn": True},),
    "dinov3_vit": ({"use_gated_mlp": True},),
    "deepseek_v2": ({"q_lora_rank": None},),
    "deepseek_v3": ({"q_lora_rank": None},),
    "llama": ({"tie_word_embeddings": True},),
}
# Settings without which a type's default config builds no model, or needs timm.
_RESNET = {"backbone_config": {"model_type": "resnet", "depths": [1, 1, 1, 1], "out_features": ["stage4"]}}
_SERIES = {"prediction_length": 4}
_VOCABULARY = {"vocabulary_map": {"<image>": 3, "<|extra_200|>": 4}}
REQUIRED = {
    **dict.fromkeys(("detr", "conditional_detr", "dab-detr", "deformable_detr", "table-transformer"), _RESNET),
    **dict.fromkeys(("autoformer", "informer", "time_series_transformer"), _SERIES),
    **dict.fromkeys(("chameleon", "emu3"), _VOCABULARY),
    "dbrx": {"attn_config": {"rope_theta": 10000.0, "clip_qkv": 8.0}},
    "encoder-decoder": {"encoder": {"model_type": "bert"}, "decoder": {"model_type": "bert", "is_decoder": True}},
    "esm": {"vocab_size": 33, "pad_token_id": 1},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 16},
    "vision-encoder-decoder": {"encoder": {"model_type": "vit"}, "decoder": {"model_type": "trocr"}},
}
_TASKS = ("IMAGE_TEXT_TO_TEXT", "SEQ_TO_SEQ_CAUSAL_LM", "SPEECH_SEQ_2_SEQ", "MASKED_LM", "CAUSAL_LM")

# What the whole-number settings become, by their names. Each is only ever made smaller.
_DEPTH = re.compile(
    r"(.*_)?(n|num)_(?!.*(shared|dense|key|kv|nextn|mtp|stacked|conv))(\w+_)?(layers?|blocks)|(\w+_)?depth|(en|de)coder_layers"
)
_COUNTS = {
    r"(\w+_)?vocab_size(_per_layer_input)?": 512,
    r"(\w+_)?(n|num)_(\w+_)?experts": 4,
    r"(\w+_)?experts_per_tok\w*|moe_topk|moe_top_k|moe_k|top_k_experts|num_selected_experts": 2,
    r"n_groups?|topk_group|first_k_dense_replace|num_dense_layers|\w+_layer_offset|moe_layer_start_index": 1,
    r"\w+_layer_period|\w+_interval|(en|de)coder_sparse_step": 2,
    r"max_position_embeddings|n_positions|max_seq_len": 2048,
}
_WIDTHS = {
    r"(\w+_)?(hidden_size|hidden_dim|embed_dim|embedding_size|embedding_dim|intermediate_size|intermediate_dim"
    r"|ffn_dim|ff_dim|d_model|d_ff|dff|width|lora_rank|projection_dim|mlp_dim|model_dim|output_dim)(_mlp)?"
    r"|dim|n_embd|n_embed|n_inner|d_inner|emb_dim|d_embed": WIDTH,
    r"(?!mamba|ssm)(\w+_)?(heads|n_head)": 2,
}


def model_class_of(model_type):
    """Return the class in which models of this type are usually published, or else their base model."""
    for mapping in (*(f"MODEL_FOR_{task}_MAPPING_NAMES" for task in _TASKS), "MODEL_MAPPING_NAMES"):
        if names := getattr(modeling_auto, mapping).get(model_type):
            return getattr(transformers, names if isinstance(names, str) else names[0])
    for name, mapping in vars(modeling_auto).items():
        if name.endswith("_MAPPING_NAMES") and name.startswith("MODEL_") and (names := mapping.get(model_type)):
            return getattr(transformers, names if isinstance(names, str) else names[0])
    config_class = transformers.CONFIG_MAPPING[model_type]  # it is the type of a part, such as a vision tower
    module = importlib.import_module(config_class.__module__.replace(".configuration_", ".modeling_"))
    for name in module.__all__:
        if getattr(getattr(module, name), "config_class", None) is config_class and "PreTrained" not in name:
            return getattr(module, name)
    raise LookupError("it is the type of a part, with no model of its own")


def shrunk(settings, limits, depth):
    """Return a config's settings with fewer layers, and with each number that `limits` names at most its limit."""
    small = dict(settings)
    depths = {value for key, value in settings.items() if type(value) is int and _DEPTH.fullmatch(str(key))}
    by_layer = {key: value for key, value in settings.items() if isinstance(value, list) and len(value) in depths}
    kinds = [list(dict.fromkeys(value)) for value in by_layer.values() if value and isinstance(value[0], str)]
    has_phases = any(re.search("dense_|sparse_|_period|_interval|moe_layer", str(key)) for key in settings)
    own_depth = max(depth, 2 * has_phases, *map(len, kinds))
    for key, value in settings.items():
        if key in ("codec_config", "per_layer_config"):
            continue
        if isinstance(value, dict):
            small[key] = shrunk(value, limits, depth)
        elif key in by_layer and len(value) > own_depth:
            distinct = list(dict.fromkeys(value)) if isinstance(value[0], str) else value
            small[key] = (distinct * own_depth)[:own_depth]
        elif key in ("depths", "num_encoder_blocks") and isinstance(value, list):
            small[key] = [1] * len(value)
        elif type(value) is int and _DEPTH.fullmatch(str(key)):
            small[key] = min(value, own_depth)
        elif type(value) is int and re.search("token_(id|index)$|pad_index", str(key)) and value >= 512:
            small[key] = 100 + value % 400
        elif type(value) is int:
            small[key] = min([value, *(most for name, most in limits.items() if re.fullmatch(name, str(key)))])
    return _made_consistent(small, settings)


def _made_consistent(small, original):
    """Mend the settings that must agree with others, and fill in those that a default config leaves empty."""
    width = small.get("hidden_size")
    if type(width) is int and width != original["hidden_size"]:
        inner = width * (small.get("mamba_expand") or small.get("expand") or 0)
        for heads, size in (("mamba_n_heads", "mamba_d_head"), ("num_heads", "head_dim")):
            if inner and heads in small and size in small:
                small[heads], small[size] = 8, inner // 8
        if small.get("mamba_d_ssm"):
            small["mamba_d_ssm"] = inner
        if "mamba_num_heads" in small:
            small["mamba_num_heads"] = 8
    for key, value in (("n_routed_experts", 4), ("num_experts_per_tok", 2), ("n_group", 1), ("topk_group", 1)):
        if "n_routed_experts" in small and small.get(key, value) is None:
            small[key] = value
    if small.get("head_dim", 0) is None and type(width) is int and type(small.get("num_attention_heads")) is int:
        small["head_dim"] = width // small["num_attention_heads"]
    for key, value in (("n_shared_experts", 1), ("num_key_value_heads", small.get("num_attention_heads"))):
        if small.get(key, 0) is None:
            small[key] = value
    if "per_layer_config" in small and small.get("num_hidden_layers") != original.get("num_hidden_layers"):
        kinds = original.get("layer_types") or []
        by_kind = {kinds[int(index)]: each for index, each in (original["per_layer_config"] or {}).items() if kinds}
        layers = enumerate(small.get("layer_types") or [])
        small["per_layer_config"] = {index: by_kind[kind] for index, kind in layers if kind in by_kind}
    for key in ("num_kv_shared_layers", "num_nextn_predict_layers"):
        if small.get(key):
            small[key] = 0
    for key in ("out_features", "out_indices", "stage_names", "transformers_version"):
        if "depths" not in small:
            small.pop(key, None)
    return small


def tiny_model(model_type, settings=None):
    """Return a random bfloat16 model. It is made narrow if its code allows that, and otherwise only shallow."""
    model_class, config_class = model_class_of(model_type), transformers.CONFIG_MAPPING[model_type]
    defaults, failure = config_class(**copy.deepcopy(REQUIRED.get(model_type, {}) | (settings or {}))).to_dict(), None
    for limits, depth in (
        (_COUNTS | _WIDTHS, 1),
        (_COUNTS | _WIDTHS, 4),
        (_COUNTS | _WIDTHS, 1000),
        (_COUNTS, 1),
        ({}, 1000),
    ):
        try:
            small = shrunk(copy.deepcopy(defaults), limits, depth) if limits else defaults
            config = config_class.from_dict(small)
            with torch.device("meta"):
                model = model_class._from_config(config, dtype=torch.bfloat16)
            if model.num_parameters() > MAX_PARAMETERS:
                raise MemoryError(f"it has {model.num_parameters():,} parameters")
            break
        except Exception as error:
            failure = failure or error
    else:
        raise failure
    torch.manual_seed(0)
    model = model_class._from_config(config, dtype=torch.bfloat16)
    with torch.no_grad():
        for parameter in model.parameters():  # many start as zeros or ones, which would hide a mix-up
            if parameter.is_floating_point() and parameter.ndim > 1:
                parameter.uniform_(-0.05, 0.05)
            elif parameter.is_floating_point():
                parameter.add_(torch.rand_like(parameter) / 8)
    return model


@torch.no_grad()
def run(model):
    """Return a model's first output for a fixed input of text, an image or sound, whichever it takes."""
    torch.manual_seed(0)
    config, takes = model.config, inspect.signature(model.forward).parameters
    tokens, inputs = torch.arange(4, 12)[None], {}
    main = model.main_input_name if isinstance(model.main_input_name, str) else model.main_input_name[0]
    if "input_ids" in takes and (main == "input_ids" or not model.can_generate()):
        inputs["input_ids"] = tokens
    if "decoder_input_ids" in takes:
        inputs["decoder_input_ids"] = tokens
    if "pixel_values" in takes and (main == "pixel_values" or not model.can_generate()):
        vision = getattr(config, "vision_config", config)
        size = getattr(vision, "image_size", 64)
        size = (size, size) if isinstance(size, int) else size
        if max(size) > MAX_IMAGE_SIDE:
            raise ValueError("it takes too large an image to be run quickly")
        inputs["pixel_values"] = torch.rand(1, getattr(vision, "num_channels", 3), *size).to(model.dtype)
    if main == "input_values":
        inputs[main] = torch.rand(1, 2000).to(model.dtype)
    if main == "input_features":
        inputs[main] = torch.rand(1, config.num_mel_bins, 2 * config.max_source_positions).to(model.dtype)
    if "use_cache" in takes:
        inputs["use_cache"] = False
    outputs = model(**inputs)
    return next(value for value in outputs.values() if torch.is_tensor(value) and value.is_floating_point())
