"""One module for each program that writes quantised checkpoints. Each only recognises parts, and describes them.

A module's `describer(settings)` checks the config, and returns the function that describes a Layer. GGUF has no
layers of parts, and is read by `_gguf` instead.
"""

from collections.abc import Callable
from functools import partial

from .._layer import Describe, Layer, Quantized, Settings
from .._matrix import Transposed
from . import awq, bitsandbytes, block_fp8, compressed_tensors, gpt_oss, gptq, mlx, modelopt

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

# These models keep their layers as Conv1D, with a row for each input. These writers turn them into linear layers.
_CONV1D_MODELS = ("gpt2", "openai-gpt", "imagegpt", "decision_transformer")
_CONV1D_LAYERS = ("c_attn", "q_attn", "c_proj", "c_fc")
_TURNING_WRITERS = ("awq", "bitsandbytes", "gptq")


def describer_for(scheme: str, settings: Settings, model_type: object) -> Describe:
    """Return the function that describes this model's layers, in the axis order of the unquantised model."""
    describe = DESCRIBERS[scheme](settings)
    return partial(_turned_back, describe) if scheme in _TURNING_WRITERS and model_type in _CONV1D_MODELS else describe


def _turned_back(describe: Describe, layer: Layer) -> Quantized | None:
    quantized = describe(layer)
    if quantized is None or layer.name.rpartition(".")[2] not in _CONV1D_LAYERS or len(quantized.matrix.shape) != 2:
        return quantized
    return quantized._replace(matrix=Transposed(quantized.matrix))
