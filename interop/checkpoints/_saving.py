"""`save`: plans a model's shards, has them written, and adds the index, the config and the other files."""

import json
import operator
import os
import re
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor, as_completed, wait
from pathlib import Path
from typing import Any

from .._array.dtype import DType, as_dtype
from .._array.types import Array, DTypeLike
from .._files.arrays import NamedArray, PathLike, is_path
from .._files.model_files import MAX_JSON_DEPTH, is_too_deep
from .._files.safetensors_header import check_name, write_header
from .._files.saving import fill_folder_atomically, sync
from .._plan.route import FLOAT32
from ._casting import saved_dtypes
from ._checkpoint import Checkpoint, Origin, identity_key
from ._config import (
    config_for_saving,
    declares_ties,
    float_type_of,
    has_mlx_settings,
    is_for_unknown_loader,
    other_loader_of,
)
from ._layer import MODEL_FLOATS, SCALE_FLOATS
from ._model_types import look_up, model_type_name
from ._opening import open as open_checkpoint
from ._other_files import ADAPTER_STEM, USUAL_STEM, copy_files, files_to_copy
from ._schemes import SCHEMES, quantization_config
from ._selection import check_lazy_decoding, check_mlx_conversion, choose_weights, fused_with
from ._settings import Settings
from ._shards import SavedWeight, write_shard
from ._target_patterns import target_patterns
from ._tensors_to_weights import find_quantized_part, lookalikes_of_parts

_MAX_SHARD_WEIGHTS = 100_000  # so that a header stays within its limits
_OUTPUT_LAYER = re.compile(r"(.*\.)?(lm_head|embed_out|proj_out)\.weight")


