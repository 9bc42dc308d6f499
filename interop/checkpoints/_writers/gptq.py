"""GPTQ, as AutoGPTQ and GPTQModel write it.

The parts are transposed, so they have a column for each output. A code has 2, 3, 4 or 8 bits.

    qweight    int32 (K*b/32, N)      the codes, as a stream down each column
    qzeros     int32 (K/g, N*b/32)    the zero points, as a stream along each row
    scales     float (K/g, N)
    g_idx      int32 (K,)             each input's group; without this part, input k is in group k // g

    weight[n, k] = (code[k, n] - zero[g_idx[k], n]) * scales[g_idx[k], n]

With 4 bits, `qweight[0, n]` holds the first 8 inputs of output n:

    bit      31                              0
    input    | 7 | 6 | 5 | 4 | 3 | 2 | 1 | 0 |

Unless the format is `gptq_v2`, every stored zero point is one too small.
"""

from functools import partial

from .._codes import Coded, ColumnStreams, RowStreams
from .._layer import SCALE_FLOATS, Describe, Layer, QuantizedWeight
from .._matrix import Matrix, Plain, Transposed
from .._settings import Settings, check_positive_int, check_setting, read_section
from .._stored_tensors import Stored, ceil_div

# The bits that a code may have. A layer's width is found from the shape of its `qzeros`. Where several fit, the widest
# is right, since a narrower one would leave a word partly empty.
_WIDTHS = (8, 4, 3, 2)


def describer(settings: Settings) -> Describe:
    """Check the config's settings, and return the function that describes a layer."""
    formats = [check_setting(settings, key, "gptq", "gptq_v2") for key in ("checkpoint_format", "format")]
    check_setting(settings, "is_marlin_format", False)
    check_setting(settings, "bits", *_WIDTHS)
    check_setting(settings, "pack_dtype", "int32")
    check_setting(settings, "rotation")
    has_exact_zeros = (formats[0] or formats[1]) == "gptq_v2"
    # `dynamic` changes the settings of some layers. Its patterns need not be read, since each layer's shapes tell them.
    if read_section(settings, "dynamic") or settings.get("group_size") in (None, -1):
        size = None
    else:
        size = check_positive_int(settings["group_size"], "group_size")
    return partial(_describe, has_exact_zeros, size)


def _describe(has_exact_zeros: bool, group_size: int | None, layer: Layer) -> QuantizedWeight | None:
    """Describe a GPTQ layer, or return None if it is not quantised. A `group_size` of None is found from the shapes."""
    if "qweight" not in layer.parts:
        return None
    words = layer.take("qweight", ("int32",), min_rank=2)
    scales = layer.take("scales", SCALE_FLOATS, min_rank=2)
    zero_words = layer.take("qzeros", ("int32",), min_rank=2)
    group_count, rows = scales.shape[0], words.shape[-1]
    bits = next((bits for bits in _WIDTHS if zero_words.shape == (group_count, ceil_div(rows * bits, 32))), None)
    if bits is None or len(words.shape) != 2 or scales.shape != (group_count, rows):
        shapes = f"qweight {words.shape}, qzeros {zero_words.shape} and scales {scales.shape}"
        raise layer.error(f"has {shapes}, which fit no GPTQ of 2, 3, 4 or 8 bits")
    columns = words.shape[0] * 32 // bits
    groups = None
    if "g_idx" in layer.parts:
        groups = layer.take_shaped("g_idx", ("int32", "int64"), columns)
    size = group_size or ceil_div(columns, group_count)
    if groups is None and (ceil_div(columns, size) != group_count or (group_size is None and columns % group_count)):
        raise layer.error(f"has no g_idx, and its {group_count} groups do not fit its {columns} columns and the config")
    zeros = Transposed(_zero_points(zero_words, bits, (group_count, rows), has_exact_zeros))
    matrix = Coded(
        (rows, columns),
        ColumnStreams(words, bits),
        scales=Transposed(Plain(scales)),
        block=(1, size),
        zeros=zeros,
        groups=groups,
    )
    return QuantizedWeight(matrix, f"GPTQ int{bits}, groups of {min(size, columns)}")


def _zero_points(words: Stored, bits: int, shape: tuple[int, int], are_exact: bool) -> Matrix:
    """Return the Matrix of the zero points in `qzeros`. Unless they `are_exact`, it adds back the 1 that each lacks."""
    if are_exact:
        return Coded(shape, RowStreams(words, bits))
    if bits == 3:  # the writer subtracted 1 from each code modulo 8, which a table undoes
        return Coded(shape, RowStreams(words, bits), meaning=tuple((code + 1) % 8 for code in range(16)))
    # The writer subtracted from whole words, so a zero point of 0 borrowed from its neighbour. With 4 bits:
    #     stored 0x7777776f + 0x11111111 = 0x88888880, which is the zero points 0, 8, 8, 8, 8, 8, 8, 8
    one_in_each_code = 0xFFFFFFFF // (2**bits - 1)
    return Coded(shape, RowStreams(words, bits, word_addend=one_in_each_code))
