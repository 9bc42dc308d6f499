/* Decodes a CodeRun, which is part of a row of a quantised weight. It makes two passes through the first-level cache:
 * from packed codes to bytes, and from bytes to scaled floats. */

/* Gives each of the 8 codes in the low bits of `x` a byte, by splitting them in halves three times:
 *
 *   ........ ........ ........ ........ ........ ........ ........ hgfedcba
 *   ........ ........ ........ ....hgfe ........ ........ ........ ....dcba
 *   ........ ......hg ........ ......fe ........ ......dc ........ ......ba
 *   .......h .......g .......f .......e .......d .......c .......b .......a */
INLINE uint64_t spread_codes(uint64_t x, int bits) {
    const uint64_t four = (1ull << 4 * bits) - 1, two = ((1ull << 2 * bits) - 1) * 0x100000001;
    const uint64_t one = ((1ull << bits) - 1) * 0x1000100010001;
    x = (x & four) | (x >> 4 * bits & four) << 32;
    x = (x & two) | (x >> 2 * bits & two) << 16;
    return (x & one) | (x >> bits & one) << 8;
}

/* Gives each of `count` codes a byte, where they are one stream of bits. Eight codes take `bits` bytes. */
INLINE void unpack_stream(char *restrict to, const char *restrict from, size_t count, int bits) {
    for (size_t i = 0; i < count / 8; i++) {
        uint64_t x = 0;
        UNROLLED for (int byte = 0; byte < bits; byte++) x |= (uint64_t)(uint8_t)from[i * bits + byte] << 8 * byte;
        ((any_uint64 *)to)[i] = spread_codes(x, bits);
    }
}

/* Gives each of `count` codes a byte. `count` is a multiple of 8. */
static void unpack_codes(char *restrict to, const char *restrict from, size_t count, int bits, CodeOrder order) {
    if (order == LOW_NIBBLES || order == HIGH_NIBBLES) {
        const int shift = order == HIGH_NIBBLES ? 4 : 0;
        for (size_t i = 0; i < count / 4; i++)
            ((any_uint32 *)to)[i] = ((const any_uint32 *)from)[i] >> shift & 0x0F0F0F0F;
    } else if (order == HIGH_NIBBLE_FIRST) {
        for (size_t i = 0; i < count / 2; i++)
            ((any_uint16 *)to)[i] = (uint16_t)(((uint8_t)from[i] >> 4 | (uint8_t)from[i] << 8) & 0x0F0F);
    } else if (order == EVEN_CODES_FIRST) {
        for (size_t i = 0; i < count / 8; i++) {
            const uint32_t word = ((const any_uint32 *)from)[i];
            const uint64_t pairs = (word & 0x00FF00FF) | (uint64_t)(word >> 8 & 0x00FF00FF) << 32;
            const uint64_t joined = (pairs | pairs >> 8) & 0x0000FFFF0000FFFF;
            ((any_uint64 *)to)[i] = (joined | joined << 12) & 0x0F0F0F0F0F0F0F0F;
        }
    } else if (bits == 2) {
        for (size_t i = 0; i < count / 4; i++) {
            const uint32_t pairs = (uint8_t)from[i] | (uint32_t)(uint8_t)from[i] << 12;
            ((any_uint32 *)to)[i] = (pairs | pairs << 6) & 0x03030303;
        }
    } else if (bits == 4) unpack_nibbles(to, from, count);
    else if (bits == 3) unpack_stream(to, from, count, 3);
    else if (bits == 5) unpack_stream(to, from, count, 5);
    else if (bits == 6) unpack_stream(to, from, count, 6);
    else memcpy(to, from, count);
}

/* Returns the run's codes as bytes, padded to whole steps. They are in `buffer`, unless they were like that already. */
INLINE const char *codes_as_bytes(const CodeRun *run, char *buffer) {
    enum { WHOLE = 64 }; /* a multiple of every instruction set's STEP */
    const size_t bits = run->order >= LOW_NIBBLES ? 8 : (size_t)run->bits, rest = run->count % WHOLE;
    if (run->bits == 8 && !rest) return run->codes;
    unpack_codes(buffer, run->codes, run->count - rest, run->bits, run->order);
    if (rest) {
        char padded[WHOLE] = {0};
        memcpy(padded, run->codes + (run->count - rest) * bits / 8, (rest * bits + 7) / 8);
        unpack_codes(buffer + run->count - rest, padded, WHOLE, run->bits, run->order);
    }
    return buffer;
}

/* Returns numbers[index] in each lane. */
INLINE vf32 gather(const float *numbers, vi32 index) {
    vf32 found = {0};
    UNROLLED for (int lane = 0; lane < LANES; lane++) found[lane] = numbers[index[lane]];
    return found;
}

/* Returns the numbers that one step of codes stand for. They come one to a byte. */
INLINE Floats numbers_of(const char *codes, CodeMeaning meaning, const float *table) {
    if (meaning == AS_E4M3) return load_float8(codes, E4M3);
    if (meaning == AS_INT8) return FLOATS(to_float(widen_int8(codes + k * LANES)));
    if (meaning == IN_TABLE_OF_16) return FLOATS(look_up_16(table, widen_uint8(codes + k * LANES)));
    if (meaning == IN_TABLE_OF_256) return FLOATS(gather(table, widen_uint8(codes + k * LANES)));
    return load_uint8(codes);
}

