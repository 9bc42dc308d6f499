"""`open`: finds a checkpoint's files, and reads their headers and its config."""

import builtins
import os
import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from .._files import kinds as file_kinds
from .._files.arrays import PathLike, is_path
from .._files.model_files import find_weights, index_that_lists, is_index, read_tensors
from .._files.safetensors_header import read_header
from .._plan.route import FLOAT32
from ._checkpoint import Checkpoint, Origin
from ._config import float_type_of, quantization_of, read_config
from ._gguf import open_gguf
from ._other_files import USUAL_STEM, has_model_settings, loaders_stem
from ._readers import describer_for, own_tensors
from ._settings import FormatError, Settings, refuse_unknown
from ._stored_tensors import File, Stored
from ._tensors_to_weights import decoded_weights, find_quantized_part, plain_weights
from ._torch_files import read_torch_file


def open(path: PathLike, *, ignore: str | Iterable[str] = ()) -> Checkpoint:
    """Open a published model, and return a mapping from names to lazy weights. Only headers and the config are read.

    The weights may be plain, or quantised by compressed-tensors, block fp8, modelopt, gpt-oss, GPTQ, AWQ, bitsandbytes,
    MLX or GGUF. The stored parts of a quantised layer appear as one weight, which is decoded when it is read.

    Args:
        path: A model's folder, a `.safetensors` file or its index, a `.gguf` file, or torch's `.bin`, `.pt` or index.
            Any shard stands for its whole set. A single safetensors or torch file uses the `config.json` beside it.
            torch's files need torch.
        ignore: The names of quantisation settings that the library does not know, and that you know not to affect the
            weights' values. Any other unknown setting is refused, unless it is null, false or empty.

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
    ignored = _checked_ignore(ignore)
    given = Path(os.fsdecode(path))
    found = find_weights(given, only_safetensors=False)
    if not is_index(found) and _first_bytes(found).startswith(file_kinds.GGUF):
        return open_gguf(found)
    found = index_that_lists(found) or found
    folder, stem = given if given.is_dir() else found.parent, loaders_stem(found.name)
    files: list[File] = []
    formats: set[str | None] = set()
    tensors = read_tensors(found, lambda shard: _read_shard(shard, files, formats), whole_set=True)
    is_models_folder = folder == given or stem is not None or is_index(found) or len(files) > 1
    config = _read_config_in(folder, is_needed=is_models_folder or find_quantized_part(tensors) is not None)
    try:
        scheme, settings = quantization_of(config or {}, folder) or (None, {})
        if scheme is None:
            weights = plain_weights(tensors)
        else:
            describe = describer_for(scheme, settings, config or {}, partial(refuse_unknown, ignored))
            dtype = float_type_of(config or {}) or FLOAT32
            weights = decoded_weights(tensors, describe, dtype, own_tensors(scheme, settings))
    except FormatError as error:
        raise ValueError(f"{found} cannot be opened: {error}") from None
    origin = Origin(
        folder=os.path.abspath(folder)
        if folder == given or (is_models_folder and has_model_settings(folder))
        else None,
        stem=stem or USUAL_STEM,
        has_config=config is not None,
        is_from_mlx=scheme == "mlx" or "mlx" in formats,
        index=os.path.abspath(found) if is_index(found) else None,
    )
    is_quantized = any(weight._is_quantized for weight in weights.values())
    return Checkpoint(weights, scheme if is_quantized else None, config or {}, files, origin)


def _checked_ignore(ignore: object) -> set[str]:
    """Check the `ignore` argument, and return it as a set."""
    names = [ignore] if isinstance(ignore, str) or not isinstance(ignore, Iterable) else list(ignore)
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"ignore must be the names of settings, as a str or several, got {ignore!r:.200}")
    return set(map(str, names))


def _read_config_in(folder: Path, *, is_needed: bool) -> Settings | None:
    """Return a folder's config, or None if it has none. Unless it `is_needed`, one that is no JSON counts as none."""
    try:
        return read_config(folder / "config.json")
    except (ValueError, OSError):
        if is_needed:
            raise
        return None  # many programs have a config.json, which has nothing to do with a file of weights beside it


def _first_bytes(path: Path) -> bytes:
    """Return enough of the start of a file to tell its format."""
    with builtins.open(path, "rb") as file:
        return file.read(file_kinds.PREFIX_BYTES)


def _read_shard(path: Path, files: list[File], formats: set[str | None]) -> dict[str, Stored]:
    """Return the tensors of a safetensors or torch file, whatever it is called.

    Add the file to `files`, and the framework that its metadata names to `formats`.
    """
    with builtins.open(path, "rb") as opened:
        file = File.of(opened, path)
        files.append(file)
        prefix = opened.read(file_kinds.PREFIX_BYTES)
        # A safetensors file starts with its header's length in 8 bytes, of which the high 4 are zero, and then JSON.
        is_safetensors = prefix[4:8] == bytes(4) and prefix[8:9] == b"{"
        if not is_safetensors and re.match(b"|".join([file_kinds.ZIP, file_kinds.PICKLE]), prefix):
            return read_torch_file(file, opened, is_archive=prefix.startswith(b"PK"))
        if prefix.startswith(file_kinds.GGUF):
            raise ValueError(f"{path} is a GGUF file, which cannot be a shard among others; open it by its own path")
        if path.suffix.lower() in (".gguf", ".bin", ".pt", ".pth", ".ckpt") and not is_safetensors:
            expected = "GGUF" if path.suffix.lower() == ".gguf" else "torch"
            kind = file_kinds.identify(prefix, path.suffix)
            if not kind:
                kind = f"damaged or truncated, since it starts with {prefix[:8]!r}"
            raise ValueError(f"{path} is not a {expected} file: it is {kind}")
        opened.seek(0)
        entries, metadata, _ = read_header(opened, file.size, path)
    formats.add(metadata.get("format"))
    return {name: Stored(file, entry.start, entry.dtype, entry.shape) for name, entry in entries.items()}
