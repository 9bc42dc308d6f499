"""AWQ in its GEMM layout, as AutoAWQ writes it. Its parts are transposed: they have a column for each output."""

from functools import partial

from .._codes import Coded, InterleavedColumns, RowStreams
from .._layer import FLOATS, Describe, Layer, Quantized, Settings, check_setting, whole_number
from .._matrix import Plain, Transposed


def describer(settings: Settings) -> Describe:
    for key in ("version", "format"):
        check_setting(settings, key, "gemm")
    for key in ("bits", "w_bit"):
        check_setting(settings, key, 4)
    check_setting(settings, "zero_point", True)
    if str(settings.get("backend")).lower() == "llm-awq":  # which has another layout under the same version
        check_setting(settings, "backend", "autoawq")
    size = settings.get("group_size", settings.get("q_group_size", 128))
    return partial(_describe, None if size == -1 else whole_number(size, "group_size"))


def _describe(group_size: int | None, layer: Layer) -> Quantized | None:
    if "qweight" not in layer.parts:
        if "scales" in layer.parts:  # the next layer's weights are right only if this divides its input
            raise layer.refusal("is an activation with scales of AWQ's, which the unquantised model would not apply")
        return None
    words = layer.take("qweight", ("int32",), rank=2)
    if len(words.shape) != 2:
        raise layer.refusal(f"has a qweight of shape {words.shape}, which is no matrix")
    rows, columns = 8 * words.shape[1], words.shape[0]
    size = group_size or columns
    count = -(-columns // size)
    scales = Transposed(Plain(layer.take_shaped("scales", FLOATS, count, rows)))
    zero_words = layer.take_shaped("qzeros", ("int32",), count, rows // 8)
    zeros = Transposed(Coded((count, rows), RowStreams(zero_words, 4, "even codes first")))
    matrix = Coded((rows, columns), InterleavedColumns(words, 4), scales=scales, block=(1, size), zeros=zeros)
    return Quantized(matrix, f"AWQ int4, groups of {size}")