/* Writes a run's values, where each group is of neighbouring columns, so that a vector has one of each coefficient. */
INLINE void scale_by_groups(const CodeRun *given, const char *codes, CodeMeaning meaning, bool has_offset_or_factor) {
    const CodeRun run = *given;
    float table[16] = {0}; /* a copy that no store can change stays in registers */
    if (meaning == IN_TABLE_OF_16) memcpy(table, run.table, sizeof table);
    for (size_t i = 0; i < run.count; i += STEP) {
        Floats x = numbers_of(codes + i, meaning, meaning == IN_TABLE_OF_16 ? table : run.table);
        size_t group = 0;
        EACH(k) {
            if (k * LANES % 16 == 0)
                group = MIN((run.first + i + (size_t)k * LANES) >> run.group_shift, run.last_group);
            x.v[k] = (x.v[k] - run.zero.numbers[group & run.zero.mask]) * run.scale.numbers[group];
            if (has_offset_or_factor) x.v[k] = (x.v[k] + run.offset.numbers[group & run.offset.mask]) * run.factor;
        }
        store_float32((char *)(run.values + i), positive_nans(x));
    }
}

enum { FEW_GROUPS = HAS_AVX512 ? 256 : 0 }; /* up to here, permuting registers is quicker than a load for each lane */

/* Returns a row's numbers where they can be read in whole vectors: in `buffer`, if they are few. */
INLINE ByGroup padded_if_few(ByGroup given, size_t count, float *buffer) {
    if (!given.mask || count > FEW_GROUPS) return given;
    memset(buffer + count, 0, -count % 32 * sizeof(float));
    return (ByGroup){memcpy(buffer, given.numbers, count * sizeof(float)), given.mask};
}

/* Returns the coefficient of each lane's group, from a row that has `count` groups. */
INLINE vf32 numbers_for(ByGroup of_row, size_t count UNUSED, vi32 groups) {
    if (!of_row.mask) return splat_float(of_row.numbers[0]);
#if HAS_AVX512
    if (count <= FEW_GROUPS) {
        vf32 found = {0};
        for (size_t start = 0; start < count; start += 32) {
            const char *numbers = (const char *)(of_row.numbers + start);
            const vf32 among = _mm512_permutex2var_ps((vf32)load(numbers), (__m512i)groups, (vf32)load(numbers + 64));
            const __mmask16 from_here = _mm512_cmpge_epi32_mask((__m512i)groups, (__m512i)splat((int)start));
            found = _mm512_mask_mov_ps(found, from_here, among);
        }
        return found;
    }
#endif
    return gather(of_row.numbers, groups);
}

/* Writes a run's values, where `groups` lists each column's group. That list is padded to whole steps. */
static void scale_by_columns(const CodeRun *given, const char *codes) {
    const CodeRun run = *given;
    const size_t count = run.last_group + 1;
    float buffers[3][FEW_GROUPS + 32] __attribute__((aligned(64)));
    const ByGroup zero = padded_if_few(run.zero, count, buffers[0]);
    const ByGroup scale = padded_if_few(run.scale, count, buffers[1]);
    const ByGroup offset = padded_if_few(run.offset, count, buffers[2]);
    for (size_t i = 0; i < run.count; i += STEP) {
        Floats x = numbers_of(codes + i, run.meaning, run.table);
        EACH(k) {
            const vi32 groups = (vi32)load((const char *)(run.groups + i + k * LANES));
            x.v[k] = (x.v[k] - numbers_for(zero, count, groups)) * numbers_for(scale, count, groups);
            x.v[k] = (x.v[k] + numbers_for(offset, count, groups)) * run.factor;
        }
        store_float32((char *)(run.values + i), positive_nans(x));
    }
}

/* Writes a run's values. The commonest cases pass constants, and so each gets a loop of its own. */
static void decode_codes(const CodeRun *run) {
    char buffer[MAX_CODE_RUN] __attribute__((aligned(64)));
    const char *codes = codes_as_bytes(run, buffer);
    const bool has_offset = run->offset.mask || run->offset.numbers[0] != 0;
    const bool has_extras = has_offset || run->factor != 1;
    if (run->groups) scale_by_columns(run, codes);
    else if (run->meaning == AS_UNSIGNED && !has_extras) scale_by_groups(run, codes, AS_UNSIGNED, false);
    else if (run->meaning == AS_UNSIGNED) scale_by_groups(run, codes, AS_UNSIGNED, true);
    else if (run->meaning == IN_TABLE_OF_16 && !has_extras) scale_by_groups(run, codes, IN_TABLE_OF_16, false);
    else if (run->meaning == AS_E4M3 && !has_extras) scale_by_groups(run, codes, AS_E4M3, false);
    else scale_by_groups(run, codes, run->meaning, true);
}
