"""Uploads that run ahead of their consumer."""

import operator
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, SupportsIndex

from interop import Layout
from interop._device import is_nest, move, target_named

from ._backend import to_cuda_buffer
from ._buffer import as_cuda_buffer
from ._runtime.devices import parse_device
from ._runtime.streams import Stream, for_staging, queue_on


def prefetch(
    arrays: Iterable[Any],
    dtype: Any = None,
    *,
    depth: int = 2,
    to: str | None = None,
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
    """Yield `to_cuda_buffer` of each array, with the next `depth` uploads already queued.

    By default they run on a stream of their own, beside the consumer's work. An error is raised in its array's turn.

    With `to`, such as "torch", that framework's arrays are yielded, in its own memory and ready on its current stream.
    An item may be a nest or a `Packed`, as in `interop.to`; it then takes only `dtype`.
    """
    if not isinstance(depth, SupportsIndex) or operator.index(depth) < 0:
        error = ValueError if isinstance(depth, SupportsIndex) else TypeError
        raise error(f"depth is {depth!r}; pass the number of uploads that may run ahead, 0 or more")
    if isinstance(channels, Iterator):
        channels = tuple(channels)
    upload_stream = Stream(device) if stream is None else stream
    gpu = queue_on(upload_stream, parse_device(device)).device
    ordinal = gpu.ordinal
    is_staged = to is not None and target_named(to, "to") is not target_named("tensor", "to")
    if is_staged:
        upload_stream = for_staging(upload_stream, gpu)
    options: dict[str, Any] = {
        "layout": layout,
        "channels": channels,
        "subtract": subtract,
        "scale": scale,
        "axis": axis,
        "resize": resize,
        "seed": seed,
    }
    given = [name for name, value in options.items() if value is not None]
    given += ["saturate"] * bool(saturate) + ["rounding"] * (rounding != "nearest")

    def upload(item: Any) -> Any:
        if not is_nest(item):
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
            # Marking its end now keeps its consumer from waiting for the uploads queued after it.
            return as_cuda_buffer(buffer, stream=upload_stream)
        if given:
            raise ValueError(
                f"{given[0]} is for single arrays, but an item is a {type(item).__name__}; give only dtype"
            )
        return move(item, "tensor", dtype=dtype, device=f"cuda:{ordinal}", copy=True, stream=upload_stream)

    uploads = _run_ahead(map(upload, arrays), depth)
    return _copied_for(to, uploads) if to is not None and is_staged else uploads


def _copied_for(target: str, uploads: Iterator[Any]) -> Iterator[Any]:
    """Yield each upload in the framework's own memory. Unlike a loop, `map` does not hold on to the last one."""
    yield from map(lambda item: move(item, target, is_staged=True), uploads)  # noqa: C417


def _run_ahead(uploads: Iterator[Any], depth: int) -> Iterator[Any]:
    queued: deque[Any] = deque()
    while True:
        try:
            queued.append(next(uploads))
        except StopIteration:
            break
        except Exception:
            yield from _hand_over(queued, 0)
            raise
        yield from _hand_over(queued, depth)
    yield from _hand_over(queued, 0)


def _hand_over(queued: deque[Any], keep: int) -> Iterator[Any]:
    while len(queued) > keep:
        yield queued.popleft()
