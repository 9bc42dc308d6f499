// What the C that is made from PTX calls. Every register is a u64, and holds a float as its bits.
//
// The text before this header defines SHARED_BYTES and `variables`. Where the PTX ISA leaves the bits of a NaN open,
// they are those of the positive NaN with a full mantissa, as on the hardware.
#include "kernel_runtime.h"

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef int8_t s8;
typedef int16_t s16;
typedef int32_t s32;
typedef int64_t s64;

// Memory

// A generic address of anything but global memory has its space in its top byte.
enum { SHARED = 0x71, LOCAL, PARAMETERS, VARIABLES };
#define GENERIC(space, address) ((u64)(space) << 56 | (u32)(address))

typedef struct {
    char *local, *parameters;
    u32 local_bytes, parameter_bytes;
} Thread;

static _Alignas(16) char shared[SHARED_BYTES + 1];
// For each byte of `shared`: the last thread to write it, and the first to read it in the last phase that did.
static struct Use {
    u64 phase;
    u32 thread, is_one_of_many;
} writers[SHARED_BYTES + 1], readers[SHARED_BYTES + 1];

static void *fault(const char *what) {
    static _Alignas(32) char nowhere[32];
    sim_machine.report_fault("a kernel %s", what);
    return nowhere;
}

static void start_thread(void) {
    if (!sim_machine.thread.x) __builtin_memset(shared, 0xAB, sizeof shared);
}

static int is_by_another(struct Use use) {
    return use.phase == sim_machine.phase && (use.thread != sim_machine.thread.x || use.is_one_of_many);
}

// Two threads race if they use one byte with no barrier between, and either writes it.
static void *place_in_shared(u32 offset, u32 size, int writes) {
    const struct Use mine = {sim_machine.phase, sim_machine.thread.x, 0};
    for (u32 byte = offset; byte < offset + size; byte++) {
        if (is_by_another(writers[byte]) || (writes && is_by_another(readers[byte])))
            return fault("has a race in shared memory");
        if (writes) writers[byte] = mine;
        else if (is_by_another(readers[byte])) readers[byte].is_one_of_many = 1;
        else readers[byte] = mine;
    }
    return shared + offset;
}

static void *place(const Thread *thread, u64 address, u32 size, int writes) {
    const u32 space = address >> 56, offset = address;
    if (space < SHARED || space > VARIABLES) return checked(address, size);
    const u64 end = space == SHARED  ? SHARED_BYTES
                    : space == LOCAL ? thread->local_bytes
                    : space == PARAMETERS ? thread->parameter_bytes : sizeof variables;
    if (offset % size || (u64)offset + size > end) return fault("went astray outside global memory");
    if (space == SHARED) return place_in_shared(offset, size, writes);
    return (space == LOCAL ? thread->local : space == PARAMETERS ? thread->parameters : (char *)variables) + offset;
}

static u32 coordinate(u32 index, const unsigned extents[3], int axis) {
    for (int before = 0; before < axis; before++) index /= extents[before];
    return index % extents[axis];
}

// Floats

#define REINTERPRET(From, To, x) (((union { From from; To to; }){x}).to)
#define f32_of(x) REINTERPRET(u32, float, x)
#define f64_of(x) REINTERPRET(u64, double, x)
static u64 f32_bits(float x) { return x == x ? REINTERPRET(float, u32, x) : 0x7FFFFFFF; }
static u64 f64_bits(double x) { return x == x ? REINTERPRET(double, u64, x) : ~0ull >> 1; }
static float flushed(float x) { return __builtin_fabsf(x) < 0x1p-126f ? __builtin_copysignf(0, x) : x; }
static double saturated(double x) { return x > 1 ? 1 : x > 0 ? x : 0; }
static double least(double a, double b) { return a != a || b < a || (a == b && __builtin_signbit(b)) ? b : a; }
static double greatest(double a, double b) { return a != a || b > a || (a == b && !__builtin_signbit(b)) ? b : a; }

