"""AWQ in its GEMM layout, as AutoAWQ writes it.

The parts are transposed, so they have a column for each output. The codes and the zero points have 4 bits.

    qweight    int32 (K, N/8)      the codes
    qzeros     int32 (K/g, N/8)    the zero points
    scales     float (K/g, N)

    weight[n, k] = (code[k, n] - zero[k // g, n]) * scales[k // g, n]

In both packed parts, a word holds 8 neighbouring outputs, with the even ones in its low half:

    bit       31                              0
    output    | 7 | 5 | 3 | 1 | 6 | 4 | 2 | 0 |
"""

from functools import partial

from .._codes import Coded, InterleavedColumns, RowStreams
from .._layer import SCALE_FLOATS, Describe, Layer, QuantizedWeight
from .._matrix import Plain, Transposed
from .._settings import RefuseUnknown, Settings, check_positive_int, check_setting
from .._stored_tensors import ceil_div
from . import gptq

_APPLIED = (
    *("version", "format", "checkpoint_format", "bits", "w_bit", "zero_point", "group_size", "q_group_size"),
    *("pack_dtype", "data_type"),
)
# These choose kernels. `sym` and `dynamic` show in each layer's parts.
_HARMLESS = (*gptq.HARMLESS, "sym", "dynamic", "do_fuse", "fuse_max_seq_len", "modules_to_fuse")


def describer(settings: Settings, refuse_unknown: RefuseUnknown) -> Describe:
    """Check the config's settings, and return the function that describes a layer."""
    refuse_unknown(settings, (*_APPLIED, *_HARMLESS))
    check_setting(settings, "pack_dtype", "int32")
    check_setting(settings, "data_type", "int")
    for key in ("version", "format", "checkpoint_format"):
        check_setting(settings, key, "gemm")
    for key in ("bits", "w_bit"):
        check_setting(settings, key, 4)
    check_setting(settings, "zero_point", True)
    if str(settings.get("backend")).lower() == "llm-awq":  # which has another layout under the same version
        check_setting(settings, "backend", "autoawq")
    size = settings.get("group_size", settings.get("q_group_size", 128))
    return partial(_describe, None if size == -1 else check_positive_int(size, "group_size"))


def _describe(group_size: int | None, layer: Layer) -> QuantizedWeight | None:
    """Describe an AWQ layer, or return None if it is not quantised. A `group_size` of None means one group a row."""
    if "qweight" not in layer.parts:
        if "scales" in layer.parts:  # the next layer's weights are right only if this divides its input
            raise layer.error("is an activation with scales of AWQ's, which the unquantised model would not apply")
        return None
    words = layer.take("qweight", ("int32",), min_rank=2)
    if len(words.shape) != 2:
        raise layer.error(f"has a qweight of shape {words.shape}, which is no matrix")
    rows, columns = 8 * words.shape[1], words.shape[0]
    size = group_size or columns
    group_count = ceil_div(columns, size)
    scales = Transposed(Plain(layer.take_shaped("scales", SCALE_FLOATS, group_count, rows)))
    zero_words = layer.take_shaped("qzeros", ("int32",), group_count, rows // 8)
    zeros = Transposed(Coded((group_count, rows), RowStreams(zero_words, 4, "even codes first")))
    matrix = Coded((rows, columns), InterleavedColumns(words, 4), scales=scales, block=(1, size), zeros=zeros)
    return QuantizedWeight(matrix, f"AWQ int4, groups of {size}")
