/* Builds one instruction set's InstructionSet: includes every family of kernels, and then lists them.
 *
 * The order of the includes matters, since a family may use the helpers of those before it. */
#include "loops.h"

#include "formats.h"

#include "elementary.h"

#include "arithmetic.h"
#include "functions.h"

#include "casts.h"
#include "extremes.h"
#include "half_bits.h"
#include "half_math.h"
#include "half_mixed.h"
#include "int64_casts.h"
#include "tile_copies.h"
#include "tile_transposes.h"
#include "tile_shuffles.h"
#include "resizing_nearest.h"
#include "products.h"
#include "resizing.h"
#include "scaling.h"
#include "stochastic_casts.h"
#include "sums.h"

#include "block_decoders.h"
#include "block_encoders.h"
#include "code_decoder.h"
#include "computed.h"
#include "interpreter.h"
#include "streaming.h"

#include "along_axes.h"

/* An encoder and a decoder for each block format. The format is a constant, so its branches compile away. */
#define DEFINE_CODERS(name, ...)                                                                       \
    static void encode_##name(const Chunk *chunk) { encode_chunk(chunk, (BlockFormat){__VA_ARGS__}); } \
    static void decode_##name(const Chunk *chunk) { decode_chunk(chunk, (BlockFormat){__VA_ARGS__}); }
BLOCK_FORMATS(DEFINE_CODERS)
#define ENCODER(name, ...) encode_##name,
#define DECODER(name, ...) decode_##name,

/* The loop around each STEP and STREAM kernel of list.h. The other kinds bring their own. */
#define DEFINE_STEP(name, ...) DEFINE_STEPS(name, false, __VA_ARGS__)
#define DEFINE_STREAM(name, ...) DEFINE_STEPS(name, HAS_STREAMING, __VA_ARGS__)
#define DEFINE_LOOP(name, ...)
#define DEFINE_FOLD(name, ...)
#define KERNEL(kind, name, out, a, b, c) DEFINE_##kind(name, out, a, b, c)
#include "list.h"
#undef KERNEL

/* Starts the definition of interop_avx2 or its like. It takes two macros to expand ISA before pasting it. */
#define NAMED_TABLE(isa) const InstructionSet interop_##isa = {.name = #isa,
#define OPEN_TABLE(isa) NAMED_TABLE(isa)

OPEN_TABLE(ISA)
    .step = STEP,
    .kernels = {
#define KERNEL(kind, name, out, a, b, c) name##_loop,
#include "list.h"
#undef KERNEL
    },
    .encoders = {BLOCK_FORMATS(ENCODER)},
    .decoders = {BLOCK_FORMATS(DECODER)},
    .decode_codes = decode_codes,
    .run_formula = run_formula,
    .copy_elements = copy_elements,
    .gather_columns = gather_columns,
    .resizing = &resizing_kernels,
    .products = &product_kernels,
    .along_axes = &axis_kernels,
#if HAS_SHUFFLES
    .transpose = transpose,
    .shuffle_runs = shuffle_runs,
    .shuffle_pixels = shuffle_pixels,
    .mirror_pixels = mirror_pixels,
    .deinterleave = deinterleave,
    .interleave = interleave,
#endif
#if HAS_STREAMING
    .stream_kernel = stream_kernel,
    .stream_formula = stream_formula,
    .stream_bytes = stream_bytes,
    .finish_streaming = finish_streaming,
#endif
};
