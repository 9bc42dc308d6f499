"""`stack`: many arrays into one batch. Each array, or *member*, is converted straight into its part of the result."""

from collections.abc import Iterable, Sequence
from typing import SupportsIndex

from .._array.kinds import keeps_members_kind
from .._array.types import Array, AxisLike, Coefficient, DTypeLike, LayoutLike
from .._ops.resizing_options import ResizeLike
from .stacking import stack_members


@keeps_members_kind
def stack(
    arrays: Iterable[Array],
    dtype: DTypeLike = None,
    *,
    pad: complex | Sequence[complex] | None = None,
    pad_side: str = "right",
    shape: SupportsIndex | Sequence[SupportsIndex | None] | None = None,
    max_length: SupportsIndex | None = None,
    pad_multiple: SupportsIndex | None = None,
    to: str | None = None,
    device: object = None,
    out: Array = None,
    layout: LayoutLike | None = None,
    channels: Sequence[SupportsIndex] | None = None,
    subtract: Coefficient | None = None,
    scale: Coefficient | None = None,
    axis: AxisLike | None = None,
    saturate: bool = False,
    resize: ResizeLike | None = None,
    rounding: str = "nearest",
    seed: SupportsIndex | None = None,
) -> Array:
    """Join arrays along a new first axis, and convert, resize or pad them in the same pass.

    The options describe one array of the batch, as in `layout="HWC->CHW"`, and mean what they do in `convert`. Every
    array is checked before anything is written.

    Args:
        arrays: The arrays, of any frameworks, all on the host or all on one GPU. Images, Python's numbers and lists of
            them count as arrays, and so do the rows of a list column of Arrow, pandas or polars. Without `pad`, they
            must have one shape once they have been converted. Those that come from an iterator are copied as they come.
        dtype: The result's dtype. It defaults to that of `out`, and then to the one that all the arrays must share.
            Python's numbers are bool, int64 or float64, or 32 bits wide for JAX without `jax_enable_x64`. To shift or
            scale integers, give it or `out`.
        pad: The value that fills the space around smaller arrays: a number, or one for each channel. It is not shifted
            or scaled, and must not overflow `dtype`. With it, the arrays may differ in shape, but not in rank.
        pad_side: "right" pads after each array on every axis, and "left" pads before it.
        shape: The shape to pad each array to, so that all batches have one shape. An extent of None stands for the
            largest among the arrays.
        max_length: With `pad`, the most entries to keep from the start of each array's first axis.
        pad_multiple: With `pad`, a number that the padded first axis is rounded up to a multiple of, so that a compiled
            step sees few shapes.
        to: The framework of the result: any target of `interop.to`, such as "torch". It excludes `out`.
        device: Where the result goes: "cpu", a name such as "cuda:1", or "cuda" for the GPU that its framework would
            pick. Host arrays are uploaded on the way, as in `convert`.
        out: A writable array of the result's shape and dtype to write to. If it is on a GPU, host arrays are uploaded
            on the way.
        layout: A change of each array's axis order by label, such as "HWC->CHW".
        channels: The entries to pick along `axis`, in order. `(2, 1, 0)` turns BGR into RGB.
        subtract, scale: The coefficients of `(x - subtract) * scale`. Each is a number, a sequence along `axis`, or an
            array of one member's rank that broadcasts to it.
        axis: The axis of each array that `channels`, `subtract`, `scale` and `pad` refer to, as an index or a label. It
            defaults to the one labelled C.
        saturate: Whether a float that overflows becomes the largest finite value of its sign.
        resize: A `Resize`, or `(height, width)`, which applies first. The images may then have any sizes.
        rounding: "nearest", or "stochastic" to round to a float of 4 to 16 bits at random and without bias.
        seed: An integer from 0 to 2**64 - 1 that makes stochastic rounding repeatable.

    Returns:
        `out` if it is given, and otherwise a new row-major array, by default of the first array's framework.

    Raises:
        ValueError: `arrays` is empty, or an array does not match the others. The message gives its index.

    Example:
        >>> photos = [np.zeros((30, 40, 3), np.uint8), np.zeros((50, 20, 3), np.uint8)]
        >>> interop.stack(photos, "float16", layout="HWC->CHW", resize=(16, 16), scale=1 / 255).shape
        (2, 3, 16, 16)
        >>> interop.stack([np.int32([7, 8, 9]), np.int32([5])], pad=0, pad_side="left").tolist()
        [[7, 8, 9], [0, 0, 5]]
        >>> interop.stack([[7, 8, 9, 6, 5], [4]], pad=0, max_length=3, pad_multiple=4).tolist()
        [[7, 8, 9, 0], [4, 0, 0, 0]]
    """
    # Passing these by position saves a quarter of the time of a small stack.
    return stack_members(
        arrays, dtype, pad, pad_side, shape, max_length, pad_multiple, to, device, out,
        layout, channels, subtract, scale, axis, saturate, resize, rounding, seed,
    )  # fmt: skip
