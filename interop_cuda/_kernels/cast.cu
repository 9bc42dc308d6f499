// Converts one element, with the same bits as the CPU kernels.
//
// Written in the subset that C and CUDA C++ share, with no header, intrinsic or inline PTX, so that the tests can run
// it on a CPU. Compile without multiply-add contraction and without flushing subnormals.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

#define INLINE static __device__ __forceinline__

enum { KIND_BOOL, KIND_INT, KIND_UINT, KIND_FLOAT };
enum { SPECIALS_IEEE, SPECIALS_FN, SPECIALS_FNUZ, SPECIALS_FNU };

// A complex type is two float parts. The last three fields matter only for floats narrower than float32.
typedef struct {
    u32 kind, part_size, parts, mantissa_bits, bias, specials, largest_code;
} Format;

typedef struct {
    Format source, target;
    u32 keeps_bits;    // a plain copy
    u32 working_size;  // bytes of the float that subtract and scale use; 0 without them
    u32 saturate;
    u32 aligned;  // every element lies at a multiple of its size
} Cast;

typedef struct __align__(16) {
    u64 low, high;
} Element;

// The bits of two floats of the working size.
typedef struct {
    u64 subtract, scale;
} Operands;

#define FLOAT_SIGN 0x80000000u
#define FLOAT_INFINITY 0x7F800000u
#define FLOAT_NAN 0x7FC00000u
#define DOUBLE_SIGN 0x8000000000000000ull
#define DOUBLE_INFINITY 0x7FF0000000000000ull
#define DOUBLE_NAN 0x7FF8000000000000ull

// Values travel as bits, because a GPU's float instructions do not keep the sign of a NaN.
INLINE float as_float(u32 bits) { float value; memcpy(&value, &bits, 4); return value; }
INLINE double as_double(u64 bits) { double value; memcpy(&value, &bits, 8); return value; }
INLINE u32 float_bits(float value) { u32 bits; memcpy(&bits, &value, 4); return bits; }
INLINE u64 double_bits(double value) { u64 bits; memcpy(&bits, &value, 8); return bits; }
INLINE int is_float_nan(u32 bits) { return (bits & ~FLOAT_SIGN) > FLOAT_INFINITY; }
INLINE int is_double_nan(u64 bits) { return (bits & ~DOUBLE_SIGN) > DOUBLE_INFINITY; }

INLINE u32 size_of(Format format) { return format.part_size * format.parts; }
INLINE u64 mask_of(u32 size) { return size >= 8 ? ~0ull : (1ull << 8 * size) - 1; }
INLINE int is_integer(Format format) { return format.kind == KIND_INT || format.kind == KIND_UINT; }
INLINE int fits_float(Format format) { return format.part_size <= (format.kind == KIND_FLOAT ? 4u : 2u); }
INLINE u64 largest_integer(Format format) { return mask_of(format.part_size) >> (format.kind == KIND_INT); }
INLINE i64 smallest_integer(Format format) { return format.kind == KIND_INT ? (i64)~largest_integer(format) : 0; }

INLINE i64 sign_extend(u64 code, u32 size) {
    u32 spare = 64 - 8 * size;
    return (i64)(code << spare) >> spare;
}

INLINE u64 widen(u32 bits) {
    return is_float_nan(bits) ? (u64)(bits & FLOAT_SIGN) << 32 | DOUBLE_NAN : double_bits(as_float(bits));
}

INLINE u32 narrow(u64 bits) {
    return is_double_nan(bits) ? ((u32)(bits >> 32) & FLOAT_SIGN) | FLOAT_NAN : float_bits((float)as_double(bits));
}

// Truncates and sets the last bit if inexact, so that a later rounding to fewer bits is as good as the only one.
INLINE u32 narrow_to_odd(u64 bits) {
    u32 nearest = narrow(bits);
    u64 wanted = bits & ~DOUBLE_SIGN, got = widen(nearest) & ~DOUBLE_SIGN;
    return is_double_nan(bits) || got == wanted ? nearest : (nearest - (got > wanted)) | 1;
}

