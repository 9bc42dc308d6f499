"""What a model's config says of its float type and its quantisation, and how `save` changes it."""

import copy
from pathlib import Path

from .._array.dtype import DType, as_dtype
from .._toolkit.model_files import read_json
from ._layer import MODEL_FLOATS, Refusal, Settings, section

_DTYPE_KEYS = ("dtype", "torch_dtype")  # the second in older files
_QUANTIZATION_KEYS = ("quantization_config", "compression_config", "quantization")
_LANGUAGE_MODEL_KEYS = ("text_config", "llm_config", "language_config")  # of a model with several parts
# Writers that keep their settings in a file of their own, in some or in older releases.
_OWN_FILES = {"hf_quant_config.json": "modelopt", "quantize_config.json": "gptq", "quant_config.json": "awq"}


def read_config(path: Path) -> Settings | None:
    """Return the contents of a JSON file, or None if there is none."""
    return read_json(path, "JSON config", allows_repeats=True) if path.is_symlink() or path.exists() else None


def float_type_of(config: Settings) -> DType | None:
    """Return the float type that a config names, or None."""
    parts = [part for part in (config, *map(config.get, _LANGUAGE_MODEL_KEYS)) if isinstance(part, dict)]
    for named in (str(part.get(key)).removeprefix("torch.") for part in parts for key in _DTYPE_KEYS):
        if named in MODEL_FLOATS:
            return as_dtype(named)
    return None


def quantization_of(config: Settings, folder: Path) -> tuple[str, Settings] | None:
    """Return the name of the scheme and its settings, or None if the model is not said to be quantised."""
    for part in (config, *(section(config, key) for key in _LANGUAGE_MODEL_KEYS)):
        if isinstance(part.get("quantization"), dict) and "bits" in part["quantization"]:
            return "mlx", part["quantization"]  # converted models keep the quantization_config of their source too
        if settings := section(part, "quantization_config") or section(part, "compression_config"):
            method = _method_of(settings)
            return method, (_own_settings(folder, method) if "quant_algo" not in settings else {}) | settings
    for file, method in _OWN_FILES.items():
        if (folder / file).exists():
            settings = _own_settings(folder, method)
            return str(settings.get("quant_method", method)).lower(), settings
    return None


def _method_of(settings: Settings) -> str:
    if method := settings.get("quant_method"):
        return str(method).lower()
    if settings.get("load_in_4bit") or settings.get("load_in_8bit"):
        return "bitsandbytes"
    if "quant_algo" in settings:
        return "modelopt"
    raise Refusal("its quantization_config names no quant_method")


def _own_settings(folder: Path, method: str) -> Settings:
    file = next((file for file, writer in _OWN_FILES.items() if writer == method), None)
    settings = (file and read_config(folder / file)) or {}
    return section(settings, "quantization") or settings


def for_saving(config: Settings, dtype: DType | None, quantization: Settings | None) -> Settings:
    """Return a copy of a config with this float type, if one is given, and with only this quantisation."""
    config = copy.deepcopy(config)
    if dtype is not None and not config.keys() & _DTYPE_KEYS:
        config["dtype"] = dtype.name
    _update(config, dtype)
    return config if quantization is None else config | {"quantization_config": quantization}


def _update(config: Settings, dtype: DType | None) -> None:
    for key, value in list(config.items()):
        if key in _QUANTIZATION_KEYS and (key != "quantization" or (isinstance(value, dict) and "bits" in value)):
            del config[key]
        elif key in _DTYPE_KEYS and dtype is not None:
            config[key] = dtype.name
        elif isinstance(value, dict) and str(key).endswith("_config"):  # of a part of the model
            _update(value, dtype)
