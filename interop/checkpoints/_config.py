"""Reads a model's float type and quantisation scheme from its config, and rewrites them for `save`."""

import copy
from pathlib import Path

from .._array.dtype import DType, as_dtype
from .._files.model_files import read_json
from ._layer import MODEL_FLOATS
from ._settings import FormatError, Settings, read_section

_DTYPE_KEYS = ("dtype", "torch_dtype")  # the second in older files
_QUANTIZATION_KEYS = ("quantization_config", "compression_config", "quantization")
_LANGUAGE_MODEL_KEYS = ("text_config", "llm_config", "language_config")  # of a model with several parts
_TOWER_KEYS = ("text_config", "vision_config", "audio_config")  # A class such as CLIPTextModel reads only its own part.
# Writers that keep their settings in a file of their own, in some or in older releases.
OWN_FILES = {"hf_quant_config.json": "modelopt", "quantize_config.json": "gptq", "quant_config.json": "awq"}
# Libraries other than transformers, by a key that only their configs have.
_OTHER_LOADERS = {"_diffusers_version": "diffusers", "pretrained_cfg": "timm", "peft_type": "peft"}


def read_config(path: Path) -> Settings | None:
    """Return the contents of a JSON file, or None if there is none."""
    return read_json(path, "JSON config", allows_repeats=True) if path.is_symlink() or path.exists() else None


def _language_parts(config: Settings) -> list[Settings]:
    """Return a config, and then that of any language model inside it."""
    return [part for part in (config, *map(config.get, _LANGUAGE_MODEL_KEYS)) if isinstance(part, dict)]


def float_type_of(config: Settings) -> DType | None:
    """Return the float type that a config names, or None."""
    parts = _language_parts(config)
    for named in (str(part.get(key)).removeprefix("torch.") for part in parts for key in _DTYPE_KEYS):
        if named in MODEL_FLOATS:
            return as_dtype(named)
    return None


def has_mlx_settings(config: Settings) -> bool:
    """Return whether a config says that MLX has quantised the model."""
    return isinstance(config.get("quantization"), dict) and "bits" in config["quantization"]


def quantization_of(config: Settings, folder: Path) -> tuple[str, Settings] | None:
    """Return the name of the scheme and its settings, or None if the model is not said to be quantised."""
    for part in (config, *(read_section(config, key) for key in _LANGUAGE_MODEL_KEYS)):
        if has_mlx_settings(part):
            return "mlx", part["quantization"]  # converted models keep the quantization_config of their source too
        if settings := read_section(part, "quantization_config") or read_section(part, "compression_config"):
            method = _method_of(settings)
            if "quant_algo" not in settings:  # the writer's own file may hold what the config leaves out
                settings = _own_settings(folder, method) | settings
            return method, settings
    for file, method in OWN_FILES.items():
        if (folder / file).exists():
            settings = _own_settings(folder, method)
            return str(settings.get("quant_method", method)).lower(), settings
    return None


def _method_of(settings: Settings) -> str:
    """Return the name of the scheme that a `quantization_config` is for. Older ones only imply it."""
    if method := settings.get("quant_method"):
        return str(method).lower()
    if settings.get("load_in_4bit") or settings.get("load_in_8bit"):
        return "bitsandbytes"
    if "quant_algo" in settings:
        return "modelopt"
    raise FormatError("its quantization_config names no quant_method")


def _own_settings(folder: Path, method: str) -> Settings:
    """Return the settings in the file that this scheme's writer keeps beside the config, or none if there is none."""
    file = next((file for file, writer in OWN_FILES.items() if writer == method), None)
    if file is None:
        return {}
    settings = read_config(folder / file) or {}
    return read_section(settings, "quantization") or settings


def declares_ties(config: Settings) -> bool:
    """Return whether a config says that the output layer is tied to the embedding."""
    declared = (part.get("tie_word_embeddings") for part in _language_parts(config))
    return next((value for value in declared if value is not None), None) is True


def is_for_unknown_loader(config: Settings) -> bool:
    """Return whether a config that has no `model_type` still describes a model, as for some other library."""
    return bool(config.keys() - {*_DTYPE_KEYS, *_QUANTIZATION_KEYS})


def other_loader_of(config: Settings) -> str | None:
    """Return the library that a config is for, if it plainly is not transformers."""
    return next((library for key, library in _OTHER_LOADERS.items() if key in config), None)


def config_for_saving(config: Settings, dtype: DType | None, quantization: Settings | None) -> Settings:
    """Return a copy of a config with the float type `dtype`, if that is given, and no scheme but `quantization`."""
    config = copy.deepcopy(config)
    config.pop("transformers_weights", None)  # it names the source's file
    if dtype is not None and not config.keys() & _DTYPE_KEYS and not other_loader_of(config):
        config["dtype"] = dtype.name
    _update_in_place(config, dtype)
    if quantization is not None:
        for part in (config, *map(config.get, _TOWER_KEYS)):
            if isinstance(part, dict):
                part["quantization_config"] = quantization
    return config


def _update_in_place(config: Settings, dtype: DType | None) -> None:
    """Remove the quantisation settings from a config and from those of the model's parts, and set their float types."""
    for key, value in list(config.items()):
        # A key as plain as "quantization" is removed only if it holds MLX's settings.
        if key in _QUANTIZATION_KEYS and (key != "quantization" or has_mlx_settings(config)):
            del config[key]
        elif key in _DTYPE_KEYS and dtype is not None:
            config[key] = dtype.name
        elif isinstance(value, dict) and (str(key).endswith("_config") or "model_type" in value):  # a part's own
            _update_in_place(value, dtype)
