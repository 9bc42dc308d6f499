"""Finds the weights in a model's folder, and joins the shards that an index names."""

import errno
import json
import re
from collections.abc import Callable
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple, TypeVar

from .file_kinds import PREFIX_BYTES, identify
from .safetensors_header import MAX_JSON_BYTES, DamageError, is_str_to_str, parse_object

_Tensor = TypeVar("_Tensor")

# The name of one part of a split GGUF file, such as model-00001-of-00003.gguf. The second group is the part's number.
SPLIT_GGUF = re.compile(r"(.*-)(\d{5})(-of-\d{5}\.gguf)", re.IGNORECASE)
# In transformers' order of preference. One of these beats all other files of its kind, such as a stray optimizer.pt.
_USUAL_NAMES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_SAFETENSORS_SUFFIXES = (".safetensors",)
_TORCH_SUFFIXES = (".bin", ".pt", ".pth", ".ckpt")
_GGUF_SUFFIXES = (".gguf",)


class Index(NamedTuple):
    """The contents of a `*.index.json`, which lists the files, or *shards*, that a large model is saved in."""

    shard_of: dict[str, str]  # by a tensor's name, the name of the file that holds it
    metadata: dict[str, str]


def find_weights(path: Path, *, only_safetensors: bool) -> Path:
    """Return `path` if it is no folder, and otherwise the one file or index in it that holds the weights."""
    if not path.is_dir():
        return path
    names = sorted(entry.name for entry in path.iterdir() if not entry.name.startswith(".") and not entry.is_dir())
    others = _candidates(path, names, _TORCH_SUFFIXES) + _first_parts(_candidates(path, names, _GGUF_SUFFIXES))
    candidates = _candidates(path, names, _SAFETENSORS_SUFFIXES)
    if not candidates and not only_safetensors:
        candidates = others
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
        found = [name for name in files + indexes if name.lower() == usual]
        if found:
            return found
    shards = {shard for index in indexes for shard in read_index(folder / index).shard_of.values()}
    return indexes + [name for name in files if name not in shards]


def _first_parts(names: list[str]) -> list[str]:
    """Return sorted names of GGUF files, with only the first part of each split file."""
    first_parts: dict[str, str] = {}
    for name in names:
        without_number = SPLIT_GGUF.sub(r"\1\3", name)
        first_parts.setdefault(without_number, name)
    return list(first_parts.values())


def is_index(path: Path) -> bool:
    """Say whether `path` is named like an index of shards."""
    return path.suffix.lower() == ".json"


def read_tensors(path: Path, read_shard: Callable[[Path], dict[str, _Tensor]]) -> dict[str, _Tensor]:
    """Return the tensors of a file, or of all the shards of an index. Where two hold a name, the index decides."""
    if not is_index(path):
        return read_shard(path)
    shard_of = read_index(path).shard_of
    shards = {shard: read_shard(path.parent / shard) for shard in dict.fromkeys(shard_of.values())}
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


def read_json(path: Path, kind: str, *, allows_repeats: bool = False) -> dict[str, Any]:
    """Read a JSON object of bounded size. An error says that the file is not a `kind`."""
    with open(path, "rb") as file:
        text = file.read(MAX_JSON_BYTES + 1 if path.stat().st_size > MAX_JSON_BYTES else -1)
    try:
        if len(text) > MAX_JSON_BYTES:
            raise DamageError(f"it has over {MAX_JSON_BYTES:,} bytes")
        return parse_object(text, allows_repeats=allows_repeats)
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
    # Judge by the name alone, since a download cache makes each shard a link to another folder. A Windows path is
    # split at both kinds of slash, and knows of drives.
    for shard in set(index["weight_map"].values()):
        relative = PureWindowsPath(shard)
        if relative.anchor or ".." in relative.parts or not relative.parts or "\0" in shard:
            raise ValueError(f"{damaged}: the shard {shard!r:.200} is outside its folder")
    texts = {
        key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for key, value in metadata.items()
    }
    return Index(index["weight_map"], texts)
