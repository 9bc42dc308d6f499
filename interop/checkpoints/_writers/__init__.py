"""One module for each *writer*: a program that writes quantised checkpoints, with its own way to store a layer.

These modules decode nothing. Each has a function `describer(settings)`, which checks the writer's settings in the
config and returns a `Describe` function. That takes a Layer's parts, and describes them as a Matrix. GGUF has no layers
of parts, and is read by `_gguf.py` instead.

In these modules' docstrings, a weight has N rows (outputs) and K columns (inputs), a code has b bits, and a group of g
columns shares a scale. `_codes.py` explains a *stream* of codes.
"""

from collections.abc import Callable
from functools import partial

from .._layer import Describe, Layer, QuantizedWeight
from .._matrix import Transposed
from .._settings import Settings
from . import awq, bitsandbytes, block_fp8, compressed_tensors, gpt_oss, gptq, mlx, modelopt

# By the config's `quant_method`.
DESCRIBERS: dict[str, Callable[[Settings], Describe]] = {
    "awq": awq.describer,
    "bitsandbytes": bitsandbytes.describer,
    "compressed-tensors": compressed_tensors.describer,
    "fp8": block_fp8.describer,
    "gptq": gptq.describer,
    "mlx": mlx.describer,
    "modelopt": modelopt.describer,
    "mxfp4": gpt_oss.describer,
}

# These models keep these layers as Conv1D, whose weight has a row for each input. These writers store them transposed,
# as linear layers, so reading must transpose them back.
_CONV1D_MODELS = ("gpt2", "openai-gpt", "imagegpt", "decision_transformer")
_CONV1D_LAYERS = ("c_attn", "q_attn", "c_proj", "c_fc")
_TRANSPOSING_WRITERS = ("awq", "bitsandbytes", "gptq")


def describer_for(scheme: str, settings: Settings, model_type: object) -> Describe:
    """Return the function that describes this model's layers, in the axis order of the unquantised model."""
    describe = DESCRIBERS[scheme](settings)
    if scheme in _TRANSPOSING_WRITERS and model_type in _CONV1D_MODELS:
        return partial(_describe_with_conv1d, describe)
    return describe


def _describe_with_conv1d(describe: Describe, layer: Layer) -> QuantizedWeight | None:
    """Describe a layer with `describe`, and transpose its weight if the unquantised model has it as a Conv1D."""
    quantized = describe(layer)
    if quantized is None or layer.name.rpartition(".")[2] not in _CONV1D_LAYERS or len(quantized.matrix.shape) != 2:
        return quantized
    return quantized._replace(matrix=Transposed(quantized.matrix))
