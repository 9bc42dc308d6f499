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
from .._settings import RefuseUnknown, Settings, check_positive_int, check_setting, read_section
from .._stored_tensors import Stored, ceil_div

# The bits that a code may have. A layer's width is found from the shape of its `qzeros`. Where several fit, the widest
# is right, since a narrower one would leave a word partly empty.
_WIDTHS = (8, 4, 3, 2)
_APPLIED = (
    *("bits", "group_size", "sym", "dynamic", "checkpoint_format", "format", "is_marlin_format", "pack_dtype"),
    *("rotation", "data_type"),
)
# These say how the codes were chosen, or which kernels should run them. `desc_act` shows in each layer's `g_idx`.
HARMLESS = (
    *("method", "desc_act", "static_groups", "act_group_aware", "hyb_act", "true_sequential", "mse", "damp_percent"),
    *("damp_auto_increment", "dataset", "tokenizer", "batch_size", "model_seqlen", "pad_token_id", "max_input_length"),
    *("block_name_to_quantize", "module_name_preceding_first_block", "modules_in_block_to_quantize"),
    *("cache_block_outputs", "model_name_or_path", "model_file_base_name", "backend", "use_cuda_fp16", "use_exllama"),
    *("disable_exllama", "exllama_config", "use_exllama_v2", "pack_impl"),
    # AutoRound's, which writes this layout and AWQ's
    *("autoround_version", "provider", "iters", "lr", "minmax_lr", "nsamples", "seqlen", "amp", "scale_dtype"),
    *("enable_minmax_tuning", "enable_quanted_input", "enable_norm_bias_tuning", "gradient_accumulate_steps"),
    *("low_gpu_mem_usage", "to_quant_block_names", "quant_block_list", "train_bs", "enable_alg_ext"),
)


def describer(settings: Settings, refuse_unknown: RefuseUnknown) -> Describe:
    """Check the config's settings, and return the function that describes a layer."""
    refuse_unknown(settings, (*_APPLIED, *HARMLESS))
    dynamic = read_section(settings, "dynamic")
    overrides = [read_section(dynamic, pattern) for pattern in dynamic if dynamic[pattern] is not True]
    for override in overrides:
        refuse_unknown(override, ("bits", "group_size", "sym", *HARMLESS))
    check_setting(settings, "data_type", "int")
    formats = [check_setting(settings, key, "gptq", "gptq_v2") for key in ("checkpoint_format", "format")]
    check_setting(settings, "is_marlin_format", False)
    check_setting(settings, "bits", *_WIDTHS)
    check_setting(settings, "pack_dtype", "int32")
    check_setting(settings, "rotation")
    has_exact_zeros = (formats[0] or formats[1]) == "gptq_v2"
    # `dynamic` changes the settings of some layers. Its patterns need not be read, since each layer's shapes tell them.
    if dynamic or settings.get("group_size") in (None, -1):
        size = None
    else:
        size = check_positive_int(settings["group_size"], "group_size")
    is_symmetric = all(each.get("sym") is not False for each in (settings, *overrides))
    return partial(_describe, has_exact_zeros, is_symmetric, size)


def _describe(
    has_exact_zeros: bool, is_symmetric: bool, group_size: int | None, layer: Layer
) -> QuantizedWeight | None:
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
    if is_symmetric and not has_exact_zeros and _starts_with_midpoints(zero_words, bits, rows):
        raise layer.error(
            f"is symmetric and has stored zero points of {2 ** (bits - 1)}, as in gptq_v2, but the config says that "
            'they are one too small; if its writer stored them as they are, set checkpoint_format to "gptq_v2"'
        )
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


def _starts_with_midpoints(words: Stored, bits: int, count: int) -> bool:
    """Return whether all `count` codes in the first row of `qzeros` are the middle of their range."""
    stream = int.from_bytes(words.read(range(1), range(words.shape[1])).as_bytes(), "little")
    ones = (1 << bits * count) - 1
    return stream & ones == ones // ((1 << bits) - 1) << (bits - 1)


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
