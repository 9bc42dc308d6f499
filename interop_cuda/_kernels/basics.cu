// Types, and the few things that differ between a GPU and the CPU build on which the tests run this same source.
// Every file here is in the common subset of C and CUDA C++.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef int i32;
typedef long long i64;

#ifdef __CUDACC__
#define INLINE static __device__ __forceinline__
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS)
#define UNROLLED _Pragma("unroll")  // before a loop that must be unrolled
#define ROLLED _Pragma("unroll 1")  // before a loop that must not be unrolled
#define GLOBAL(type, address) (*(type *)__cvta_global_to_generic(address))  // the object at an address in global memory
// The `x` of the warp's lane whose number is this one's XOR `mask`. Every thread of the block must come here.
#define OF_LANE_XOR(x, mask) __shfl_xor_sync(~0u, x, mask)
#if __CUDA_ARCH__ >= 700
#define PARAMETER const __grid_constant__  // Without this, indexing one would copy it to local memory.
#else
#define PARAMETER const
#endif
#endif

// The bits of one element, lowest first. Bits past its size are zero in an input, and anything in a result.
typedef struct {
    u32 words[4];
} Item;

// These four reinterpret bits.
INLINE float as_float(u32 bits) { return __uint_as_float(bits); }
INLINE u32 float_bits(float x) { return __float_as_uint(x); }
INLINE double as_double(u64 bits) { return __longlong_as_double((i64)bits); }
INLINE u64 double_bits(double x) { return (u64)__double_as_longlong(x); }

// Builds an Item from its two 64-bit halves, which the next two functions return.
INLINE Item item_of(u64 low, u64 high) {
    const Item item = {{(u32)low, (u32)(low >> 32), (u32)high, (u32)(high >> 32)}};
    return item;
}

INLINE u64 low_bits(Item item) { return item.words[0] | (u64)item.words[1] << 32; }
INLINE u64 high_bits(Item item) { return item.words[2] | (u64)item.words[3] << 32; }

// Reverses the order of an item's first `size` bytes, of which there are at most 8.
INLINE Item swap_bytes(Item item, int size) {
    u64 swapped = 0;
    UNROLLED for (int byte = 0; byte < size; byte++) swapped = swapped << 8 | (low_bits(item) >> 8 * byte & 255);
    return item_of(swapped, 0);
}

// The headers that the CPU compiles too are written in these types and operations. On the CPU, they work on vectors.
typedef float vf32;
typedef i32 vi32;
typedef u32 vu32;
typedef i32 vi16;  // The high half of a 16-bit float's bits is zero.
typedef u32 vu16;
#define UNUSED
#define SIGN16 0x8000
#ifndef NAN
#define NAN as_float(0x7FC00000)
#endif
#ifndef INFINITY
#define INFINITY as_float(0x7F800000)
#endif
INLINE float splat_float(float x) { return x; }
INLINE float magnitude(float x) { return fabsf(x); }
INLINE float with_sign(float positive, float like) { return copysignf(positive, like); }
INLINE float fused(float x, float y, float z) { return fmaf(x, y, z); }
INLINE float square_root(float x) { return sqrtf(x); }
INLINE float round_down(float x) { return floorf(x); }
INLINE float round_up(float x) { return ceilf(x); }
INLINE float round_even(float x) { return rintf(x); }
INLINE float round_to_zero(float x) { return truncf(x); }
INLINE float if_below(float a, float b, float yes, float no) { return a < b ? yes : no; }
INLINE float at_least(float x, float low) { return x < low ? low : x; }
INLINE float at_most(float x, float high) { return x > high ? high : x; }
INLINE int is_nan(float x) { return x != x; }
INLINE int either_nan(float a, float b) { return a != a || b != b; }
INLINE float select_float(int mask, float yes, float no) { return mask ? yes : no; }
INLINE float as_bool(int mask) { return mask ? 1.0f : 0.0f; }
INLINE float nan_where(int mask, float x) { return mask ? NAN : x; }
INLINE vi16 splat16(int value) { return value; }
INLINE int not16(int mask) { return !mask; }
INLINE vi16 select16(int mask, vi16 yes, vi16 no) { return mask ? yes : no; }
INLINE vi16 negate_where16(int mask, vi16 x) { return mask ? -x : x; }
