"""GPTQ, as AutoGPTQ and GPTQModel write it. Its parts are transposed: they have a column for each output."""

from functools import partial

from .._codes import Coded, ColumnStreams, RowStreams
from .._layer import FLOATS, Describe, Layer, Quantized, Settings, check_setting, section, whole_number
from .._matrix import Matrix, Plain, Transposed
from .._stored import Stored

_WIDTHS = (8, 4, 3, 2)  # the widest that fits is right, since a narrower one would leave a word part empty


def describer(settings: Settings) -> Describe:
    formats = [check_setting(settings, key, "gptq", "gptq_v2") for key in ("checkpoint_format", "format")]
    check_setting(settings, "is_marlin_format", False)
    check_setting(settings, "bits", *_WIDTHS)
    check_setting(settings, "pack_dtype", "int32")
    check_setting(settings, "rotation")
    has_true_zeros = (formats[0] or formats[1]) == "gptq_v2"
    varies = bool(section(settings, "dynamic"))  # by layer, in patterns that the shapes make needless
    size = (
        None
        if varies or settings.get("group_size") in (None, -1)
        else whole_number(settings["group_size"], "group_size")
    )
    return partial(_describe, has_true_zeros, size)


def _describe(has_true_zeros: bool, group_size: int | None, layer: Layer) -> Quantized | None:
    if "qweight" not in layer.parts:
        return None
    words, scales = layer.take("qweight", ("int32",), rank=2), layer.take("scales", FLOATS, rank=2)
    zero_words = layer.take("qzeros", ("int32",), rank=2)
    count, rows = scales.shape[0], words.shape[-1]
    bits = next((bits for bits in _WIDTHS if zero_words.shape == (count, -(-rows * bits // 32))), None)
    if bits is None or len(words.shape) != 2 or scales.shape != (count, rows):
        shapes = f"qweight {words.shape}, qzeros {zero_words.shape} and scales {scales.shape}"
        raise layer.refusal(f"has {shapes}, which fit no GPTQ of 2, 3, 4 or 8 bits")
    columns, groups = words.shape[0] * 32 // bits, None
    if "g_idx" in layer.parts:
        groups = layer.take_shaped("g_idx", ("int32", "int64"), columns)
    size = group_size or -(-columns // count)
    if groups is None and (-(-columns // size) != count or (group_size is None and columns % count)):
        raise layer.refusal(f"has no g_idx, and its {count} groups do not fit its {columns} columns and the config")
    zeros = Transposed(_zeros_of(zero_words, bits, (count, rows), has_true_zeros))
    packing, by_output = ColumnStreams(words, bits), Transposed(Plain(scales))
    matrix = Coded((rows, columns), packing, scales=by_output, block=(1, size), zeros=zeros, groups=groups)
    return Quantized(matrix, f"GPTQ int{bits}, groups of {min(size, columns)}")


def _zeros_of(words: Stored, bits: int, shape: tuple[int, int], are_true: bool) -> Matrix:
    """Return the zero points. Unless they `are_true`, 1 was taken from each: modulo 8 for 3 bits, else by words."""
    if are_true:
        return Coded(shape, RowStreams(words, bits))
    if bits == 3:
        return Coded(shape, RowStreams(words, bits), tuple((code + 1) % 8 for code in range(16)))
    return Coded(shape, RowStreams(words, bits, missing=0xFFFFFFFF // (2**bits - 1)))
