"""One module for each program that writes quantised checkpoints. Each only recognises parts, and describes them.

A module's `describer(settings)` checks the config, and returns the function that describes a Layer. GGUF has no
layers of parts, and is read by `_gguf` instead.
"""

from collections.abc import Callable

from .._layer import Describe, Settings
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
