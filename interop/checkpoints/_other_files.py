"""The files that make a model beside its weights, such as its tokenizer, and the names that loaders look for."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from .._files.model_files import is_inside_folder, read_json, read_json_text
from .._files.saving import sync
from ._config import OWN_FILES
from ._settings import Settings

USUAL_STEM, ADAPTER_STEM = "model", "adapter_model"
# The names that loaders look for, each with the stem under which the same loader looks for safetensors.
_STEMS = {
    "model.safetensors": USUAL_STEM,
    "pytorch_model.bin": USUAL_STEM,
    "adapter_model.safetensors": ADAPTER_STEM,
    "adapter_model.bin": ADAPTER_STEM,
    "diffusion_pytorch_model.safetensors": "diffusion_pytorch_model",
    "diffusion_pytorch_model.bin": "diffusion_pytorch_model",
    "open_clip_model.safetensors": "open_clip_model",
    "open_clip_pytorch_model.bin": "open_clip_model",
    "consolidated.safetensors": "consolidated",
}
# What loaders add to such a name for a shard, an index, or a variant, as in `diffusion_pytorch_model.fp16.safetensors`.
_ADDITIONS = re.compile(r"-\d+-of-\d+|\.(index|json|fp16|bf16|fp32|ema|non_ema)\b")
# Weights of any framework, with their indices and the state of a training run. A tokenizer may be a .bin file too.
_WEIGHTS = re.compile(
    r"(?!.*(tokenizer|vocab)).*\.(safetensors|bin|pth?|ckpt|gguf|ggml|h5|keras|msgpack|ot|onnx|onnx_data|onnx\.data|pb"
    r"|tflite|mlmodel|nemo|pdparams|engine|llamafile|distcp|pth\.tar|ckpt\.(index|meta|data-\d+-of-\d+))"
    r"|(model|weights)\.npz|.*\.index(\.\w+)?\.json(\.\w+)?",
    re.IGNORECASE,
)
_LANGUAGE_ADAPTER = re.compile(r"adapter\.[\w-]+\.(safetensors|bin)")  # wav2vec2 loads one for its `target_lang`.
_SETTINGS = re.compile(r"(.*config|tokenizer|params|modules)\.json")
_OTHER_WRITERS_SETTINGS = {*OWN_FILES, "quantization_config.json", "recipe.yaml"}
_PYTHON_SUFFIXES = (".py", ".pyc", ".pyw")
_CHAT_TEMPLATES = "additional_chat_templates"  # the folder in which transformers keeps all but the default one


def loaders_stem(file_name: str) -> str | None:
    """Return the stem under which to save the weights of this file or index, or None if no loader knows its name."""
    return _STEMS.get(_ADDITIONS.sub("", file_name.lower()))


def files_to_copy(folder: Path, stem: str, config: Settings) -> list[Path]:
    """List the files of a model's folder that `save` copies. It writes the weights under `stem`, and `config`."""
    top = [path for path in sorted(folder.iterdir()) if _is_file_or_broken_link(path)]
    files = [path for path in top if not _is_replaced(path, stem)]
    for name in (*_module_folders(folder), _CHAT_TEMPLATES):
        if _is_subfolder(folder, name):
            files += _files_under(folder / name)
    if stem == ADAPTER_STEM:
        files += _named_adapters(folder)
    code = {path for path in files if path.suffix.lower() in _PYTHON_SUFFIXES}
    if code and "auto_map" not in config and not any(map(_has_auto_map, files)):
        files = [path for path in files if path not in code]
    return list(dict.fromkeys(files))


def copy_files(files: list[Path], origin: Path, folder: Path) -> None:
    """Copy files under `origin` to the same places under `folder`. Links are followed, as a download cache needs."""
    for path in files:
        copy = folder / path.relative_to(origin)
        copy.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "rb") as source, open(copy, "wb") as file:
            shutil.copyfileobj(source, file)
            sync(file)


def _is_file_or_broken_link(path: Path) -> bool:
    """Return whether `path` should be a visible file. A broken link then fails the copy, and is not silently lost."""
    return not path.name.startswith(".") and (path.is_file() or not path.exists())


def _named_adapters(folder: Path) -> Iterator[Path]:
    """Yield the files of the further adapters that peft keeps in subfolders, which a Trainer's checkpoints are not."""
    for config in sorted(folder.glob("*/adapter_config.json")):
        if _is_subfolder(folder, config.parent.name) and not config.with_name("trainer_state.json").exists():
            yield from (config, *sorted(config.parent.glob(f"{ADAPTER_STEM}.*")))


def has_model_settings(folder: Path) -> bool:
    """Return whether a folder has the settings of some model or tokenizer, as a folder of downloads does not."""
    return any(_SETTINGS.fullmatch(path.name) for path in folder.glob("*.json"))


def _is_replaced(path: Path, stem: str) -> bool:
    """Return whether a top-level file holds or describes the source's weights, and so is wrong beside the new ones."""
    if stem != ADAPTER_STEM == path.stem and path.with_name("adapter_config.json").exists():
        return False  # transformers loads such an adapter on top of the model beside it
    if _LANGUAGE_ADAPTER.fullmatch(path.name):
        return False
    return path.name == "config.json" or path.name in _OTHER_WRITERS_SETTINGS or bool(_WEIGHTS.fullmatch(path.name))


def _module_folders(folder: Path) -> list[str]:
    """List the subfolders that sentence-transformers' `modules.json` names."""
    path = folder / "modules.json"
    if not path.is_file():
        return []
    try:
        modules = json.loads(read_json_text(path))
        names = [module["path"] for module in modules if module["path"] not in ("", ".")] if modules else []
        outside = [name for name in names if not _is_subfolder(folder, name)]
    except (ValueError, TypeError, KeyError, RecursionError):
        raise ValueError(f"{path} is damaged: it must be a JSON list of modules, each with a path") from None
    if outside:
        raise ValueError(f"{path} is damaged: the module {outside[0]!r:.200} is hidden, or outside its folder")
    return names


def _is_subfolder(folder: Path, name: str) -> bool:
    """Return whether `name` is neither hidden nor really somewhere else. A download cache links only files."""
    if not is_inside_folder(name) or any(part.startswith(".") for part in Path(name).parts):
        return False
    return (folder / name).resolve().is_relative_to(folder.resolve())


def _files_under(folder: Path) -> Iterator[Path]:
    """Yield the files in a folder and in its subfolders, if it exists, apart from hidden ones."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__pycache__")))
        paths = (Path(parent, name) for name in sorted(names) if not name.startswith("."))
        yield from filter(Path.is_file, paths)


def _has_auto_map(path: Path) -> bool:
    """Return whether a file is a config, such as a tokenizer's, that refers to the model's own Python code."""
    with suppress(ValueError):  # no loader reads a damaged one
        return path.name.endswith("config.json") and "auto_map" in read_json(path, "config", allows_repeats=True)
    return False
