"""Chooses the weights that `save` quantises, and refuses a choice that is not known to load."""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from .._array.dtype import DType
from .._files.arrays import NamedArray
from ._layer import MODEL_FLOATS, UNSCALED_FP8, is_named_like_embedding
from ._model_types import ModelType, look_up, model_type_name, sections_of, template_of
from ._schemes import SCHEMES
from ._settings import Settings

# The layers that are quantised by default in a model with no `model_type`.
_USUAL_LAYERS = {
    *("q_proj", "k_proj", "v_proj", "o_proj", "qkv_proj", "gate_proj", "up_proj", "down_proj", "gate_up_proj"),
    *("q_a_proj", "q_b_proj", "kv_a_proj_with_mqa", "kv_b_proj", "query_key_value", "dense_h_to_4h", "dense_4h_to_h"),
    *("w1", "w2", "w3"),
}
_EXPERT = re.compile(r"(^|\.)experts\.\d+\.")
_WILDCARD = re.compile(r"[*?\[]")
# vLLM 0.36 joins the layers of each group into one, in some model, so in NVFP4 they must share a global scale.
_FUSED_BY_SERVERS = (
    {"q_proj", "k_proj", "v_proj", "g_proj", "b_proj", "f_a_proj", "g_a_proj", "output_gate_proj"},
    {"q_a_proj", "kv_a_proj_with_mqa", "g_proj"},
    {"query", "key", "value"},
    {"q", "k", "v"},
    {"wq", "wk", "wv"},
    {"to_q", "to_k", "to_v"},
    {"linear_q", "linear_k", "linear_v"},
    {"query_net", "key_net", "value_net"},
    {"key_proj", "value_proj"},
    {"wq_du", "wk_dv", "wv_dv", "wr_du", "attn_sink_proj", "gate_attn"},
    {"wq_a", "wkv", "wgate"},
    {"wk", "weights_proj"},
    {"key_gate_projection", "key_value_projection"},
    {"in_proj_qkv", "in_proj_z"},
    {"in_proj_a", "in_proj_b"},
    {"input_mix_weight_down", "block_inject_weight"},
    {"gate_proj", "up_proj", "dense_h_to_4h"},
    {"w1", "w3"},
    {"fc1", "fc3"},
)
_WITHOUT_CONFIG = "to save it for another reader, pass a config without its model_type"


def choose_weights(sources: Mapping[str, NamedArray], scheme: str, include: object, config: Settings) -> list[str]:
    """Return the names of the weights to quantise, given the `scheme` and `include` arguments of `save`.

    Raise ValueError if there are none, if one that `include` names exactly cannot be quantised, or if the result is not
    known to load.
    """
    patterns = _read_patterns(include)
    model_type = model_type_name(config)
    known = look_up(model_type)
    if known is not None:
        _check_scheme(known, scheme)
        _check_parts(known, scheme, config)
    elif model_type is not None and include is None:
        raise ValueError(
            f"the linear layers of a model of type {model_type!r:.80} are not known, nor whether its loader reads "
            f"{scheme}; if it does, name the weights to quantise with include= (--include)"
        )
    named = set(sources) if include is None else _names_matching(sources, patterns)
    group = SCHEMES[scheme].column_multiple
    rows = f", with rows that fill groups of {group}" if group > 1 else ""
    kind = "a linear layer" if known is None else f"a linear layer that is known to load in a {known.name!r} model"

    def is_linear(layer: str) -> bool:
        if known is not None:
            return template_of(layer, known.prefix) in known.layers
        return _is_usual_linear(layer) if include is None else not is_named_like_embedding(layer)

    chosen = [
        name
        for name, source in sources.items()
        if name in named and name.endswith(".weight") and is_linear(_layer_of(name)) and _can_quantize(source, group)
    ]
    if passed_over := named.intersection(patterns).difference(chosen):
        name = min(passed_over)
        raise ValueError(
            f"include names {name!r}, which is {sources[name].dtype} of shape {sources[name].shape}, but {scheme} "
            f"takes only the float matrix of {kind}, named '*.weight'{rows}; leave it out"
        )
    if not chosen:
        if include is not None:
            problem = f"that include matches is the weight of {kind}{rows}"
        elif known is not None:
            problem = f"is the weight of {kind}{rows}"
        else:
            problem = f"has the usual name of a linear layer's weight{rows}; name some with include= (--include)"
        if any(name.startswith(("_orig_mod.", "module.")) for name in sources):
            problem += "; the names have the prefix of a wrapper such as torch.compile's, so save the model inside it"
        raise ValueError(f"there is nothing to quantise: no float matrix {problem}")
    if known is not None:
        _check_experts(sources, set(chosen), known, scheme)
    return chosen


def check_mlx_conversion(names: Iterable[str], config: Settings, *, is_from_mlx: bool) -> None:
    """Raise ValueError if MLX has converted a model, unless transformers is known to read the result.

    Stacked experts give MLX's work away too. In some types only the larger models have them.
    """
    model_type = model_type_name(config)
    known = look_up(model_type)
    is_unsure = is_from_mlx and not (known is not None and known.loads_from_mlx)
    if (model_type or "architectures" in config) and (is_unsure or any(".switch_mlp." in name for name in names)):
        raise ValueError(
            f"MLX has converted this model, of type {model_type!r:.80}, and with renamed, transposed or shifted "
            "weights, or stacked experts, transformers is not known to load it; start from the original model, or "
            "pass dict(weights) and no config to save MLX's weights as they are"
        )


