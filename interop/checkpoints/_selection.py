"""Chooses the weights that `save` quantises."""

import fnmatch
import re
from collections.abc import Iterable, Mapping

from .._toolkit.files import DeferredArray
from ._layer import MODEL_FLOATS
from ._schemes import SCHEMES
from ._transformers_limits import cannot_be_packed, check_experts

# The layers that are quantised by default. No model in transformers gives these names to an embedding or a Conv1D.
_LINEAR_LAYERS = {
    *("q_proj", "k_proj", "v_proj", "o_proj", "qkv_proj", "gate_proj", "up_proj", "down_proj", "gate_up_proj"),
    *("q_a_proj", "q_b_proj", "kv_a_proj_with_mqa", "kv_b_proj", "query_key_value", "dense_h_to_4h", "dense_4h_to_h"),
    *("w1", "w2", "w3"),
}
_EMBEDDING = re.compile(r"embed_\w+|\w*embeddings?|embed_in|wte|wpe|token_embd|shared")
# Inference servers join the layers of each group into one, so in NVFP4 they must share a global scale.
_FUSED_BY_SERVERS = (
    ("q_proj", "k_proj", "v_proj"),
    ("gate_proj", "up_proj"),
    ("w1", "w3"),
    ("q_a_proj", "kv_a_proj_with_mqa"),
)


def choose_weights(sources: Mapping[str, DeferredArray], scheme: str, include: object) -> list[str]:
    """Return the names of the weights to quantise, given the `scheme` and `include` arguments of `save`.

    Raise ValueError if there are none, if one that `include` names exactly cannot be quantised, or if transformers is
    known to misread the result.
    """
    patterns = _read_patterns(include)
    named = _names_matching(sources, patterns)
    group = SCHEMES[scheme].column_multiple
    rows = f", with rows that fill groups of {group}" if group > 1 else ""

    def is_wanted(name: str) -> bool:
        if include is None:
            return _is_usual_linear(name) and not cannot_be_packed(name, scheme)
        return name in named and not _is_embedding(name)

    chosen = [
        name
        for name, source in sources.items()
        if name.endswith(".weight") and is_wanted(name) and _can_quantize(source, group)
    ]
    if passed_over := named.intersection(patterns).difference(chosen):
        name = min(passed_over)
        raise ValueError(
            f"include names {name!r}, which is {sources[name].dtype} of shape {sources[name].shape}, but {scheme} "
            f"takes only the float matrix of a linear layer, named '*.weight'{rows}; leave it out"
        )
    if not chosen:
        if include is None:
            problem = f"has the usual name of a linear layer's weight{rows}; name some with include="
        else:
            problem = f"that include matches is a linear layer's weight{rows}"
        raise ValueError(f"there is nothing to quantise: no float matrix {problem}")
    check_experts(sources, set(chosen), named, scheme)
    return chosen


def _can_quantize(source: DeferredArray, group: int) -> bool:
    """Return whether an array is a float matrix that is not empty, and whose rows fill groups of `group` elements."""
    return (
        source.dtype in MODEL_FLOATS and len(source.shape) == 2 and all(source.shape) and source.shape[1] % group == 0
    )


def _read_patterns(include: object) -> list[str]:
    """Return `include` as a list of glob patterns."""
    if include is None:
        return []
    patterns = [include] if isinstance(include, str) or not isinstance(include, Iterable) else list(include)
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise TypeError(f"include must be glob patterns, as a str or several, got {include!r:.200}")
    return list(map(str, patterns))


def _names_matching(names: Iterable[str], patterns: list[str]) -> set[str]:
    """Return the names that match any of the glob patterns. Raise ValueError for a pattern that matches none."""
    known = set(names)
    found: set[str] = set()
    for pattern in patterns:
        matches = [pattern] if pattern in known else [name for name in known if fnmatch.fnmatchcase(name, pattern)]
        if not matches:
            raise ValueError(
                f"include has the pattern {pattern!r}, which matches no whole name; try '*.up_proj.weight'"
            )
        found.update(matches)
    return found


def _is_usual_linear(name: str) -> bool:
    """Return whether a weight has the usual name of a linear layer's, and is no part of a router of experts."""
    *outer, layer, _ = name.split(".")
    return layer in _LINEAR_LAYERS and not any(part.endswith("gate") or "router" in part for part in outer)


def _is_embedding(name: str) -> bool:
    """Return whether a weight's name is that of an embedding. `embed_out` is a linear layer, despite its name."""
    layer = name.split(".")[-2]
    return layer != "embed_out" and bool(_EMBEDDING.fullmatch(layer))


def fused_with(name: str, chosen: set[str]) -> list[str]:
    """Return the chosen weights that servers join with this one into one layer, itself included."""
    *outer, layer, _ = name.split(".")
    group = next((group for group in _FUSED_BY_SERVERS if layer in group), (layer,))
    siblings = [".".join([*outer, sibling, "weight"]) for sibling in group]
    return [sibling for sibling in siblings if sibling in chosen]
