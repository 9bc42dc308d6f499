"""Finds the weights in a model's folder, and joins the shards that an index names."""

import errno
import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple, TypeVar

from .kinds import PREFIX_BYTES, identify
from .safetensors_header import MAX_JSON_BYTES, DamageError, is_str_to_str, parse_object

_Tensor = TypeVar("_Tensor")

# The name of one file of several, such as model-00001-of-00003.gguf. Its groups are "model-", "00001", "-of-", "00003"
# and ".gguf".
NUMBERED_FILE = re.compile(r"(.*-)(\d{5,6})(-of-)(\d{5,6})(\..+)", re.IGNORECASE | re.ASCII)
_INDEX_FILE = r"({})\.index(\.\w+)?\.json$"  # with the suffixes of its shards in the braces
MAX_JSON_DEPTH = 100  # copying and pickling recurse
# In transformers' order of preference. One of these beats all other files, such as a value_head.safetensors.
_USUAL_NAMES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_RUN_STATE = re.compile(r"training_args\.bin|(optimizer|scheduler|scaler)\.pt|rng_state\w*\.pth")  # of a Trainer
_SAFETENSORS_SUFFIXES = (".safetensors",)
_TORCH_SUFFIXES = (".bin", ".pt", ".pth", ".ckpt")
_GGUF_SUFFIXES = (".gguf",)
WEIGHT_SUFFIXES = (*_SAFETENSORS_SUFFIXES, *_TORCH_SUFFIXES, *_GGUF_SUFFIXES)


class Index(NamedTuple):
    """The contents of a `*.index.json`, which lists the files, or *shards*, that a large model is saved in."""

    shard_of: dict[str, str]  # by a tensor's name, the name of the file that holds it
    metadata: dict[str, str]


def find_weights(path: Path, *, only_safetensors: bool) -> Path:
    """Return `path` if it is no folder, and otherwise the one file or index in it that holds the weights."""
    if not path.is_dir():
        return path
    if named := _file_named_by_config(path):
        return named
    names = _file_names(path)
    others = _candidates(path, names, _TORCH_SUFFIXES) + _candidates(path, names, _GGUF_SUFFIXES)
    candidates = _candidates(path, names, _SAFETENSORS_SUFFIXES)
    if not only_safetensors and not candidates:
        candidates = others
    elif not only_safetensors and candidates[0].lower() not in _USUAL_NAMES:
        candidates = [name for name in others if name.lower() in _USUAL_NAMES] or candidates
    if len(candidates) > 1:
        raise ValueError(f"{path} holds several checkpoints: {', '.join(candidates):.1000}; pass the path of one")
    if not candidates:
        raise FileNotFoundError(errno.ENOENT, _why_no_weights(path, names, others, only_safetensors), str(path))
    return path / candidates[0]


def _file_names(folder: Path) -> list[str]:
    """List the files in a folder, apart from hidden ones."""
    return sorted(entry.name for entry in folder.iterdir() if not entry.name.startswith(".") and not entry.is_dir())


def _file_named_by_config(folder: Path) -> Path | None:
    """Return the file that a folder's config tells transformers to load, if it names one."""
    try:
        name = read_json(folder / "config.json", "config", allows_repeats=True).get("transformers_weights")
    except (OSError, ValueError):  # it is reported by whoever needs the config
        return None
    if name is not None and not (isinstance(name, str) and is_inside_folder(name)):
        raise ValueError(
            f"{folder / 'config.json'} is damaged: transformers_weights is {name!r:.200}, outside its folder"
        )
    return None if name is None else folder / name


def _why_no_weights(folder: Path, names: list[str], others: list[str], only_safetensors: bool) -> str:
    """Explain why a folder with these files has no weights to offer. `others` are those that `checkpoints` opens."""
    parts = sorted({file.parent.name for file in folder.glob("[!.]*/*") if file.name.endswith(WEIGHT_SUFFIXES)})
    if parts and "model_index.json" in names:
        return f"the folder is a diffusers pipeline of several models; pass the folder of one: {', '.join(parts):.1000}"
    cause = f"the folder holds no {'safetensors' if only_safetensors else 'safetensors, GGUF or torch'} file"
    if others:
        return f"{cause}; open its {others[0]} with interop.checkpoints.open"
    if parts:
        return f"{cause} of its own; pass one of its subfolders: {', '.join(parts):.1000}"
    foreign = [name for name in names if name.endswith((".onnx", ".h5", ".msgpack", ".tflite", ".npz"))]
    return f"{cause}, and its {foreign[0]} is in a format that is not supported" if foreign else cause


def _candidates(folder: Path, names: list[str], suffixes: tuple[str, ...]) -> list[str]:
    """List the files of one kind that might be the model. An index, or a first shard, stands for all."""
    files = [name for name in names if name.lower().endswith(suffixes) and not _RUN_STATE.fullmatch(name)]
    indexes = _indexes(names, suffixes)
    for usual in _USUAL_NAMES:
        found = [name for name in files + indexes if name.lower() == usual]
        if found:
            return found
    shards = {shard for index in indexes for shard in read_index(folder / index).shard_of.values()}
    return indexes + _first_parts([name for name in files if name not in shards])


def _indexes(names: list[str], suffixes: tuple[str, ...]) -> list[str]:
    """Return the names that are those of indices of shards with one of these suffixes."""
    return [name for name in names if re.search(_INDEX_FILE.format("|".join(suffixes)), name, re.IGNORECASE)]


def _first_parts(names: list[str]) -> list[str]:
    """Return sorted names of files, with only the first of each numbered set."""
    first_parts: dict[str, str] = {}
    for name in names:
        without_number = NUMBERED_FILE.sub(r"\1\3\4\5", name)
        first_parts.setdefault(without_number, name)
    return list(first_parts.values())


