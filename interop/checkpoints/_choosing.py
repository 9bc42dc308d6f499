"""Which weights `save` quantises, and the patterns by which the config names exactly those."""

import fnmatch
import itertools
import re
from collections.abc import Iterable, Mapping

from .._toolkit.files import Deferred
from ._layer import MODEL_FLOATS
from ._misreadings import cannot_be_packed, check_experts
from ._schemes import SCHEMES

# No model in transformers gives these names to an embedding or a Conv1D.
_LINEAR_LAYERS = {
    *("q_proj", "k_proj", "v_proj", "o_proj", "qkv_proj", "gate_proj", "up_proj", "down_proj", "gate_up_proj"),
    *("q_a_proj", "q_b_proj", "kv_a_proj_with_mqa", "kv_b_proj", "query_key_value", "dense_h_to_4h", "dense_4h_to_h"),
    *("w1", "w2", "w3"),
}
_EMBEDDING = re.compile(r"embed_\w+|\w*embeddings?|embed_in|wte|wpe|token_embd|shared")
_FUSED_BY_SERVERS = (
    ("q_proj", "k_proj", "v_proj"),
    ("gate_proj", "up_proj"),
    ("w1", "w3"),
    ("q_a_proj", "kv_a_proj_with_mqa"),
)
UNDER_ANY_MODULES = r"re:(.*\.)?"
_ANY_MODELS = r"(\w*model\.)*"


def choose_weights(sources: Mapping[str, Deferred], scheme: str, include: object) -> list[str]:
    """Return the names of the weights to quantise, or raise if transformers is known to misread the result."""
    named = _matching(sources, include)
    chosen = [
        name
        for name, source in sources.items()
        if name.endswith(".weight")
        and (_is_usual_linear(name) if include is None else name in named and not _is_embedding(name))
        and not (include is None and cannot_be_packed(name, scheme))
        and source.dtype in MODEL_FLOATS
        and len(source.shape) == 2
        and all(source.shape)
        and source.shape[1] % SCHEMES[scheme].group == 0
    ]
    if not chosen:
        which = (
            "has the usual name of a linear layer's" if include is None else "that include names is a linear layer's"
        )
        rows = f", with rows that fill groups of {SCHEMES[scheme].group}" if SCHEMES[scheme].group > 1 else ""
        raise ValueError(f"there is nothing to quantise: no float matrix {which} weight{rows}; name some with include=")
    check_experts(sources, set(chosen), named, scheme)
    return chosen


def _matching(names: Iterable[str], include: object) -> set[str]:
    if include is None:
        return set()
    patterns = [include] if isinstance(include, str) or not isinstance(include, Iterable) else list(include)
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise TypeError(f"include must be glob patterns, as a str or several, got {include!r:.200}")
    known, found = set(names), set[str]()
    for pattern in map(str, patterns):
        matches = [pattern] if pattern in known else [name for name in known if fnmatch.fnmatchcase(name, pattern)]
        if not matches:
            raise ValueError(
                f"include has the pattern {pattern!r}, which matches no whole name; try '*.up_proj.weight'"
            )
        found.update(matches)
    return found


def _is_usual_linear(name: str) -> bool:
    *outer, layer, _ = name.split(".")
    return layer in _LINEAR_LAYERS and not any(part.endswith("gate") or "router" in part for part in outer)


def _is_embedding(name: str) -> bool:
    layer = name.split(".")[-2]
    return layer != "embed_out" and bool(_EMBEDDING.fullmatch(layer))


def fused_with(name: str, chosen: set[str]) -> list[str]:
    """Return the chosen weights that servers join with this one into one layer, itself included."""
    *outer, layer, _ = name.split(".")
    group = next((group for group in _FUSED_BY_SERVERS if layer in group), (layer,))
    return [other for sibling in group if (other := ".".join([*outer, sibling, "weight"])) in chosen]


def target_patterns(names: Iterable[str], chosen: list[str]) -> list[str]:
    """Return patterns that match the layers of the chosen weights and no others.

    transformers renames the modules around a layer, and a plain name would then match nothing. Each layer gets the
    most general pattern that is still exact, which also keeps the list short for thousands of experts.
    """
    layers = [name.removesuffix(".weight") for name in chosen]
    others = {name.rpartition(".")[0] for name in names}.difference(layers)
    taken = {outline for layer in others for outline in _outlines(layer)}
    patterns: dict[str, None] = {}
    for layer in layers:
        outline = next((outline for outline in _outlines(layer) if outline not in taken), None)
        patterns[f"re:{re.escape(layer)}$" if outline is None else _pattern(layer, outline)] = None
    return list(patterns)


def _outlines(layer: str) -> list[tuple[str | None, ...]]:
    """Return a layer's parts as patterns of falling generality see them, with None for any number.

    The first is the layer's own name, under any modules. The next ones leave out the parts that end in "model", which
    transformers adds and drops. The last keeps those such as "text_model", which may be all that tells towers apart.
    """
    *outer, last = layer.split(".")
    parts = (*(part for part in outer if not part.endswith("model")), last)
    numbers = [place for place, part in enumerate(parts) if part.isdecimal()]
    free = [set(numbers[start:]) for start in range(len(numbers) + 1)]
    general = [tuple(None if place in places else part for place, part in enumerate(parts)) for places in free]
    return [("*", last), *general, ("", *(part for part in outer if part != "model"), last)]


def _pattern(layer: str, outline: tuple[str | None, ...]) -> str:
    if outline[0] == "*":
        return f"{UNDER_ANY_MODULES}{re.escape(str(outline[1]))}$"
    if outline[0] == "":
        return "re:" + r"\.".join(rf"(model\.)*{re.escape(str(part))}" for part in outline[1:]) + "$"
    outer = layer.split(".")[:-1]
    pairs = itertools.pairwise(["", *outer, ""])
    follows_model = [before.endswith("model") for before, part in pairs if not part.endswith("model")]
    pieces = []
    for place, (part, had_model) in enumerate(zip(outline, follows_model, strict=True)):
        may_follow_model = had_model or place == 0 or (place == 1 and part is not None and not part.isdecimal())
        pieces.append(_ANY_MODELS * may_follow_model + (r"\d+" if part is None else re.escape(part)))
    return "re:" + r"\.".join(pieces) + "$"
