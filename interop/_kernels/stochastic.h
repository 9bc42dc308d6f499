/* Stochastic rounding, and its random bits. The CPU and the GPU both compile this file, as they do elementary.h.
 *
 * Users rely on the results for a given seed, so nothing here may change a bit. */

/* Hashes 64 bits, with the finaliser of SplitMix64. */
INLINE unsigned long long mix64(unsigned long long x) {
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9ull;
    x = (x ^ x >> 27) * 0x94D049BB133111EBull;
    return x ^ x >> 31;
}

/* Returns the key for one of a call's results. Related seeds give unrelated keys. */
INLINE unsigned long long random_key(unsigned long long seed, int result) {
    return mix64(mix64(seed) + (result + 1ull) * 0x9E3779B97F4A7C15ull);
}

/* Returns 16 random bits for the element at position 2n, in the low half, and 16 for that at 2n + 1. `low` and `high`
 * are n's halves.
 *
 * This is MurmurHash3's finaliser on a Weyl sequence. Half of the key enters midway, so that one key's bits are no
 * shifted copy of another's. */
INLINE vu32 random_pair(vu32 low, vu32 high, unsigned long long key) {
    vu32 x = low * 0x9E3779B9u + (high * 0x7F4A7C15u + (unsigned)key);
    x = (x ^ x >> 16) * 0x85EBCA6Bu;
    x = (x ^ x >> 13 ^ (high * 0x1CE4E5B9u + (unsigned)(key >> 32))) * 0xC2B2AE35u;
    return x ^ x >> 16;
}

/* Returns one of x's two neighbours in a float format. It is that of larger magnitude if the first 16 bits of x's
 * fraction of the way there, plus the 16 `random` bits, carry. An x that is NaN or outside the format's range is left
 * to the cast. */
INLINE vf32 round_stochastically(vf32 x, vu32 random, int mantissa_bits, int bias, unsigned largest_code) {
    const vu32 zero = float_bits(splat_float(0.0f));
    const int is_bare_exponent = mantissa_bits == 0; /* float8_e8m0fnu, which starts at 2^-127 and has no zero */
    const vf32 smallest_normal = as_float(zero + (is_bare_exponent ? 1u << 22 : (128u - bias) << 23));
    const vf32 largest = as_float(zero + ((largest_code << (23 - mantissa_bits)) + ((127u - bias) << 23)));

    const vf32 size = magnitude(x), own_power = as_float(float_bits(x) & 0x7F800000);
    const vf32 power = if_below(size, smallest_normal + smallest_normal, smallest_normal, own_power);
    const vf32 spacing = power * as_float(zero + ((127u - mantissa_bits) << 23)); /* between the neighbours */
    const vf32 places = size / spacing, whole = round_down(places);
    const vf32 threshold = 2.0f - as_float(0x3F800000 | random << 7); /* 1 - random / 2^16 */
    const vf32 rounded = with_sign(if_below(places - whole, threshold, whole, whole + 1.0f) * spacing, x);
    return if_below(size, largest, is_bare_exponent ? if_below(size, smallest_normal, x, rounded) : rounded, x);
}

/* Rounds in the same way to bfloat16, and returns the code in the high half. A NaN must be the plain quiet one. */
INLINE vu32 round_stochastically_to_bfloat16(vf32 x, vu32 random) {
    const vu32 zero = float_bits(splat_float(0.0f));
    const vf32 largest = as_float(zero + 0x7F7F0000), to_nearest = as_float(zero + 0x8000);
    return float_bits(x) + float_bits(if_below(magnitude(x), largest, as_float(random), to_nearest));
}
