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
from ._matrix import Plain
from ._settings import FormatError
from ._stored_tensors import File, Stored
from ._tensors_to_weights import decoded_weights, plain_weights
from ._torch_files import read_torch_file
from ._writers import DESCRIBERS, describer_for


def open(path: PathLike) -> Checkpoint:
    """Open a published model, and return a mapping from names to lazy weights. Only headers and the config are read.

    The weights may be plain, or quantised by compressed-tensors, block fp8, modelopt, gpt-oss, GPTQ, AWQ, bitsandbytes,
    MLX or GGUF. The stored parts of a quantised layer appear as one weight, which is decoded when it is read.

    Args:
        path: A model's folder, a `.safetensors` file or its index, any part of a `.gguf` file, or torch's `.bin`, `.pt`
            or index. A single safetensors or torch file uses the `config.json` beside it. torch's files need torch.

    Returns:
        A `Checkpoint`. Pass it, or one of its `Weight`s, to `interop.to` to get arrays of any framework.

    Raises:
        ValueError: A file is damaged, or the model has a scheme, a setting or a part that is not supported.

    Example:
        >>> from interop import checkpoints
        >>> checkpoints.save("opened", {"up_proj.weight": np.full((4, 8), 448, np.float32)}, scheme="fp8")
        >>> model = checkpoints.open("opened")
        >>> model["up_proj.weight"].format
        'fp8, a scale for each row'
        >>> params = interop.to(model, "numpy", dtype="float16")
        >>> params["up_proj.weight"][0, :2].tolist()
        [448.0, 448.0]
    """
    if not is_path(path):
        raise TypeError(f"path must be the path of a file or a folder, got {type(path).__name__}")
    found = find_weights(Path(os.fsdecode(path)), only_safetensors=False)
    if not is_index(found) and _first_bytes(found).startswith(file_kinds.GGUF):
        return open_gguf(found)
    config = read_config(found.parent / "config.json")
    files: list[File] = []
    tensors = read_tensors(found, lambda shard: _read_shard(shard, files))
    try:
        scheme, settings = quantization_of(config or {}, found.parent) or (None, {})
        if scheme is None:
            weights = plain_weights(tensors)
        elif scheme in DESCRIBERS:
            describe = describer_for(scheme, settings, (config or {}).get("model_type"))
            weights = decoded_weights(tensors, describe, float_type_of(config or {}) or FLOAT32)
        else:
            raise FormatError(
                f"its quant_method {scheme!r:.80} is not supported; supported are {', '.join(DESCRIBERS)}"
            )
    except FormatError as error:
        raise ValueError(f"{found} cannot be opened: {error}") from None
    is_quantized = not all(isinstance(weight._matrix, Plain) for weight in weights.values())
    folder = None if config is None else os.path.abspath(found.parent)
    return Checkpoint(weights, scheme if is_quantized else None, config or {}, files, folder)


def _first_bytes(path: Path) -> bytes:
    """Return enough of the start of a file to tell its format."""
    with builtins.open(path, "rb") as file:
        return file.read(file_kinds.PREFIX_BYTES)


def _read_shard(path: Path, files: list[File]) -> dict[str, Stored]:
    """Return the tensors of a safetensors or torch file, whatever it is called, and add it to `files`."""
    with builtins.open(path, "rb") as opened:
        file = File.of(opened, path)
        files.append(file)
        prefix = opened.read(file_kinds.PREFIX_BYTES)
        # A safetensors file starts with its header's length in 8 bytes, of which the high 4 are zero, and then JSON.
        is_safetensors = prefix[4:8] == bytes(4) and prefix[8:9] == b"{"
        if not is_safetensors and re.match(b"|".join([file_kinds.ZIP, file_kinds.PICKLE]), prefix):
            return read_torch_file(file)
        if path.suffix.lower() in (".gguf", ".bin", ".pt", ".pth", ".ckpt") and not is_safetensors:
            expected = "GGUF" if path.suffix.lower() == ".gguf" else "torch"
            kind = file_kinds.identify(prefix, path.suffix)
            if not kind:
                kind = f"damaged or truncated, since it starts with {prefix[:8]!r}"
            raise ValueError(f"{path} is not a {expected} file: it is {kind}")
        opened.seek(0)
        entries = read_header(opened, file.size, path).entries
    return {name: Stored(file, entry.start, entry.dtype, entry.shape) for name, entry in entries.items()}