// The same for a 64-bit integer: bits that a double may lack are folded into the lowest bit that it surely has.
INLINE u64 integer_to_odd(Format format, u64 code) {
    int negative = format.kind == KIND_INT && (i64)code < 0;
    u64 magnitude = negative ? 0 - code : code;
    if (magnitude >> 53 && magnitude & 0x7FF) magnitude = (magnitude & ~0x7FFull) | 0x800;
    return double_bits((double)magnitude) | (negative ? DOUBLE_SIGN : 0);
}

INLINE u32 decode_small_float(Format format, u32 code) {
    if (format.specials == SPECIALS_FNU) return code == 0xFF ? FLOAT_NAN : code ? code << 23 : 1u << 22;
    u32 width = 8 * format.part_size;
    if (format.bias == 127) return code << (32 - width);
    u32 sign = code >> (width - 1) << 31;
    u32 magnitude = code & ((1u << (width - 1)) - 1);
    if (format.specials == SPECIALS_FNUZ && sign && !magnitude) return FLOAT_NAN;
    if (magnitude > format.largest_code) {
        int infinite = format.specials == SPECIALS_IEEE && magnitude == format.largest_code + 1;
        return sign | (infinite ? FLOAT_INFINITY : FLOAT_NAN);
    }
    // Read as a float32, the code is too small by the difference of the biases, subnormal or not.
    float rebias = as_float((254 - format.bias) << 23);
    return sign | float_bits(as_float(magnitude << (23 - format.mantissa_bits)) * rebias);
}

INLINE u32 encode_power_of_two(Format format, u32 bits, u32 saturate) {
    if (bits == 0 || bits > FLOAT_INFINITY) return 0xFF;
    u32 code = bits < 3u << 21 ? 0 : (bits + (1u << 22)) >> 23;  // code 0 is 2^-127, a subnormal float32
    return code <= format.largest_code ? code : saturate ? format.largest_code : 0xFF;
}

INLINE u32 encode_small_float(Format format, u32 bits, u32 saturate) {
    if (format.specials == SPECIALS_FNU) return encode_power_of_two(format, bits, saturate);
    u32 sign = bits >> 31 << (8 * format.part_size - 1);
    u32 magnitude = bits & ~FLOAT_SIGN;
    u32 dropped = 23 - format.mantissa_bits;
    u32 code;
    if (format.bias != 127 && magnitude < (128 - format.bias) << 23) {
        // Adding a number whose last place is the smallest subnormal makes the hardware round.
        u32 magic = (128 - format.bias + dropped) << 23;
        code = float_bits(as_float(magnitude) + as_float(magic)) - magic;
    } else {
        u32 rebiased = magnitude - ((127 - format.bias) << 23);
        code = (rebiased + (1u << (dropped - 1)) - 1 + (rebiased >> dropped & 1)) >> dropped;
    }
    // After the largest code comes infinity, or NaN in a format without one.
    u32 limit = format.largest_code + !saturate;
    code = code < limit ? code : limit;
    if (is_float_nan(bits))
        code = (format.largest_code + 1) | (format.specials == SPECIALS_IEEE ? 1u << (format.mantissa_bits - 1) : 0);
    return format.specials == SPECIALS_FNUZ && !code ? 0 : sign | code;
}

INLINE u32 decode_to_float(Format format, u64 code) {
    if (format.kind == KIND_BOOL) return float_bits(code ? 1.0f : 0.0f);
    if (format.kind == KIND_UINT) return float_bits((float)(u32)code);
    if (format.kind == KIND_INT) return float_bits((float)(int)sign_extend(code, format.part_size));
    return format.part_size == 4 ? (u32)code : decode_small_float(format, (u32)code);
}

