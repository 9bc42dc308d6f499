r"""The patterns by which a saved config names the quantised layers, and no others.

compressed-tensors finds the quantised layers by the config's `targets`. Plain names are unsafe there, because
transformers renames the modules around a layer, and a plain name would then match nothing. So each layer gets the most
general regular expression that matches no unquantised layer. That also keeps the list short for thousands of experts.

Candidates are compared as *outlines*, which are tuples of a name's parts. Two layers with an outline in common would
both match its pattern. These are the outlines of `model.layers.3.mlp.up_proj`, from the most general down:

    ("*", "up_proj")                          the layer's own name, under any modules
    ("layers", None, "mlp", "up_proj")        without the parts that end in "model", and with None for any number
    ("layers", "3", "mlp", "up_proj")         the same, with one more of the numbers fixed each time
    ("", "layers", "3", "mlp", "up_proj")     without only the parts that are exactly "model"

transformers adds and drops parts that end in "model". The last outline still keeps those such as "text_model", which
may be all that tells a model's towers apart.
"""

import itertools
import re
from collections.abc import Iterable

from ._model_types import ModelType

Outline = tuple[str | None, ...]

_ANY_MODELS = r"(\w*model\.)*"

# The first entries that mark the first and the last kind of outline.
_OWN_NAME = "*"
_WHOLE_NAME = ""


def target_patterns(names: Iterable[str], chosen: list[str], known: ModelType | None) -> list[str]:
    """Return patterns that match the layers of the `chosen` weights, and those of no other weights in `names`.

    For a `known` type of model, they match the layers as stored and as transformers renames them, with or without the
    base model's prefix. A layer's own name is not enough there, since a head that is added on loading may share it.
    """
    layers = [name.removesuffix(".weight") for name in chosen]
    unquantized = {name.rpartition(".")[0] for name in names}.difference(layers)
    start, first = "re:", 0
    if known is not None:
        layers, unquantized = _both_names(layers, known), set(_both_names(unquantized, known))
        start, first = "re:" if known.prefix.endswith("model") else rf"re:({re.escape(known.prefix)}\.)?", 1
    too_general = {outline for layer in unquantized for outline in _outlines(layer)}
    patterns = []
    for layer in layers:
        outline = next((outline for outline in _outlines(layer)[first:] if outline not in too_general), None)
        patterns.append(f"{start}{re.escape(layer) if outline is None else _pattern(layer, outline)}$")
    return list(dict.fromkeys(patterns))


def _both_names(layers: Iterable[str], known: ModelType) -> list[str]:
    """Return each layer's stored name and its name once it is loaded, without any prefix that `_ANY_MODELS` misses."""
    names = (name for layer in layers for name in (layer, known.loaded_name(layer)))
    prefix = "" if known.prefix.endswith("model") else f"{known.prefix}."
    return list(dict.fromkeys(name.removeprefix(prefix) for name in names))


def _outlines(layer: str) -> list[Outline]:
    """Return the outlines of a layer's name, from the most general to the most exact."""
    *outer, last = layer.split(".")
    parts = (*(part for part in outer if not part.endswith("model")), last)
    number_places = [place for place, part in enumerate(parts) if part.isdecimal()]
    outlines: list[Outline] = [(_OWN_NAME, last)]
    for fixed in range(len(number_places) + 1):
        free_places = number_places[fixed:]
        outlines.append(tuple(None if place in free_places else part for place, part in enumerate(parts)))
    outlines.append((_WHOLE_NAME, *(part for part in outer if part != "model"), last))
    return outlines


def _pattern(layer: str, outline: Outline) -> str:
    """Return the regular expression for one of a layer's outlines."""
    if outline[0] == _OWN_NAME:
        return rf"(.*\.)?{re.escape(str(outline[1]))}"
    if outline[0] == _WHOLE_NAME:
        return r"\.".join(rf"(model\.)*{re.escape(str(part))}" for part in outline[1:])
    # Allow parts that end in "model" wherever the name had one, and before each of the first two parts but a number.
    outer = layer.split(".")[:-1]
    pairs = itertools.pairwise(["", *outer, ""])
    follows_model = [before.endswith("model") for before, part in pairs if not part.endswith("model")]
    pieces = []
    for place, (part, had_model) in enumerate(zip(outline, follows_model, strict=True)):
        piece = r"\d+" if part is None else re.escape(part)
        is_number = part is None or part.isdecimal()
        if had_model or place == 0 or (place == 1 and not is_number):
            piece = _ANY_MODELS + piece
        pieces.append(piece)
    return r"\.".join(pieces)
