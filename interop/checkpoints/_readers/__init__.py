"""One reader for each *writer*: a program that writes quantised checkpoints, with its own way to store a layer.

These modules decode nothing. Each has a function `describer(settings, refuse_unknown)`, which checks the writer's
settings in the config and returns a `Describe` function. That takes a Layer's parts, and describes them as a Matrix. A
module lists the settings that it applies and those that are harmless, and any other is refused. GGUF has no layers of
parts, and is read by `_gguf.py` instead.

In these modules' docstrings, a weight has N rows (outputs) and K columns (inputs), a code has b bits, and a group of g
columns shares a scale. `_codes.py` explains a *stream* of codes.
"""

from collections.abc import Callable

from .._layer import Describe
from .._settings import FormatError, RefuseUnknown, Settings
from . import awq, bitsandbytes, block_fp8, compressed_tensors, gpt_oss, gptq, mlx, modelopt
from .axis_order import in_models_order

# By the config's `quant_method`.
DESCRIBERS: dict[str, Callable[[Settings, RefuseUnknown], Describe]] = {
    "awq": awq.describer,
    "bitsandbytes": bitsandbytes.describer,
    "compressed-tensors": compressed_tensors.describer,
    "fp8": block_fp8.describer,
    "gptq": gptq.describer,
    "mlx": mlx.describer,
    "modelopt": modelopt.describer,
    "mxfp4": gpt_oss.describer,
    "mxfp8": block_fp8.describer,
}
# Any writer's config may have these. They say who wrote it, how to run it, or which layers are left as floats, which
# the tensors show anyway.
_HARMLESS = {
    *("quant_method", "producer", "meta", "name_or_path", "dequantize", "run_compressed", "lm_head"),
    *("ignore", "ignored_layers", "exclude_modules", "modules_to_not_convert", "modules_to_convert"),
}


def describer_for(scheme: str, settings: Settings, config: Settings, refuse_unknown: RefuseUnknown) -> Describe:
    """Return the function that describes this model's layers, in the axis order of the unquantised model."""
    if scheme not in DESCRIBERS:
        raise FormatError(f"its quant_method {scheme!r:.80} is not supported; supported are {', '.join(DESCRIBERS)}")
    describe = DESCRIBERS[scheme](settings, lambda section, known: refuse_unknown(section, {*known, *_HARMLESS}))
    return in_models_order(describe, scheme, config)


def own_tensors(scheme: str, settings: Settings) -> set[str]:
    """Return the names of any tensors that are the model's own, however much they look like parts of a layer.

    `save` lists those in compressed-tensors' `ignore`, where other writers name only modules.
    """
    listed = settings.get("ignore") if scheme == "compressed-tensors" else None
    return set(map(str, listed)) if isinstance(listed, list) else set()