def save(
    folder: PathLike,
    weights: Mapping[str, Array],
    *,
    scheme: str | None = None,
    dtype: DTypeLike = None,
    include: str | Iterable[str] | None = None,
    config: Mapping[str, Any] | None = None,
    max_shard_size: int = 5_000_000_000,
    executor: Executor | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> None:
    """Write a model as a folder of safetensors shards, any index, and `config.json`, or refuse if it would not load.

    The folder appears whole or not at all, and memory does not grow with the model. Every name is written, except an
    output layer that the config declares tied. If `weights` is a Checkpoint from a model's folder, the model's other
    files, such as its tokenizer and its licence, are copied too.

    Args:
        folder: Where to write. It must be new or empty.
        weights: A `Checkpoint`, or any mapping from names to any framework's arrays, such as a `state_dict()`.
        scheme: None to save floats, or "fp8", "fp8_block", "int4", "mxfp4" or "nvfp4" to quantise the weights of linear
            layers. A weight whose rows do not fill the scheme's groups stays a float.
        dtype: The float type of all that is not quantised. It does not narrow vectors, scalars, or what the source
            keeps wider than its own float type. By default each array keeps its own type, but with "mxfp4" and "nvfp4"
            the default is bfloat16.
        include: One or several glob patterns for the whole names of the weights to quantise, such as "*.mlp.*.weight".
            For a known `model_type`, they pick among the layers that are known to load, which are the default. For any
            other, they are needed. Without one, the default is the layers with the usual names, such as `q_proj`.
        config: The contents of `config.json`, in which the float type and the quantisation are then updated. The
            default is the Checkpoint's own. transformers needs the model's own config to load the folder. With
            neither a config nor a scheme, no such file is written.
        max_shard_size: The most bytes of weights in one file. A larger weight gets a file to itself, and a peft adapter
            is always one file.
        executor: A `concurrent.futures.Executor` whose workers share the file system. Each shard is then one task.
        progress: A function that is called with the bytes written so far and the total.

    Raises:
        ValueError: The result is not known to load. Or, with a `scheme`, there is nothing to quantise, or a weight to
            quantise holds a NaN or an infinity.
        OverflowError: A finite value would become infinite in `dtype`.

    Example:
        >>> from interop import checkpoints
        >>> weights = {"up_proj.weight": np.ones((4, 128), np.float32), "norm.weight": np.ones(128, np.float32)}
        >>> checkpoints.save("saved", weights, scheme="int4", dtype="float16")
        >>> {name: weight.format for name, weight in checkpoints.open("saved").items()}
        {'up_proj.weight': 'int4, groups of 128', 'norm.weight': 'float32'}
    """
    if not is_path(folder):
        raise TypeError(f"folder must be a path, got {type(folder).__name__}")
    if executor is not None and not callable(getattr(executor, "submit", None)):
        raise TypeError(f"executor must be a concurrent.futures.Executor, got {type(executor).__name__}")
    if progress is not None and not callable(progress):
        raise TypeError(f"progress must be a function of the bytes done and the total, got {progress!r:.80}")
    scheme = _checked_scheme(scheme, include)
    wanted = _checked_dtype("bfloat16" if dtype is None and scheme in ("mxfp4", "nvfp4") else dtype)
    origin, own_config = Origin(), None
    if isinstance(weights, Checkpoint):
        origin, own_config = weights._origin, weights.config if weights._origin.has_config else None
    given_config = _checked_config(config, own_config)
    settings = given_config or {}
    sources = _checked_sources(weights, drops_output=declares_ties(settings))
    check_mlx_conversion(sources, settings, is_from_mlx=origin.is_from_mlx or has_mlx_settings(settings))

    # Plan every file first, so that as many errors as possible come before anything is written.
    other_files = [] if origin.folder is None else files_to_copy(Path(origin.folder), origin.stem, settings)
    chosen, quantization = [], None
    if scheme is not None:
        _check_loader_reads_schemes(origin.stem, settings, other_files)
        if include is None and config is None and model_type_name(settings) is None and is_for_unknown_loader(settings):
            raise ValueError(
                f"this model's config has no model_type, so its loader is not known to read {scheme}; if it does, name "
                "the weights to quantise with include= (--include)"
            )
        chosen = choose_weights(sources, scheme, include, settings)
        known, on_load = look_up(model_type_name(settings)), model_type_name(settings) is not None
        if known is not None and known.decodes_lazily:
            on_load = False
            check_lazy_decoding(known, scheme, wanted, has_modules=any(f.name == "modules.json" for f in other_files))
        targets, own_tensors = target_patterns(weights, chosen, known), lookalikes_of_parts(sources, chosen)
        quantization = quantization_config(SCHEMES[scheme], targets, own_tensors, on_load=on_load)
    dtypes = saved_dtypes(sources, wanted, float_type_of(own_config or settings))
    items = _plan_weights(sources, dtypes, set(chosen), scheme, wanted or float_type_of(settings))
    shards = _plan_shards(items, max_shard_size, origin.stem)
    json_files = _index_file(shards, origin.stem)
    if given_config is not None or scheme is not None:
        float_type = wanted
        if float_type is None and given_config is None:  # a new config takes the float type of the scales
            float_type = next(item.dtype for item in items if item.scheme)
        json_files["config.json"] = _as_json(config_for_saving(settings, float_type, quantization))

    with fill_folder_atomically(os.fsdecode(folder)) as draft:
        _write_shards(draft, shards, executor, progress or (lambda done, total: None))
        if origin.folder is not None:
            copy_files(other_files, Path(origin.folder), draft)
        for name, text in json_files.items():
            with open(draft / name, "wb") as file:
                file.write(text)
                sync(file)
        _check_reads_back(draft, sources)


def _checked_scheme(scheme: object, include: object) -> str | None:
    """Check the `scheme` argument, and return it in lower case."""
    if scheme is None:
        if include is not None:
            raise ValueError("include chooses the weights to quantise, so it needs a scheme")
        return None
    if not isinstance(scheme, str) or scheme.lower() not in SCHEMES:
        raise ValueError(f"scheme must be None or one of {', '.join(map(repr, SCHEMES))}, got {scheme!r:.80}")
    return scheme.lower()


def _checked_dtype(dtype: DTypeLike) -> DType | None:
    """Check the `dtype` argument, and return it as a DType or None."""
    if dtype is not None and as_dtype(dtype) not in MODEL_FLOATS:
        raise TypeError(f"dtype must be a float type of 16 to 64 bits, got {as_dtype(dtype)}; scheme= quantises")
    return None if dtype is None else as_dtype(dtype)


def _checked_config(config: Any, default: Settings | None) -> Settings | None:
    """Check the `config` argument, and return it as a dict, or `default` if it is None."""
    if config is None:
        return default
    if not isinstance(config, Mapping):
        advice = "; pass its to_dict()" if hasattr(config, "to_dict") else ""
        raise TypeError(f"config must be a mapping, got {type(config).__name__}{advice}")
    if is_too_deep(dict(config)):
        raise ValueError(f"config is nested over {MAX_JSON_DEPTH} deep, or holds itself")
    return dict(config)


def _checked_sources(weights: Mapping[str, Array], *, drops_output: bool) -> dict[str, NamedArray]:
    """Check the `weights` argument, and describe each array without copying it.

    With `drops_output`, an output layer is left out if it is the same memory as another array.
    """
    if not isinstance(weights, Mapping):
        advice = "; pass its state_dict()" if hasattr(weights, "state_dict") else ""
        raise TypeError(f"weights must be a Checkpoint or a mapping of arrays, got {type(weights).__name__}{advice}")
    if not weights:
        raise ValueError("weights is empty, so there is no model to save")
    sources = {name: NamedArray(weights, check_name(name, "weights"), "weights") for name in weights}
    if part := find_quantized_part(sources):
        raise ValueError(
            f"weights[{part!r}] is part of a quantised weight, which would be saved without its config; "
            "pass the decoded weights from checkpoints.open, or store the parts with interop.safetensors.save"
        )
    outputs = [name for name in sources if drops_output and _OUTPUT_LAYER.fullmatch(name)]
    for name in outputs:
        output = sources[name]
        embeddings = (each for each in sources.values() if each.shape == output.shape and each.name not in outputs)
        if any(_are_tied(output.fetch(), each.fetch()) for each in embeddings):
            del sources[name]
    return sources


def _are_tied(first: Array, second: Array) -> bool:
    """Return whether two arrays are the same elements. Both are alive, so neither has reused the other's memory."""
    return first is second or identity_key(first) == identity_key(second)


def _check_loader_reads_schemes(stem: str, config: Settings, other_files: list[Path]) -> None:
    """Raise ValueError for a model that belongs to a library which cannot load what `save` quantises."""
    loader = other_loader_of(config)
    if stem == ADAPTER_STEM or any(file.name == "adapter_config.json" for file in other_files):
        loader = "peft"
    elif loader is None and stem != USUAL_STEM:
        loader = f"the loader of {stem}.safetensors"
    if loader is not None:
        raise ValueError(
            f"this model is for {loader}, which does not read compressed-tensors' schemes; leave out scheme, or pass "
            "dict(weights) with no config to quantise it for another reader"
        )


def _plan_weights(
    sources: dict[str, NamedArray],
    dtypes: dict[str, DType],
    chosen: set[str],
    scheme: str | None,
    model_dtype: DType | None,
) -> list[SavedWeight]:
    """Decide how each of `sources` is stored: the `chosen` ones in `scheme`, and the others in their `dtypes`."""
    items = []
    for name, source in sources.items():
        if name not in chosen:
            items.append(SavedWeight(source, dtypes[name]))
            continue
        fused = tuple(sources[other] for other in fused_with(name, chosen)) if scheme == "nvfp4" else ()
        scale_dtype = model_dtype or source.dtype
        items.append(SavedWeight(source, scale_dtype if scale_dtype in SCALE_FLOATS else FLOAT32, scheme, fused))
    return items


def _plan_shards(items: list[SavedWeight], max_shard_size: Any, stem: str) -> dict[str, list[SavedWeight]]:
    """Fill shards in order, and return them by file name. A weight that is too large gets one to itself."""
    if isinstance(max_shard_size, bool) or not hasattr(max_shard_size, "__index__"):
        raise TypeError(f"max_shard_size must be a whole number of bytes, got {max_shard_size!r:.80}")
    if operator.index(max_shard_size) <= 0:
        raise ValueError(f"max_shard_size must be above zero, got {max_shard_size}")
    shards: list[list[SavedWeight]] = []
    room = -1  # the bytes left in the last shard; even an empty weight opens the first
    for item in items:
        nbytes = item.nbytes()
        if nbytes > room or len(shards[-1]) == _MAX_SHARD_WEIGHTS:
            shards.append([])
            room = max(max_shard_size, nbytes)
        shards[-1].append(item)
        room -= nbytes
    if len(shards) == 1 or stem == ADAPTER_STEM:  # peft reads no index
        return {f"{stem}.safetensors": items}
    return {f"{stem}-{number:05}-of-{len(shards):05}.safetensors": shard for number, shard in enumerate(shards, 1)}


def _index_file(shards: dict[str, list[SavedWeight]], stem: str) -> dict[str, bytes]:
    """Return a dict from the index's file name to its contents, which is empty if there is only one shard.

    Building each shard's header here also checks every dtype before any work is done.
    """
    weight_map: dict[str, str] = {}
    total = 0
    for file_name, items in shards.items():
        parts = {name: described for item in items for name, described in item.parts().items()}
        _, entries = write_header(parts, None)
        total += sum(entry.end - entry.start for entry in entries.values())
        weight_map |= dict.fromkeys(parts, file_name)
    index = {"metadata": {"total_size": total}, "weight_map": weight_map}
    return {f"{stem}.safetensors.index.json": _as_json(index)} if len(shards) > 1 else {}


def _as_json(value: Settings) -> bytes:
    """Return the contents of a JSON file, indented, in UTF-8."""
    return json.dumps(value, indent=2, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"


def _write_shards(
    folder: Path,
    shards: dict[str, list[SavedWeight]],
    executor: Executor | None,
    progress: Callable[[int, int], object],
) -> None:
    """Write the shards into `folder`, one after another or as tasks of `executor`, and report the progress."""
    sizes = {name: sum(item.nbytes() for item in items) for name, items in shards.items()}
    done, total = 0, sum(sizes.values())

    def report(nbytes: int) -> None:
        nonlocal done
        done += nbytes
        progress(done, total)

    report(0)
    if executor is None:
        for name, items in shards.items():
            write_shard(folder / name, items, report)
        return
    tasks = {}
    try:
        for name, items in shards.items():
            tasks[executor.submit(write_shard, folder / name, items)] = name
        for task in as_completed(tasks):
            task.result()
            if not (folder / tasks[task]).exists():
                raise OSError(
                    f"a worker wrote {tasks[task]} where this process cannot see it; they must share the disk"
                )
            report(sizes[tasks[task]])
    except BaseException:
        wait([task for task in tasks if not task.cancel()])  # so that none is still writing when the folder is removed
        raise


def _check_reads_back(folder: Path, sources: dict[str, NamedArray]) -> None:
    """Raise ValueError unless a folder opens with the names and shapes of `sources`. Only its headers are read."""
    cause = "the names of weights would be taken for a scheme's stored parts; rename them, or leave out scheme"
    try:
        saved = {name: weight.shape for name, weight in open_checkpoint(folder).items()}
    except ValueError as error:
        raise ValueError(f"{cause}: {error}") from None
    if differing := saved.items() ^ {name: source.shape for name, source in sources.items()}.items():
        raise ValueError(f"{cause}: {min(differing)[0]!r} would not be read back")
