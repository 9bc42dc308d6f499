"""`prefetch`, which keeps uploads running ahead of their consumer."""

import operator
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, SupportsIndex

from interop import Layout
from interop._device import CONVERT_OPTIONS, Fields, check_fields, is_nest, move, target_named

from ._backend import to_cuda_buffer
from ._buffer import as_cuda_buffer
from ._runtime.devices import parse_device
from ._runtime.streams import device_for, for_staging, private_stream


def prefetch(
    arrays: Iterable[Any],
    dtype: Any = None,
    *,
    depth: int = 2,
    to: str | None = None,
    fields: Fields | None = None,
    layout: Layout | str | None = None,
    channels: Any = None,
    subtract: Any = None,
    scale: Any = None,
    axis: Any = None,
    saturate: bool = False,
    resize: Any = None,
    rounding: str = "nearest",
    seed: SupportsIndex | None = None,
    device: object = None,
    stream: object = None,
    non_blocking: bool = False,
) -> Iterator[Any]:
    """Upload each array of an iterable to a GPU, with the next few uploads already queued.

    By default the uploads run on a stream of their own, beside the consumer's work. If an item fails, the error is
    raised in that item's turn, after the items before it have been yielded.

    Args:
        arrays: Any iterable, such as a data loader. An item is an array, a nest of arrays such as a dict, or an
            `interop.Packed`. A nest or a Packed takes `dtype` and `fields` as `interop.to` does, and the other
            conversions only through `fields`.
        dtype: The dtype to cast to. The default is each array's own.
        depth: How many uploads may run ahead of the one that was last yielded.
        to: The framework whose arrays to yield, such as "torch" or "jax". They are in its own memory, and ready on
            its current stream.
        fields: The conversions below for single arrays of a nest, by key, attribute name or index, such as
            `{0: dict(dtype="bfloat16", scale=1 / 255)}`. The narrower dtype crosses the bus.
        layout: A permutation of the axes by label, such as "NHWC->NCHW".
        channels: The indices of the entries to take along `axis`, in order, such as [2, 1, 0].
        subtract, scale: They give `(x - subtract) * scale`. Each is a number, a sequence along `axis`, or an array.
        axis: An index or a label of each array. The default is its "C" axis.
        saturate: Whether a float that overflows becomes the largest finite value, rather than infinity or NaN.
        resize: An `interop.Resize`, or `(height, width)`. Resizing comes before the other steps.
        rounding: "nearest", with ties to even, or "stochastic".
        seed: An integer that makes stochastic rounding repeatable. Every item uses the same one.
        device: An index, or a name such as "cuda:1". The default is the device of `stream`, or else the one that the
            framework `to` would pick, or else that of this thread's current context, and then 0.
        stream: The stream for the uploads. The default is a new one.
        non_blocking: Whether a pinned array may be read later. It must then stay unchanged until its upload is ready.

    Yields:
        Each item on the GPU, in order. Its arrays are `CudaBuffer`s, unless `to` names a framework.

    Example:
        >>> batches = [np.full(2, step, np.uint8) for step in range(3)]
        >>> [batch.to_host().tolist() for batch in interop_cuda.prefetch(batches, "float32", scale=0.5)]
        [[0.0, 0.0], [0.5, 0.5], [1.0, 1.0]]
        >>> loader = [(np.zeros((8, 32, 32, 3), np.uint8), np.arange(8))]
        >>> photo = dict(dtype="bfloat16", layout="NHWC->NCHW", scale=1 / 255)
        >>> [images.shape for images, labels in interop_cuda.prefetch(loader, fields={0: photo})]
        [(8, 3, 32, 32)]
    """
    if not isinstance(depth, SupportsIndex) or operator.index(depth) < 0:
        error = ValueError if isinstance(depth, SupportsIndex) else TypeError
        raise error(f"depth is {depth!r}; pass the number of uploads that may run ahead, 0 or more")
    if fields is not None:
        check_fields(fields, CONVERT_OPTIONS)
        fields = {key: {name: _reusable(value) for name, value in given.items()} for key, given in fields.items()}
    target = target_named("tensor" if to is None else to, "to")
    gpu = device_for(target, device, stream)
    ordinal = gpu.ordinal
    upload_stream = private_stream(gpu) if stream is None else stream
    # For another framework, each upload goes to temporary memory, and is copied into that framework's when it is due.
    is_staged = target is not target_named("tensor", "to")
    if is_staged:
        upload_stream = for_staging(upload_stream, gpu)
    options: dict[str, Any] = {
        "layout": layout,
        "channels": _reusable(channels),
        "subtract": subtract,
        "scale": scale,
        "axis": axis,
        "resize": resize,
        "seed": seed,
    }
    given = [name for name, value in options.items() if value is not None]
    if saturate:
        given.append("saturate")
    if rounding != "nearest":
        given.append("rounding")

    def upload(item: Any) -> Any:
        if not is_nest(item):
            if fields:
                raise ValueError(
                    f"fields is for nests, but an item is a single {type(item).__name__}; "
                    "give its options to prefetch itself"
                )
            buffer = to_cuda_buffer(
                item,
                dtype,
                **options,
                saturate=saturate,
                rounding=rounding,
                device=ordinal,
                stream=upload_stream,
                non_blocking=non_blocking,
            )
            # Recording its event now keeps its consumer from waiting for the uploads queued after it.
            return as_cuda_buffer(buffer, stream=upload_stream)
        if given:
            raise ValueError(
                f"{given[0]} is for single arrays, but an item is a {type(item).__name__}; "
                f"say which of its arrays is meant, as with fields={{key: dict({given[0]}=...)}}"
            )
        return move(
            item,
            "tensor",
            dtype=dtype,
            device=f"cuda:{ordinal}",
            fields=fields,
            copy=True,
            stream=upload_stream,
            non_blocking=non_blocking,
        )

    uploads = _run_ahead(map(upload, arrays), depth)
    named = None if parse_device(device) is None else f"cuda:{ordinal}"
    return _copied_for(to, named, uploads) if to is not None and is_staged else uploads


def _reusable(option: Any) -> Any:
    """Return an option in a form that every item can use, which an iterator is not."""
    return tuple(option) if isinstance(option, Iterator) else option


def _copied_for(target: str, device: str | None, uploads: Iterator[Any]) -> Iterator[Any]:
    """Yield each upload in the framework's own memory. Unlike a loop, `map` does not hold on to the last one."""
    yield from map(lambda item: move(item, target, device=device, is_staged=True), uploads)  # noqa: C417


def _run_ahead(uploads: Iterator[Any], depth: int) -> Iterator[Any]:
    """Yield the items of a lazy iterator, each once `depth` more have been taken. An error waits for its turn."""
    queued: deque[Any] = deque()
    while True:
        try:
            queued.append(next(uploads))
        except StopIteration:
            break
        except Exception:
            yield from _pop_oldest(queued, keep=0)
            raise
        yield from _pop_oldest(queued, keep=depth)
    yield from _pop_oldest(queued, keep=0)


def _pop_oldest(queued: deque[Any], keep: int) -> Iterator[Any]:
    """Remove and yield the oldest items, until only `keep` are left."""
    while len(queued) > keep:
        yield queued.popleft()
