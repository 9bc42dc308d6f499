"""`open`: finds a checkpoint's files, and reads their headers and its config."""

import builtins
import os
import re
from pathlib import Path

from .._plan.route import FLOAT32
from .._toolkit import file_kinds
from .._toolkit.files import PathLike, is_path
from .._toolkit.model_files import find_weights, is_index, read_tensors
from .._toolkit.safetensors_header import read_header
from ._checkpoint import Checkpoint
from ._config import float_type_of, quantization_of, read_config
from ._gguf import open_gguf
from ._layer import Refusal
from ._matrix import Plain
from ._recognizing import decoded_weights, plain_weights
from ._stored import File, Stored
from ._torch_files import read_torch_file
from ._writers import DESCRIBERS, describer_for


def open(path: PathLike) -> Checkpoint:
    """Open a published model, and return a mapping from names to lazy weights. Only headers and the config are read.

    `path` is a model's folder, a `.safetensors` file or its index, any part of a `.gguf` file, or torch's `.bin`, `.pt`
    or index. A single file uses the `config.json` beside it. Weights may be plain, or quantised by compressed-tensors,
    block fp8, modelopt, gpt-oss, GPTQ, AWQ, bitsandbytes, MLX or GGUF. Any other scheme is a ValueError that names it.

        params = interop.to(checkpoints.open("Qwen3-8B-AWQ"), "jax", dtype="bfloat16")
    """
    if not is_path(path):
        raise TypeError(f"path must be the path of a file or a folder, got {type(path).__name__}")
    found = find_weights(Path(os.fsdecode(path)), only_safetensors=False)
    if not is_index(found) and _first_bytes(found).startswith(file_kinds.GGUF):
        return open_gguf(found)
    config, files = read_config(found.parent / "config.json"), list[File]()
    tensors = read_tensors(found, lambda shard: _read_shard(shard, files))
    try:
        scheme, settings = quantization_of(config or {}, found.parent) or (None, {})
        if scheme is None:
            weights = plain_weights(tensors)
        elif scheme in DESCRIBERS:
            describe = describer_for(scheme, settings, (config or {}).get("model_type"))
            weights = decoded_weights(tensors, describe, float_type_of(config or {}) or FLOAT32)
        else:
            raise Refusal(f"its quant_method {scheme!r:.80} is not supported; supported are {', '.join(DESCRIBERS)}")
    except Refusal as refusal:
        raise ValueError(f"{found} cannot be opened: {refusal}") from None
    is_quantized = not all(isinstance(weight._matrix, Plain) for weight in weights.values())
    folder = None if config is None else os.path.abspath(found.parent)
    return Checkpoint(weights, scheme if is_quantized else None, config or {}, files, folder)


def _first_bytes(path: Path) -> bytes:
    with builtins.open(path, "rb") as file:
        return file.read(file_kinds.PREFIX_BYTES)


def _read_shard(path: Path, files: list[File]) -> dict[str, Stored]:
    """Return the tensors of a safetensors or torch file, whatever it is called, and add it to `files`."""
    with builtins.open(path, "rb") as opened:
        files.append(file := File.of(opened, path))
        prefix = opened.read(file_kinds.PREFIX_BYTES)
        is_safetensors = prefix[4:8] == bytes(4) and prefix[8:9] == b"{"
        if not is_safetensors and re.match(b"|".join([file_kinds.ZIP, file_kinds.PICKLE]), prefix):
            return read_torch_file(file)
        if path.suffix.lower() in (".gguf", ".bin", ".pt", ".pth", ".ckpt") and not is_safetensors:
            kind = (
                file_kinds.identify(prefix, path.suffix) or f"damaged or truncated, since it starts with {prefix[:8]!r}"
            )
            raise ValueError(
                f"{path} is not a {'GGUF' if path.suffix.lower() == '.gguf' else 'torch'} file: it is {kind}"
            )
        opened.seek(0)
        entries = read_header(opened, file.size, path).entries
    return {name: Stored(file, entry.start, entry.dtype, entry.shape) for name, entry in entries.items()}
