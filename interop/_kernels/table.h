/* Builds one instruction set's table from the kernel list and the families below. */
#include "loops.h"

#include "formats.h"

#include "elementary.h"

#include "casts.h"
#include "extremes.h"
#include "half_bits.h"
#include "half_math.h"
#include "half_mixed.h"
#include "int64_casts.h"
#include "movers.h"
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

#define DEFINE_CODERS(name, ...)                                                                            \
    static void encode_##name(const Chunk *chunk) { encode_chunk(chunk, (BlockFormat){NULL, __VA_ARGS__}); } \
    static void decode_##name(const Chunk *chunk) { decode_chunk(chunk, (BlockFormat){NULL, __VA_ARGS__}); }
BLOCK_FORMATS(DEFINE_CODERS)
#define ENCODER(name, ...) encode_##name,
#define DECODER(name, ...) decode_##name,

#define DEFINE_STEP(name, ...) DEFINE_STEPS(name, false, __VA_ARGS__)
#define DEFINE_STREAM(name, ...) DEFINE_STEPS(name, HAS_STREAMING, __VA_ARGS__)
#define DEFINE_LOOP(name, ...)
#define DEFINE_FOLD(name, ...)
#define DEFINE_ROWS(name, ...)
#define KERNEL(kind, name, out, a, b, c) DEFINE_##kind(name, out, a, b, c)
#include "list.h"
#undef KERNEL

#define NAMED_TABLE(isa) const InstructionSet interop_##isa = {.name = #isa,
#define OPEN_TABLE(isa) NAMED_TABLE(isa)

OPEN_TABLE(ISA)
    .kernels = {
#define KERNEL(kind, name, out, a, b, c) name##_loop,
#include "list.h"
#undef KERNEL
    },
    .encoders = {BLOCK_FORMATS(ENCODER)},
    .decoders = {BLOCK_FORMATS(DECODER)},
    .decode_codes = decode_codes,
    .run_formula = run_formula,
    .move_elements = move_elements,
    .pick_columns = pick_columns,
    .weigh_lines = weigh_lines,
    .blend_lines = blend_lines,
    .multiply_block = multiply_block,
    .multiply_by_vectors = multiply_by_vectors,
    .thin_side = THIN_SIDE,
#if HAS_SHUFFLES
    .transpose = transpose,
    .shuffle_runs = shuffle_runs,
    .shuffle_pixels = shuffle_pixels,
    .mirror_pixels = mirror_pixels,
    .deinterleave = deinterleave,
    .interleave = interleave,
#endif
#if HAS_STREAMING
    .finish_streaming = finish_streaming,
#endif
};
