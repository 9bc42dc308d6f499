"""`save`: plans a model's shards, has them written, and adds the index, the config and the tokenizer."""

import json
import operator
import os
import re
import shutil
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor, as_completed, wait
from pathlib import Path
from typing import Any

from .._array.dtype import DType, as_dtype
from .._array.tensor import Tensor
from .._array.types import Array, DTypeLike
from .._exchange.lazy import LazyArray
from .._ops.narrowing import casts_for, without_narrowed_scalars
from .._plan.route import FLOAT32
from .._system.files import fill_folder_atomically, sync
from .._toolkit.files import DeferredArray, PathLike, is_path
from .._toolkit.safetensors_header import check_name, write_header
from ._checkpoint import Checkpoint, identity_key
from ._config import config_for_saving, float_type_of
from ._layer import MODEL_FLOATS, SCALE_FLOATS
from ._schemes import SCHEMES, quantization_config
from ._selection import choose_weights, fused_with
from ._settings import Settings
from ._shards import SavedWeight, write_shard
from ._target_patterns import UNDER_ANY_MODULES, target_patterns
from ._tensors_to_weights import find_quantized_part
from ._transformers_limits import check_model_type, check_names

_MAX_SHARD_WEIGHTS = 100_000  # so that a header stays within its limits
# The files beside a model's weights that are still valid after saving. They include its Python code, which its config
# may refer to.
_COPIED_FILES = re.compile(
    r"(\w*tokenizer\w*|vocab|added_tokens|special_tokens_map|normalizer|tekken|generation_config)\.json"
    r"|\w*processor_config\.json"
    r"|(vocab|merges)\.txt|(additional_)?chat_templates?(\.\w+)?|.*\.(model|model\.v\d+|spm|tiktoken|codes|jinja|py)"
)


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
    """Write a model as a folder that transformers loads: safetensors shards, any index, and `config.json`.

    The folder appears whole or not at all, and memory does not grow with the model. Of tied arrays only the first name
    is saved, unless the config says `"tie_word_embeddings": false`. If `weights` is a Checkpoint from a model's folder,
    its tokenizer, its processor files and any Python code are copied too.

    Args:
        folder: Where to write. It must be new or empty.
        weights: A `Checkpoint`, or any mapping from names to any framework's arrays, such as a `state_dict()`.
        scheme: None to save floats, or "fp8", "fp8_block", "int4", "mxfp4" or "nvfp4" to quantise the weights of linear
            layers. A weight whose rows do not fill the scheme's groups stays a float.
        dtype: The float type of all that is not quantised. By default each array keeps its own, but with "mxfp4" and
            "nvfp4" the default is bfloat16.
        include: One or several glob patterns for the whole names of the weights to quantise, such as "*.mlp.*.weight".
            The default is the linear layers with the usual names, such as `q_proj` and `down_proj`, so pass
            "*.weight" for a module of your own.
        config: The contents of `config.json`, in which the float type and the quantisation are then updated. The
            default is the Checkpoint's own. transformers needs the model's own config to load the folder. With
            neither a config nor a scheme, no such file is written.
        max_shard_size: The most bytes of weights in one file. A larger weight gets a file to itself.
        executor: A `concurrent.futures.Executor` whose workers share the file system. Each shard is then one task.
        progress: A function that is called with the bytes written so far and the total.

    Raises:
        ValueError: With a `scheme`, there is nothing to quantise, a weight to quantise holds a NaN or an infinity, or
            transformers is known to misread the result.

    Example:
        >>> from interop import checkpoints
        >>> weights = {"up_proj.weight": np.ones((4, 128), np.float32), "norm.weight": np.ones(128, np.float32)}
        >>> checkpoints.save("saved", weights, scheme="int4", dtype="float16")
        >>> {name: weight.format for name, weight in checkpoints.open("saved").items()}
        {'up_proj.weight': 'int4, groups of 128', 'norm.weight': 'float16'}
    """
    if not is_path(folder):
        raise TypeError(f"folder must be a path, got {type(folder).__name__}")
    if executor is not None and not callable(getattr(executor, "submit", None)):
        raise TypeError(f"executor must be a concurrent.futures.Executor, got {type(executor).__name__}")
    if progress is not None and not callable(progress):
        raise TypeError(f"progress must be a function of the bytes done and the total, got {progress!r:.80}")
    scheme = _checked_scheme(scheme, include)
    wanted = _checked_dtype("bfloat16" if dtype is None and scheme in ("mxfp4", "nvfp4") else dtype)
    origin = weights._folder if isinstance(weights, Checkpoint) else None
    settings = _checked_config(config, weights.config if isinstance(weights, Checkpoint) and origin else None)

    sources = _distinct_sources(weights, keeps_ties=(settings or {}).get("tie_word_embeddings") is False)
    if config is None and "architectures" in (settings or {}):
        check_names(sources)
    chosen = [] if scheme is None else choose_weights(sources, scheme, include)
    targets = target_patterns(weights, chosen) if chosen else []
    if scheme is not None and include is None:
        names_outer_modules = not all(target.startswith(UNDER_ANY_MODULES) for target in targets)
        check_model_type(str((settings or {}).get("model_type")), scheme, names_outer_modules=names_outer_modules)

    # Plan every file first, so that as many errors as possible come before anything is written.
    items = _plan_weights(weights, sources, set(chosen), scheme, wanted, float_type_of(settings or {}))
    shards = _plan_shards(items, max_shard_size)
    json_files = _index_file(shards)
    if settings is not None or scheme is not None:
        quantization = None if scheme is None else quantization_config(SCHEMES[scheme], targets)
        float_type = wanted
        if float_type is None and settings is None:  # a new config takes the float type of the scales
            float_type = next(item.dtype for item in items if item.scheme)
        json_files["config.json"] = _as_json(config_for_saving(settings or {}, float_type, quantization))

    with fill_folder_atomically(os.fsdecode(folder)) as draft:
        _write_shards(draft, shards, executor, progress or (lambda done, total: None))
        if origin is not None:
            _copy_other_files(Path(origin), draft)
        for name, text in json_files.items():
            with open(draft / name, "wb") as file:
                file.write(text)
                sync(file)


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
    return dict(config)


