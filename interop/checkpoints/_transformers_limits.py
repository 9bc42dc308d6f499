"""The models that transformers 5.27 is known to misread or to fail on, which `save` therefore avoids or refuses."""

from collections.abc import Iterable, Mapping

from .._toolkit.files import DeferredArray
from ._schemes import SCHEMES

# Loading renames, fuses or ties the quantised layers of these models, in ways that no pattern can follow.
_MODELS_THAT_RENAME_LAYERS = {
    *("axk2", "cosmos3_edge", "deepseek_v4", "dory", "dots3_note", "hrm_text", "hy_v4_vl", "lfm3", "lfm3_vl", "llama4"),
    *("llama4_text", "minicpm5_moe", "minimax_m3_vl", "mistral_large4", "molmo2", "molmo3", "nemotron_h_omni"),
    *("param2moe", "qianfan_ocr", "sarvam_moe", "step3p7", "unlimited_ocr", "zamba", "zamba2"),
}
# In these models it renames the modules around the layers, so only a pattern of a layer's own name still matches.
_MODELS_THAT_MOVE_LAYERS = {
    *("bailing_hybrid", "exaone", "hy_v3", "inkling2", "inkling2_loop", "kimi_k25", "kimi_linear", "laguna"),
    *("nemotron_h", "ovis2_5", "pi0", "pi05"),
}
# Loading reads the `weight` of the layers in these models and towers, and a layer packed in 4 bits has no such part.
_MODELS_THAT_NEED_WEIGHTS = ("falcon",)
_TOWERS_THAT_NEED_WEIGHTS = {"vision_tower", "vision_model"}


def _is_packed(scheme: str) -> bool:
    """Return whether a scheme has 4 bits, and so stores `weight_packed` in place of `weight`."""
    return bool(SCHEMES[scheme].weights["num_bits"] == 4)


def cannot_be_packed(name: str, scheme: str) -> bool:
    """Return whether the weight called `name` must stay a float in this scheme for its model to load."""
    return _is_packed(scheme) and not _TOWERS_THAT_NEED_WEIGHTS.isdisjoint(name.split("."))


def check_model_type(model_type: str, scheme: str, *, names_outer_modules: bool) -> None:
    """Raise ValueError if transformers could not load a model of this type in this scheme.

    `names_outer_modules` says that some pattern in the config names the modules around a layer, and not only the layer.
    """
    if model_type in _MODELS_THAT_RENAME_LAYERS or (names_outer_modules and model_type in _MODELS_THAT_MOVE_LAYERS):
        fault = "loses track of the quantised layers"
    elif model_type in _MODELS_THAT_NEED_WEIGHTS and _is_packed(scheme):
        fault = "cannot load 4-bit layers"
    else:
        return
    raise ValueError(
        f"transformers {fault} in a model of type {model_type!r}; "
        "name the weights in include= to save them anyway, for another reader"
    )


def check_names(names: Iterable[str]) -> None:
    """Raise ValueError for weights that transformers would not find under their names."""
    if stacked := next((name for name in names if ".switch_mlp." in name), None):
        raise ValueError(
            f"transformers does not know MLX's stacked experts, such as {stacked!r}; "
            "pass config= to save them under those names anyway, for another reader"
        )


def check_experts(sources: Mapping[str, DeferredArray], chosen: set[str], named: set[str], scheme: str) -> None:
    """Raise ValueError if transformers could not load the experts, given that the `chosen` weights are quantised.

    The weights that the user has `named` in `include` are not checked.
    """
    for name, source in sources.items():
        if name in named or "experts" not in name.split(".") or len(source.shape) < 2 or name.endswith("bias"):
            continue
        if name in chosen and scheme in ("nvfp4", "fp8_block"):
            fault = f"misreads experts in {scheme}"
        elif name not in chosen and _is_packed(scheme):
            fault = "cannot load a 4-bit model whose experts stay floats"
        else:
            continue
        raise ValueError(
            f"transformers {fault}, as {name!r} would; choose another scheme, "
            "or name the experts' weights in include= to save them anyway, for another reader"
        )