def _check_scheme(known: ModelType, scheme: str) -> None:
    """Raise ValueError unless this type of model was seen to load in this scheme."""
    if not known.layers:
        raise ValueError(
            f"there is nothing to quantise: the blocks of a {known.name!r} model have no linear layers that are known "
            f"to load (convolutions and Conv1D layers are not); leave out scheme, or {_WITHOUT_CONFIG}"
        )
    if scheme not in known.schemes:
        advice = f"choose {' or '.join(known.schemes)}" if known.schemes else "leave out scheme"
        raise ValueError(
            f"transformers was not seen to load a {known.name!r} model in {scheme}; {advice}, or {_WITHOUT_CONFIG}"
        )


def _check_parts(known: ModelType, scheme: str, config: Settings) -> None:
    """Raise ValueError if a model has a part that would not load. The survey saw only the default type of each part."""
    for part in map(look_up, map(model_type_name, sections_of(config))):
        if part is not None and part.layers:
            _check_scheme(part, scheme)
            if part.decodes_lazily and not known.decodes_lazily:
                raise ValueError(
                    f"transformers is not known to load a quantised {part.name!r} model inside a {known.name!r} one; "
                    f"leave out scheme, or {_WITHOUT_CONFIG}"
                )


def check_lazy_decoding(known: ModelType, scheme: str, dtype: DType | None, *, has_modules: bool) -> None:
    """Raise ValueError if a model would fail because transformers decodes its weights only at its first call.

    `has_modules` says that it is a model of sentence-transformers, which never makes that call.
    """
    if has_modules:
        raise ValueError(f"sentence-transformers cannot run a quantised {known.name!r} model; leave out scheme")
    if scheme in ("mxfp4", "nvfp4") and dtype != "bfloat16":
        raise ValueError(f"transformers runs a {known.name!r} model in {scheme} only as bfloat16; leave out dtype")


def _check_experts(sources: Mapping[str, NamedArray], chosen: set[str], known: ModelType, scheme: str) -> None:
    """Raise ValueError unless transformers can stack the experts, given that the `chosen` weights are quantised.

    It decodes all the experts that it stacks alike, and in a 4-bit model it takes them all to be packed.
    """
    stacked = []
    for name, source in sources.items():
        if name.endswith(".weight") and len(source.shape) == 2:
            template = template_of(_layer_of(name), known.prefix)
            if template in known.experts or (template not in known.layers and _EXPERT.search(name)):
                stacked.append(name)
    floats = [name for name in stacked if name not in chosen]
    if floats and SCHEMES[scheme].weights["num_bits"] == 4:
        raise ValueError(
            f"transformers cannot load a 4-bit model whose experts stay floats, as {floats[0]!r} would; "
            f"choose fp8, or {_WITHOUT_CONFIG}"
        )
    if 0 < len(floats) < len(stacked):
        raise ValueError(
            f"transformers needs all experts to be quantised or none, but {floats[0]!r} would stay a float; "
            "make include match all of them or none"
        )


def _layer_of(name: str) -> str:
    return name.removesuffix(".weight")


def _can_quantize(source: NamedArray, group: int) -> bool:
    """Return whether an array is a float matrix that is not empty, and whose rows fill groups of `group` elements."""
    is_float = source.dtype in MODEL_FLOATS or source.dtype in UNSCALED_FP8
    return is_float and len(source.shape) == 2 and all(source.shape) and source.shape[1] % group == 0


def _read_patterns(include: object) -> list[str]:
    """Return `include` as a list of glob patterns."""
    if include is None:
        return []
    patterns = [include] if isinstance(include, str) or not isinstance(include, Iterable) else list(include)
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise TypeError(f"include must be glob patterns, as a str or several, got {include!r:.200}")
    return list(map(str, patterns))


def _names_matching(names: Iterable[str], patterns: list[str]) -> set[str]:
    """Return the names that match any of the glob patterns. Raise ValueError for a pattern that matches none.

    A name can match only if it has each dotted part that the pattern spells out. So a pattern is tried only on the
    names with the rarest of those parts, and thousands of patterns do not each visit every name.
    """
    every_name = list(names)
    known = set(every_name)
    names_with_part = defaultdict(list)
    for name in known:
        for part in set(name.split(".")):
            names_with_part[part].append(name)
    found: set[str] = set()
    for pattern in dict.fromkeys(patterns):
        if pattern in known:
            found.add(pattern)
            continue
        parts = re.sub(r"\[.*\]", "?", pattern).split(".")
        spelled_out = (names_with_part[part] for part in parts if not _WILDCARD.search(part))
        candidates = min(spelled_out, key=len, default=every_name)
        matches = list(filter(re.compile(fnmatch.translate(pattern)).match, candidates))
        if not matches:
            raise ValueError(
                f"include has the pattern {pattern!r}, which matches no whole name; try '*.up_proj.weight'"
            )
        found.update(matches)
    return found


def _is_usual_linear(layer: str) -> bool:
    """Return whether a layer has the usual name of a linear one, and is no part of a router of experts."""
    *outer, last = layer.split(".")
    return last in _USUAL_LAYERS and not any(map(is_router, outer))


def is_router(part: str) -> bool:
    """Return whether one part of a name is that of a module that sends tokens to experts."""
    return part.endswith("gate") or "router" in part


def fused_with(name: str, chosen: set[str]) -> list[str]:
    """Return the chosen weights that servers join with this one into one layer, itself included."""
    *outer, own, _ = name.split(".")

    def weight_of(sibling: str) -> str:
        return ".".join([*outer, sibling, "weight"])

    fused = [own]
    for layer in fused:  # groups may overlap, so the list grows until it is closed
        siblings = {sibling for group in _FUSED_BY_SERVERS if layer in group for sibling in group}.difference(fused)
        fused.extend(sibling for sibling in siblings if weight_of(sibling) in chosen)
    return sorted(map(weight_of, fused))
