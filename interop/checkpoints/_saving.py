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
from .._system.files import filling, sync
from .._toolkit.files import Deferred, PathLike, is_path
from .._toolkit.safetensors_header import check_name, write_header
from ._checkpoint import Checkpoint, identity_of
from ._choosing import UNDER_ANY_MODULES, choose_weights, fused_with, target_patterns
from ._config import float_type_of, for_saving
from ._layer import FLOATS, MODEL_FLOATS, Settings
from ._misreadings import check_model_type, check_names
from ._recognizing import find_quantized_part
from ._schemes import SCHEMES, quantization_config
from ._shards import Item, write_shard

_MAX_SHARD_WEIGHTS = 100_000  # so that a header stays within its limits
# A model's other files that still hold after saving. Its own code counts, since its config may name that.
_COPIED = re.compile(
    r"(\w*tokenizer\w*|vocab|added_tokens|special_tokens_map|normalizer|tekken|generation_config|\w*processor_config)\.json"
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

    `weights` is a Checkpoint, or any mapping of arrays. `folder` must be new or empty, and appears whole or not at all.
    Memory does not grow with the model. Of tied arrays, the first name is kept.

    `scheme` is None for floats, or "fp8", "fp8_block", "int4", "mxfp4" or "nvfp4". It quantises the linear layers that
    have the usual names, or else those whose whole names match the glob patterns in `include`. `dtype` is the float
    type of all the rest; with the last two schemes it defaults to bfloat16.

    `config` is by default the Checkpoint's, whose tokenizer and processor files are copied too. With an `executor`
    whose workers share the file system, each shard is one task. `progress` is called with the bytes done and the total.

        checkpoints.save("Qwen3-8B-NVFP4", checkpoints.open("Qwen3-8B"), scheme="nvfp4")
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
        are_outer = not all(target.startswith(UNDER_ANY_MODULES) for target in targets)
        check_model_type(str((settings or {}).get("model_type")), scheme, names_outer_modules=are_outer)
    items = _items_of(weights, sources, set(chosen), scheme, wanted, float_type_of(settings or {}))
    shards = _shards_of(items, max_shard_size)
    texts = _index_of(shards)
    if settings is not None or scheme is not None:
        quantization = None if scheme is None else quantization_config(SCHEMES[scheme], targets)
        float_type = wanted or (None if settings is not None else next(item.dtype for item in items if item.scheme))
        texts["config.json"] = _as_json(for_saving(settings or {}, float_type, quantization))

    with filling(os.fsdecode(folder)) as draft:
        _write_shards(draft, shards, executor, progress or (lambda done, total: None))
        if origin is not None:
            _copy_other_files(Path(origin), draft)
        for name, text in texts.items():
            with open(draft / name, "wb") as file:
                file.write(text)
                sync(file)


def _checked_scheme(scheme: object, include: object) -> str | None:
    if scheme is None:
        if include is not None:
            raise ValueError("include chooses the weights to quantise, so it needs a scheme")
        return None
    if not isinstance(scheme, str) or scheme.lower() not in SCHEMES:
        raise ValueError(f"scheme must be None or one of {', '.join(map(repr, SCHEMES))}, got {scheme!r:.80}")
    return scheme.lower()


def _checked_dtype(dtype: DTypeLike) -> DType | None:
    if dtype is not None and as_dtype(dtype) not in MODEL_FLOATS:
        raise TypeError(f"dtype must be a float type of 16 to 64 bits, got {as_dtype(dtype)}; scheme= quantises")
    return None if dtype is None else as_dtype(dtype)


def _checked_config(config: Any, default: Settings | None) -> Settings | None:
    if config is None:
        return default
    if not isinstance(config, Mapping):
        advice = "; pass its to_dict()" if hasattr(config, "to_dict") else ""
        raise TypeError(f"config must be a mapping, got {type(config).__name__}{advice}")
    return dict(config)


def _distinct_sources(weights: Mapping[str, Array], *, keeps_ties: bool) -> dict[str, Deferred]:
    """Describe each array. Those that are tied to an earlier one are left out, unless it `keeps_ties`."""
    if not isinstance(weights, Mapping):
        advice = "; pass its state_dict()" if hasattr(weights, "state_dict") else ""
        raise TypeError(f"weights must be a Checkpoint or a mapping of arrays, got {type(weights).__name__}{advice}")
    if not weights:
        raise ValueError("weights is empty, so there is no model to save")
    distinct: dict[object, tuple[str, Deferred]] = {}
    for name, array in weights.items():
        source = Deferred(array, f"weights[{check_name(name, 'weights')!r}]")
        is_located = isinstance(source.array, Tensor | LazyArray)
        identity = identity_of(source.array) if is_located else id(source.array)
        distinct.setdefault(name if keeps_ties else identity, (name, source))
    sources = dict(distinct.values())
    if part := find_quantized_part(sources):
        raise ValueError(
            f"weights[{part!r}] is part of a quantised weight, which would be saved without its config; "
            "pass the decoded weights from checkpoints.open, or store the parts with interop.safetensors.save"
        )
    return sources


def _items_of(
    weights: Mapping[str, Array],
    sources: dict[str, Deferred],
    chosen: set[str],
    scheme: str | None,
    dtype: DType | None,
    configs_dtype: DType | None,
) -> list[Item]:
    casts = {} if dtype is None else casts_for(dtype)
    scalar_casts = without_narrowed_scalars(casts)
    items = []
    for name, source in sources.items():
        if name in chosen:
            fused = tuple((other, weights[other]) for other in fused_with(name, chosen)) if scheme == "nvfp4" else ()
            of_scales = dtype or configs_dtype or source.dtype
            items.append(
                Item(name, weights[name], source.shape, of_scales if of_scales in FLOATS else FLOAT32, scheme, fused)
            )
        else:
            stored = (casts if source.shape else scalar_casts).get(source.dtype, source.dtype)
            items.append(Item(name, weights[name], source.shape, stored))
    return items


def _shards_of(items: list[Item], max_shard_size: Any) -> dict[str, list[Item]]:
    """Fill shards in order, and return them by file name. A weight that is too large gets one to itself."""
    if isinstance(max_shard_size, bool) or not hasattr(max_shard_size, "__index__"):
        raise TypeError(f"max_shard_size must be a whole number of bytes, got {max_shard_size!r:.80}")
    if operator.index(max_shard_size) <= 0:
        raise ValueError(f"max_shard_size must be above zero, got {max_shard_size}")
    shards: list[list[Item]] = []
    room = -1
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


def _index_of(shards: dict[str, list[Item]]) -> dict[str, bytes]:
    """Return the index by its file name, or nothing for a single shard. This also checks each dtype before any work."""
    homes, total = dict[str, str](), 0
    for home, items in shards.items():
        parts = {name: described for item in items for name, described in item.parts().items()}
        total += sum(entry.end - entry.start for entry in write_header(parts, None)[1].values())
        homes |= dict.fromkeys(parts, home)
    index = {"metadata": {"total_size": total}, "weight_map": homes}
    return {"model.safetensors.index.json": _as_json(index)} if len(shards) > 1 else {}


def _as_json(value: Settings) -> bytes:
    return json.dumps(value, indent=2, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"


def _write_shards(
    folder: Path, shards: dict[str, list[Item]], executor: Executor | None, progress: Callable[[int, int], object]
) -> None:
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
    for path in origin.iterdir():
        if _COPIED.fullmatch(path.name) and path.is_file():
            shutil.copyfile(path, folder / path.name)
        elif "chat_templates" in path.name and path.is_dir():
            shutil.copytree(path, folder / path.name, copy_function=shutil.copyfile)