// The 16-bit floats differ only in how many of their bits are the mantissa.
static double widened(u16 code, int mantissa_bits) {
    const int top = 0x7FFF >> mantissa_bits, exponent = (code & 0x7FFF) >> mantissa_bits;
    const int unit = 1 << mantissa_bits, mantissa = code % unit;
    const double size = exponent == top ? (mantissa ? __builtin_nan("") : __builtin_inf())
                        : __builtin_ldexp(mantissa + (exponent ? unit : 0), (exponent ?: 1) - top / 2 - mantissa_bits);
    return code >> 15 ? -size : size;
}

static u64 narrowed(double x, int mantissa_bits) {
    const int top = 0x7FFF >> mantissa_bits, lowest = 1 - top / 2, sign = __builtin_signbit(x) ? 0x8000 : 0;
    if (x != x) return 0x7FFF;
    const double size = __builtin_fmin(__builtin_fabs(x), 0x1p200);
    const int exponent = __builtin_ilogb(size) > lowest ? __builtin_ilogb(size) : lowest;
    const double code = ((exponent - lowest) << mantissa_bits) + __builtin_rint(__builtin_ldexp(size, mantissa_bits - exponent));
    return sign | (u64)__builtin_fmin(code, top << mantissa_bits);
}

#define f16_of(x) widened(x, 10)
#define bf16_of(x) widened(x, 7)
#define f16_bits(x) narrowed(x, 10)
#define bf16_bits(x) narrowed(x, 7)

// Integers

static u64 clamped(long double x, int is_signed, int bits) {
    const long double end = __builtin_ldexpl(1, bits - is_signed), low = is_signed ? -end : 0;
    if (x != x) return bits == 64 ? 1ull << 63 : 0;
    x = x < low ? low : x >= end ? end - 1 : x;
    return is_signed ? (u64)(s64)x : (u64)x;
}

static u32 at_most(u32 count, u32 limit) { return count < limit ? count : limit; }

static u64 permuted(u64 low, u64 high, u32 choice) {
    u64 result = 0;
    for (int place = 0; place < 4; place++, choice >>= 4) {
        const s8 byte = (high << 32 | low) >> 8 * (choice & 7);
        result |= (u64)(u8)(choice & 8 ? byte >> 7 : byte) << 8 * place;
    }
    return result;
}

// `x` has been extended as its type says, so bits past its end are its sign or zeros.
static u64 field_of(__int128 x, u8 start, u8 count, int is_signed) {
    const int unused = 128 - at_most(count, 64);
    const unsigned __int128 at_top = count ? (unsigned __int128)(x >> at_most(start, 64)) << unused : 0;
    return !count ? 0 : is_signed ? (__int128)at_top >> unused : at_top >> unused;
}

static u64 with_field(u64 field, u64 x, u8 start, u8 count) {
    const u64 mask = (((unsigned __int128)1 << at_most(count, 64)) - 1) << at_most(start, 64);
    return (x & ~mask) | (field << start % 64 & mask);
}

static u64 by_truth_table(u64 a, u64 b, u64 c, u8 table) {
    u64 result = 0;
    for (int row = 0; row < 8; row++)
        if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    return result;
}

// A lane whose source lies outside its segment of the warp keeps its own value. Bit 32 says that it did not.
enum { UP, DOWN, BUTTERFLY, INDEX };
static u64 shuffled(int mode, u32 value, u32 choice, u32 bounds) {
    const int lane = sim_machine.thread.x % WARP_SIZE, step = choice % WARP_SIZE, segment = bounds >> 8 & 31;
    const int limit = (lane & segment) | (bounds & 31 & ~segment);
    const int sources[] = {lane - step, lane + step, lane ^ step, (lane & segment) | (step & ~segment)};
    const int is_inside = mode == UP ? sources[mode] >= limit : sources[mode] <= limit;
    return (u64)is_inside << 32 | of_lane(value, is_inside ? sources[mode] : lane);
}
