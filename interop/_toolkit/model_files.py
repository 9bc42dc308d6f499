"""Finds the weights in a model's folder, and joins the shards that an index names."""

import errno
import json
import re
from collections.abc import Callable
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple, TypeVar

from .file_kinds import PREFIX_BYTES, identify
from .safetensors_header import MAX_JSON_BYTES, Damage, is_text_to_text, parse_object

_Tensor = TypeVar("_Tensor")

SPLIT_GGUF = re.compile(r"(.*-)(\d{5})(-of-\d{5}\.gguf)", re.IGNORECASE)
# In transformers' order. Each stands for its kind of file, so that a stray optimizer.pt is no rival.
_USUAL_NAMES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_SAFETENSORS, _TORCH, _GGUF = (".safetensors",), (".bin", ".pt", ".pth", ".ckpt"), (".gguf",)


class Index(NamedTuple):
    homes: dict[str, str]  # each tensor's shard
    metadata: dict[str, str]


def find_weights(path: Path, *, only_safetensors: bool) -> Path:
    """Return `path` if it is no folder, and otherwise the one file or index in it that holds the weights."""
    if not path.is_dir():
        return path
    names = sorted(entry.name for entry in path.iterdir() if not entry.name.startswith(".") and not entry.is_dir())
    others = _candidates(path, names, _TORCH) + _first_parts(_candidates(path, names, _GGUF))
    candidates = _candidates(path, names, _SAFETENSORS) or ([] if only_safetensors else others)
    if len(candidates) > 1:
        raise ValueError(f"{path} holds several checkpoints: {', '.join(candidates):.1000}; pass the path of one")
    if not candidates:
        wanted = "safetensors file" if only_safetensors else "safetensors, GGUF or torch file"
        advice = f"; open its {others[0]} with interop.checkpoints.open" if others else ""
        raise FileNotFoundError(errno.ENOENT, f"the folder holds no {wanted}{advice}", str(path))
    return path / candidates[0]


def _candidates(folder: Path, names: list[str], suffixes: tuple[str, ...]) -> list[str]:
    """List the files of one kind that might be the model. An index stands for its shards."""
    files = [name for name in names if name.lower().endswith(suffixes)]
    indexes = [name for name in names if re.search(rf"({'|'.join(suffixes)})\.index(\.\w+)?\.json$", name, re.I)]
    for usual in _USUAL_NAMES:
        if found := [name for name in files + indexes if name.lower() == usual]:
            return found
    shards = {shard for index in indexes for shard in read_index(folder / index).homes.values()}
    return indexes + [name for name in files if name not in shards]


def _first_parts(names: list[str]) -> list[str]:
    """Keep one part of each split GGUF file."""
    return list({SPLIT_GGUF.sub(r"\1\3", name): name for name in reversed(names)}.values())[::-1]


def is_index(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def read_tensors(path: Path, read_shard: Callable[[Path], dict[str, _Tensor]]) -> dict[str, _Tensor]:
    """Return the tensors of a file, or of all the shards of an index. Where two hold a name, the index decides."""
    if not is_index(path):
        return read_shard(path)
    homes = read_index(path).homes
    shards = {home: read_shard(path.parent / home) for home in dict.fromkeys(homes.values())}
    for name, home in homes.items():
        if name not in shards[home]:
            raise ValueError(f"{path} is damaged: it puts tensor {name!r} in {home}, which has none of that name")
    unlisted: dict[str, str] = {}
    for home, tensors in shards.items():
        for name in tensors:
            if name not in homes and unlisted.setdefault(name, home) != home:
                raise ValueError(f"{path} does not list tensor {name!r}, which both {unlisted[name]} and {home} hold")
    return {name: shards[home][name] for name, home in (homes | unlisted).items()}


def read_json(path: Path, kind: str, *, allows_repeats: bool = False) -> dict[str, Any]:
    """Read a JSON object of bounded size. An error says that the file is not a `kind`."""
    with open(path, "rb") as file:
        text = file.read(MAX_JSON_BYTES + 1 if path.stat().st_size > MAX_JSON_BYTES else -1)
    try:
        if len(text) > MAX_JSON_BYTES:
            raise Damage(f"it has over {MAX_JSON_BYTES:,} bytes")
        return parse_object(text, allows_repeats=allows_repeats)
    except Damage as damage:
        if found := identify(text[:PREFIX_BYTES], kind):
            raise ValueError(f"{path} is not a {kind}: it is {found}") from None
        raise ValueError(f"{path} is damaged, or not a {kind}: {damage}") from None


def read_index(path: Path) -> Index:
    index, damaged = read_json(path, "safetensors index"), f"{path} is damaged, or not a safetensors index"
    homes, notes = index.get("weight_map"), index.get("metadata") or {}
    if not is_text_to_text(homes) or not isinstance(notes, dict):
        raise ValueError(f"{damaged}: it needs a weight_map from names to files, and any metadata must be an object")
    # By name alone, since a download cache makes each shard a link to another folder.
    for home in set(index["weight_map"].values()):
        if (place := PureWindowsPath(home)).anchor or ".." in place.parts or not place.parts or "\0" in home:
            raise ValueError(f"{damaged}: the shard {home!r:.200} is outside its folder")
    texts = {
        key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False) for key, value in notes.items()
    }
    return Index(index["weight_map"], texts)
