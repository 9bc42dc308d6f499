"""The table of the model types whose round trip through transformers has been tried, and of what held in each.

`tests/checkpoints/survey_model_types.py` writes the table, which is `model_types.json`. It has a line for each type,
with the fields of `ModelType`. Where a line has just the name of another type, the two are alike. `"compared":
"weights"` marks a type that the survey had no input for, so that it compared only the loaded weights.

The table names a layer by its *template*: its name without the parts that vary among checkpoints of one type. Those are
the base model's prefix and any part that ends in "model", which are dropped, and the indices of blocks, which become
"#". So `bert.encoder.layer.3.output.dense` has the template `encoder.layer.#.output.dense`.
"""

import json
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from ._settings import Settings

TABLE_PATH = Path(__file__).with_name("model_types.json")


class ModelType(NamedTuple):
    """What is known of one `model_type`.

    Attributes:
        name: The config's `model_type`.
        schemes: Those in which transformers loaded the model right.
        prefix: The name of the base model inside a model with a head, such as "bert".
        layers: The templates of the linear layers.
        renamed: For a template that transformers renames as it loads, the layer's new name, with "#" for each index.
        experts: The templates of those layers that transformers stacks into one weight for all experts.
        decodes_lazily: Whether transformers must be left to decode the weights at the model's first call, because it
            fails to do so as it loads them.
        loads_from_mlx: Whether transformers read mlx-lm's conversion as the same model.
    """

    name: str
    schemes: tuple[str, ...]
    prefix: str
    layers: frozenset[str]
    renamed: Mapping[str, str]
    experts: frozenset[str]
    decodes_lazily: bool
    loads_from_mlx: bool

    def loaded_name(self, layer: str) -> str:
        """Return what transformers calls a layer once it is loaded."""
        renamed = self.renamed.get(template_of(layer, self.prefix))
        if renamed is None:
            return layer
        return renamed.replace("#", "{}").format(*filter(str.isdecimal, layer.split(".")[:-1]))


def template_of(layer: str, prefix: str) -> str:
    """Return a layer's template. A number at the end is the layer's own name, as in a Sequential, and is kept."""
    *outer, last = layer.removeprefix(f"{prefix}.").split(".")
    return ".".join([*("#" if part.isdecimal() else part for part in outer if not part.endswith("model")), last])


@cache
def read_table() -> dict[str, Any]:
    """Return the table's rows by model type."""
    rows: dict[str, Any] = json.loads(TABLE_PATH.read_bytes())["types"]
    return {name: rows[row] if isinstance(row, str) else row for name, row in rows.items()}


def model_type_name(config: Settings) -> str | None:
    """Return a config's `model_type`, or None if it has none."""
    return str(config["model_type"]) if config.get("model_type") else None


def sections_of(config: Settings) -> Iterator[Settings]:
    """Yield a config, and those of the model's parts at any depth."""
    yield config
    for value in config.values():
        if isinstance(value, dict):
            yield from sections_of(value)


def look_up(name: str | None) -> ModelType | None:
    """Return what is known of a model type, or None if the table lacks it."""
    if name is None or name not in read_table():
        return None
    row = read_table()[name]
    prefix, renamed, experts = row.get("prefix", "model"), row.get("renamed", {}), _templates(row.get("experts", {}))
    new_templates = (template_of(layer, prefix) for layer in renamed.values())  # as a state_dict has them
    layers = _templates(row.get("layers", {})).union(renamed, new_templates, experts)
    schemes = tuple(row["schemes"].split())
    return ModelType(name, schemes, prefix, layers, renamed, experts, row.get("lazy", False), row.get("mlx", False))


def _templates(groups: Mapping[str, str]) -> frozenset[str]:
    """Return the templates that a row lists as the names of the layers in each module."""
    return frozenset(f"{module}.{layer}" for module, layers in groups.items() for layer in layers.split())
