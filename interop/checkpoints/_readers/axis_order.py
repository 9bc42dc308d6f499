"""Restores the axis order of the layers that some writers store as if they were linear ones.

A linear layer's weight has a row for each output. That of transformers' Conv1D, and an embedding, have a row for each
input. A file does not show a layer's class, so it is told from the layer's name and the model's config.
"""

import re

from .._layer import Describe, Layer, QuantizedWeight, is_named_like_embedding
from .._matrix import Transposed
from .._model_types import look_up, sections_of
from .._settings import Settings

_CONV1D_MODELS = {"gpt2", "gpt-sw3", "openai-gpt", "imagegpt", "decision_transformer", "clvp"}
_CONV1D_NAMES = ("c_attn", "q_attn", "c_proj", "c_fc")  # other models give them to linear layers
_IN_GPT2_BLOCK = re.compile(r"(^|\.)h\.\d+\.(attn|crossattention|mlp)\.\w+$")
_LINEAR_OUTSIDE_TRANSFORMERS = {"qwen", "exaone"}  # models with their own code, in which those names are linear layers
_TRANSPOSING_WRITERS = ("awq", "bitsandbytes", "gptq", "modelopt")


def in_models_order(describe: Describe, scheme: str, config: Settings) -> Describe:
    """Return a function like `describe` that gives each weight the axis order of the unquantised model."""
    if scheme not in _TRANSPOSING_WRITERS:
        return describe
    parts = list(sections_of(config))
    types = {str(part["model_type"]) for part in parts if part.get("model_type")}
    vocabularies = [part.get("vocab_size") for part in parts]

    def is_conv1d(layer: Layer) -> bool:
        if types & _CONV1D_MODELS:
            is_sure = str(config.get("model_type")) in _CONV1D_MODELS or _IN_GPT2_BLOCK.search(layer.name)
            if is_sure and scheme != "modelopt":
                return True
        elif not types or types & _LINEAR_OUTSIDE_TRANSFORMERS or any(map(look_up, types)):
            return False
        raise layer.error(f"may be a Conv1D, and its axis order is not known for {scheme} in this type of model")

    def describe_in_order(layer: Layer) -> QuantizedWeight | None:
        quantized = describe(layer)
        if quantized is None or len(quantized.matrix.shape) != 2:
            return quantized
        if scheme == "gptq" and is_named_like_embedding(layer.name):
            if quantized.matrix.shape[1] not in vocabularies:
                raise layer.error("is named like an embedding, but lacks an input for each of vocab_size tokens")
        elif layer.name.rpartition(".")[2] not in _CONV1D_NAMES or not is_conv1d(layer):
            return quantized
        return quantized._replace(matrix=Transposed(quantized.matrix))

    return describe_in_order