def is_index(path: Path) -> bool:
    """Say whether `path` is named like an index of shards."""
    return path.suffix.lower() == ".json"


def numbered_set(path: Path) -> list[Path]:
    """Return all the files of the numbered set that `path` is one of, or just `path` if its name has no number."""
    match = NUMBERED_FILE.fullmatch(path.name)
    if match is None:
        return [path]
    stem, digits, of, count, suffix = match.groups()

    def numbered(number: int) -> Path:
        return path.with_name(f"{stem}{number:0{len(digits)}}{of}{count}{suffix}")

    # Most writers count from 1. Some count from 0, and of those some give the last number in place of the count.
    first = 0 if numbered(0).exists() else 1
    files = []
    for number in range(first, int(count) + (first or numbered(int(count)).exists())):
        if not numbered(number).exists():
            cause = f"{path.name} is one of {int(count)} parts, and one is missing"
            raise FileNotFoundError(errno.ENOENT, cause, str(numbered(number)))
        files.append(numbered(number))
    return files if path in files else [path]


def index_that_lists(path: Path) -> Path | None:
    """Return the index beside a file that has it among its shards, if there is one."""
    if is_index(path) or path.name in _USUAL_NAMES:  # transformers prefers the latter to any index
        return None
    indexes = _indexes(_file_names(path.parent), WEIGHT_SUFFIXES) if os.access(path.parent, os.R_OK) else []
    for name in sorted(indexes, key=lambda name: name not in _USUAL_NAMES):
        with suppress(OSError, ValueError):  # a damaged index may be another model's
            if path.name in read_index(path.with_name(name)).shard_of.values():
                return path.with_name(name)
    return None


def read_tensors(
    path: Path, read_shard: Callable[[Path], dict[str, _Tensor]], *, whole_set: bool
) -> dict[str, _Tensor]:
    """Return the tensors of a file, or of all the shards of an index. Where two hold a name, the index decides.

    With `whole_set`, a numbered file stands for all of its set.
    """
    if is_index(path):
        shard_of = read_index(path).shard_of
        shards = {shard: read_shard(path.parent / shard) for shard in dict.fromkeys(shard_of.values())}
    else:
        shard_of, shards = {}, {file.name: read_shard(file) for file in (numbered_set(path) if whole_set else [path])}
        if len(shards) == 1:
            return shards[path.name]
    for name, shard in shard_of.items():
        if name not in shards[shard]:
            raise ValueError(f"{path} is damaged: it puts tensor {name!r} in {shard}, which has none of that name")
    unlisted: dict[str, str] = {}  # the shard of each tensor that the index leaves out
    for shard, tensors in shards.items():
        for name in tensors:
            if name in shard_of:
                continue
            if name in unlisted:
                raise ValueError(f"{path} does not list tensor {name!r}, which both {unlisted[name]} and {shard} hold")
            unlisted[name] = shard
    return {name: shards[shard][name] for name, shard in (shard_of | unlisted).items()}


def read_json_text(path: Path) -> bytes:
    """Read a JSON file, or raise DamageError if it is too long."""
    if path.stat().st_size > MAX_JSON_BYTES:
        raise DamageError(f"it has over {MAX_JSON_BYTES:,} bytes")
    with open(path, "rb") as file:
        return file.read(None if path.is_file() else MAX_JSON_BYTES)  # a device has no size, and may have no end


def is_too_deep(value: object) -> bool:
    """Say whether dicts and lists are nested over `MAX_JSON_DEPTH` deep in `value`, as they are if one holds itself."""
    level = [value]
    for _ in range(MAX_JSON_DEPTH + 1):
        containers = {id(each): each for each in level if isinstance(each, dict | list | tuple)}.values()
        if not containers:
            return False
        level = [item for each in containers for item in (each.values() if isinstance(each, dict) else each)]
    return True


def is_inside_folder(name: str) -> bool:
    """Say whether a relative path from a model's file stays in the model's folder.

    It goes by the name alone, since a download cache makes each file a link to another folder. A Windows path is split
    at both kinds of slash, and knows of drives.
    """
    relative = PureWindowsPath(name)
    return bool(relative.parts) and not relative.anchor and ".." not in relative.parts and "\0" not in name


def read_json(path: Path, kind: str, *, allows_repeats: bool = False) -> dict[str, Any]:
    """Read a JSON object of bounded size and depth. An error says that the file is not a `kind`."""
    text = b""
    try:
        text = read_json_text(path)
        parsed = parse_object(text, allows_repeats=allows_repeats)
        if is_too_deep(parsed):
            raise DamageError(f"its JSON is nested over {MAX_JSON_DEPTH} deep, which is the limit")
        return parsed
    except DamageError as damage:
        if found := identify(text[:PREFIX_BYTES], kind):
            raise ValueError(f"{path} is not a {kind}: it is {found}") from None
        raise ValueError(f"{path} is damaged, or not a {kind}: {damage}") from None


def read_index(path: Path) -> Index:
    """Read and check an index of shards. Metadata that is not text is returned as JSON."""
    index = read_json(path, "safetensors index")
    damaged = f"{path} is damaged, or not a safetensors index"
    shard_of, metadata = index.get("weight_map"), index.get("metadata") or {}
    if not is_str_to_str(shard_of) or not isinstance(metadata, dict):
        raise ValueError(f"{damaged}: it needs a weight_map from names to files, and any metadata must be an object")
    for shard in set(index["weight_map"].values()):
        if not is_inside_folder(shard):
            raise ValueError(f"{damaged}: the shard {shard!r:.200} is outside its folder")
    texts = {
        key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for key, value in metadata.items()
    }
    return Index(index["weight_map"], texts)