INLINE u64 decode_to_double(Format format, u64 code) {
    if (fits_float(format)) return widen(decode_to_float(format, code));
    if (format.kind == KIND_UINT) return double_bits((double)code);
    if (format.kind == KIND_INT) return double_bits((double)sign_extend(code, format.part_size));
    return code;
}

// For a format that fits_float.
INLINE u64 encode_float(Format format, u32 bits, u32 saturate) {
    if (format.kind == KIND_BOOL) return (bits & ~FLOAT_SIGN) != 0;
    if (is_integer(format)) {
        float value = is_float_nan(bits) ? 0.0f : as_float(bits);
        float clamped = fminf(fmaxf(value, (float)smallest_integer(format)), (float)largest_integer(format));
        return (u32)(int)rintf(clamped) & mask_of(format.part_size);
    }
    if (format.part_size < 4) return encode_small_float(format, bits, saturate);
    if (is_float_nan(bits)) return (bits & FLOAT_SIGN) | FLOAT_NAN;
    return bits - (saturate && (bits & ~FLOAT_SIGN) == FLOAT_INFINITY);
}

INLINE u64 encode_double(Format format, u64 bits, u32 saturate) {
    if (fits_float(format))
        return encode_float(format, format.part_size == 4 ? narrow(bits) : narrow_to_odd(bits), saturate);
    if (is_integer(format)) {
        double value = is_double_nan(bits) ? 0.0 : rint(as_double(bits));
        if (value >= (double)largest_integer(format)) return largest_integer(format);
        if (value <= (double)smallest_integer(format)) return (u64)smallest_integer(format) & mask_of(format.part_size);
        return (value < 0 ? (u64)(i64)value : (u64)value) & mask_of(format.part_size);
    }
    if (is_double_nan(bits)) return (bits & DOUBLE_SIGN) | DOUBLE_NAN;
    return bits - (saturate && (bits & ~DOUBLE_SIGN) == DOUBLE_INFINITY);
}

INLINE u64 clamp_integer(Format source, Format target, u64 code) {
    i64 value = sign_extend(code, source.part_size);
    if (source.kind == KIND_INT && value < 0)
        return (u64)(value < smallest_integer(target) ? smallest_integer(target) : value) & mask_of(target.part_size);
    return code < largest_integer(target) ? code : largest_integer(target);
}

INLINE u64 convert_part(Cast cast, u64 code, Operands operands) {
    Format source = cast.source, target = cast.target;
    if (!cast.working_size && is_integer(source) && is_integer(target)) return clamp_integer(source, target, code);
    if (cast.working_size != 8 && fits_float(source) && fits_float(target)) {
        u32 bits = decode_to_float(source, code);
        if (cast.working_size) {
            bits = float_bits((as_float(bits) - as_float((u32)operands.subtract)) * as_float((u32)operands.scale));
            if (is_float_nan(bits)) bits = FLOAT_NAN;
        }
        return encode_float(target, bits, cast.saturate);
    }
    u64 bits = decode_to_double(source, code);
    if (cast.working_size) {
        bits = double_bits((as_double(bits) - as_double(operands.subtract)) * as_double(operands.scale));
        if (is_double_nan(bits)) bits = DOUBLE_NAN;
    } else if (is_integer(source) && source.part_size == 8 && target.part_size < 8) {
        bits = integer_to_odd(source, code);
    }
    return encode_double(target, bits, cast.saturate);
}

INLINE Element convert_element(Cast cast, Element element, Operands operands) {
    if (cast.keeps_bits) return element;
    Element result = {convert_part(cast, element.low & mask_of(cast.source.part_size), operands), 0};
    if (cast.source.parts == 2) {
        operands.subtract = 0;
        u64 imaginary = convert_part(cast, cast.source.part_size == 8 ? element.high : element.low >> 32, operands);
        if (cast.target.part_size == 8)
            result.high = imaginary;
        else
            result.low |= imaginary << 32;
    }
    return result;
}