def _distinct_sources(weights: Mapping[str, Array], *, keeps_ties: bool) -> dict[str, DeferredArray]:
    """Check the `weights` argument, and describe each array without copying it.

    An array that is tied to an earlier one is left out, unless `keeps_ties` is true.
    """
    if not isinstance(weights, Mapping):
        advice = "; pass its state_dict()" if hasattr(weights, "state_dict") else ""
        raise TypeError(f"weights must be a Checkpoint or a mapping of arrays, got {type(weights).__name__}{advice}")
    if not weights:
        raise ValueError("weights is empty, so there is no model to save")
    distinct: dict[object, tuple[str, DeferredArray]] = {}
    for name, array in weights.items():
        source = DeferredArray(array, f"weights[{check_name(name, 'weights')!r}]")
        has_known_memory = isinstance(source.array, Tensor | LazyArray)
        identity = identity_key(source.array) if has_known_memory else id(source.array)
        distinct.setdefault(name if keeps_ties else identity, (name, source))
    sources = dict(distinct.values())
    if part := find_quantized_part(sources):
        raise ValueError(
            f"weights[{part!r}] is part of a quantised weight, which would be saved without its config; "
            "pass the decoded weights from checkpoints.open, or store the parts with interop.safetensors.save"
        )
    return sources


def _plan_weights(
    weights: Mapping[str, Array],
    sources: dict[str, DeferredArray],
    chosen: set[str],
    scheme: str | None,
    dtype: DType | None,
    config_dtype: DType | None,
) -> list[SavedWeight]:
    """Decide how each of `sources` is stored: the `chosen` ones in `scheme`, and the other floats in `dtype`."""
    casts = {} if dtype is None else casts_for(dtype)
    scalar_casts = without_narrowed_scalars(casts)
    items = []
    for name, source in sources.items():
        if name in chosen:
            fused = tuple((other, weights[other]) for other in fused_with(name, chosen)) if scheme == "nvfp4" else ()
            scale_dtype = dtype or config_dtype or source.dtype
            if scale_dtype not in SCALE_FLOATS:
                scale_dtype = FLOAT32
            items.append(SavedWeight(name, weights[name], source.shape, scale_dtype, scheme, fused))
        else:
            stored = (casts if source.shape else scalar_casts).get(source.dtype, source.dtype)
            items.append(SavedWeight(name, weights[name], source.shape, stored))
    return items


def _plan_shards(items: list[SavedWeight], max_shard_size: Any) -> dict[str, list[SavedWeight]]:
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
    if len(shards) == 1:
        return {"model.safetensors": shards[0]}
    return {f"model-{number:05}-of-{len(shards):05}.safetensors": shard for number, shard in enumerate(shards, 1)}


def _index_file(shards: dict[str, list[SavedWeight]]) -> dict[str, bytes]:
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
    return {"model.safetensors.index.json": _as_json(index)} if len(shards) > 1 else {}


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


def _copy_other_files(origin: Path, folder: Path) -> None:
    """Copy the tokenizer and the other files that belong with a model from `origin` to `folder`."""
    for path in origin.iterdir():
        if _COPIED_FILES.fullmatch(path.name) and path.is_file():
            shutil.copyfile(path, folder / path.name)
        elif "chat_templates" in path.name and path.is_dir():
            shutil.copytree(path, folder / path.name, copy_function=shutil.copyfile)
