// Finding, loading and storing elements. Axis 0 is the fastest. Operand 0 is the output, then come the inputs and any
// more outputs. The last may be the positions: an input with no memory, whose elements are their own addresses.
//
// The macros of an operand's number, such as SIZE(k) and ACCESS(k), are compile-time constants, so once the loops are
// unrolled none of the choices here is left to make. _jit/launch.pxd describes each, as a field of a struct.

#define OUT 0     // the operand of the first result
#define SOURCE 1  // the operand of the first input

#if WIDE_INDEX
typedef u64 Index;
typedef i64 Stride;
#else
typedef u32 Index;
typedef i32 Stride;
#endif

// Arrays are wrapped in structs, so that they can be passed by value. An unused one has a single element.
typedef struct {
    KernelAxis at[RANK];
} Axes;

typedef struct {
    i64 at[PICKED_AXIS == NOT_PICKED ? 1 : MAX_PICKS];
} Picks;

typedef struct {
    uint4 at[HAS_CONSTANTS ? MAX_CONSTANT_BYTES / 16 : 1];
} Constants;

typedef struct {
    float at[NUMBERS ? NUMBERS : 1];
} Numbers;

typedef struct {
    Item at[OUTPUTS];
} Results;

// Pointers to all the kernel's parameters.
typedef struct {
    const KernelHeader *header;
    const Axes *axes;
    const Picks *picks;
    const Constants *constants;
    const Numbers *numbers;
    const SHAPE_ARGUMENTS *specific;  // the arguments of this loop shape alone
} Launch;

// Defines the kernel, which is always called `run`, as a call of `body`.
#define ENTRY_POINT(body)                                                                                           \
    KERNEL run(PARAMETER KernelHeader header, PARAMETER Axes axes, PARAMETER Picks picks,                           \
               PARAMETER Constants constants, PARAMETER Numbers numbers, PARAMETER SHAPE_ARGUMENTS specific) {      \
        const Launch launch = {&header, &axes, &picks, &constants, &numbers, &specific};                            \
        body(launch);                                                                                               \
    }

// Unrolled loops: over `count` indices, and over the operands that are inputs.
#define EACH(i, count) UNROLLED for (int i = 0; i < (count); i++)
#define EACH_INPUT(k) UNROLLED for (int k = 1; k < OPERANDS; k++) if (!IS_OUTPUT(k))
#define OUTPUT(r) ((r) ? INPUTS + (r) : 0)  // the operand of result number r

// Turns a flat index over the axes from `first` up to `end` into one for each of them.
INLINE void split_between(Launch launch, Index flat, Index *index, int first, int end) {
    UNROLLED for (int axis = first; axis < end - 1; axis++) {
        const KernelAxis *along = &launch.axes->at[axis];
        const Index rest =
            WIDE_INDEX ? flat / (Index)along->extent : (__umulhi((u32)flat, along->magic) + flat) >> along->shift;
        index[axis] = flat - rest * (Index)along->extent;
        flat = rest;
    }
    index[end - 1] = flat;
}

// Turns a flat index over all the axes into one for each of them.
INLINE void split_index(Launch launch, Index flat, Index *index) { split_between(launch, flat, index, 0, RANK); }

// Returns an operand's stride in bytes. Along the axis of its access pattern, that may be a compile-time constant.
INLINE Stride stride_of(Launch launch, int k, int axis) {
    if (axis == ACCESS_AXIS(k) && ACCESS(k) != STRIDED && ACCESS(k) != MISALIGNED) {
        if (ACCESS(k) == REPEATED) return 0;
        return ACCESS(k) == INTERLEAVED ? PIXEL_ITEMS(k) * SIZE(k) : SIZE(k);
    }
    return IS_ONE_NUMBER(k) ? 0 : (Stride)launch.axes->at[axis].strides[k];
}

// Returns the address of an operand's element, given its index on each axis.
INLINE u64 address_of(Launch launch, int k, const Index *index) {
    u64 address = launch.header->data[k];
    EACH(axis, RANK) {
        if (k == SOURCE && axis == PICKED_AXIS) address += launch.picks->at[index[axis]];
        else address += (i64)(Stride)index[axis] * stride_of(launch, k, axis);
    }
    return address;
}

// Loads 1, 2, 4, 8 or 16 aligned bytes into an array of u32, with one instruction. `AT` is GLOBAL or POINTED_TO.
#define READ_WORDS(AT, address, bytes, words)                                               \
    if (bytes == 16) {                                                                      \
        const uint4 read = AT(const uint4, address);                                        \
        (words)[0] = read.x, (words)[1] = read.y, (words)[2] = read.z, (words)[3] = read.w; \
    } else if (bytes == 8) {                                                                \
        const uint2 read = AT(const uint2, address);                                        \
        (words)[0] = read.x, (words)[1] = read.y;                                           \
    } else                                                                                  \
        (words)[0] = bytes == 4 ? AT(const u32, address) : bytes == 2 ? AT(const u16, address) : AT(const u8, address)

// Stores them likewise.
#define WRITE_WORDS(AT, address, bytes, words)                                                        \
    if (bytes == 16) AT(uint4, address) = make_uint4((words)[0], (words)[1], (words)[2], (words)[3]); \
    else if (bytes == 8) AT(uint2, address) = make_uint2((words)[0], (words)[1]);                     \
    else if (bytes == 4) AT(u32, address) = (words)[0];                                               \
    else if (bytes == 2) AT(u16, address) = (u16)(words)[0];                                          \
    else AT(u8, address) = (u8)(words)[0]

// Like GLOBAL, but for a pointer, as to shared memory or a parameter.
#define POINTED_TO(type, pointer) (*(type *)(pointer))

// Loads one element of operand `k`.
INLINE Item load_item(Launch launch, int k, u64 address) {
    Item item = {{0, 0, 0, 0}};
    if (IS_POSITION(k)) {
        item = item_of(address, 0);
    } else if (IN_CONSTANTS(k)) {
        READ_WORDS(POINTED_TO, (const u8 *)launch.constants + (u32)address, SIZE(k), item.words);
    } else if (ACCESS(k) == MISALIGNED) {
        EACH(byte, SIZE(k)) item.words[byte / 4] |= (u32)GLOBAL(const u8, address + byte) << byte % 4 * 8;
    } else {
        READ_WORDS(GLOBAL, address, SIZE(k), item.words);
    }
    return item;
}

// Stores one element of operand `k`.
INLINE void store_item(int k, u64 address, Item item) {
    if (ACCESS(k) == MISALIGNED) {
        EACH(byte, SIZE(k)) GLOBAL(u8, address + byte) = (u8)(item.words[byte / 4] >> byte % 4 * 8);
    } else {
        WRITE_WORDS(GLOBAL, address, SIZE(k), item.words);
    }
}

enum { MAX_PACK_WORDS = 32 };

// Returns the widest access that divides `bytes`: its lowest set bit, but at most 16.
INLINE int access_bytes(int bytes) { return (bytes | 16) & -(bytes | 16); }

// Loads `count` adjacent, aligned elements of `size` bytes by the widest accesses, and unpacks them into `items`.
INLINE void load_pack(u64 address, int size, int count, Item *items) {
    const int step = access_bytes(size * count);
    u32 words[MAX_PACK_WORDS];
    EACH(part, size * count / step) {
        READ_WORDS(GLOBAL, address + part * step, step, words + part * step / 4);
    }
    EACH(i, count) {
        items[i] = item_of(0, 0);
        if (size < 4) items[i].words[0] = words[i * size / 4] >> i * size % 4 * 8 & ((1u << size % 4 * 8) - 1);
        EACH(word, size / 4) items[i].words[word] = words[i * size / 4 + word];
    }
}

// These two join the low 16 or 8 bits of two words. A byte permute needs no mask, whatever lies in the upper bits.
INLINE u32 join_halves(u32 low, u32 high) { return __byte_perm(low, high, 0x5410); }
INLINE u32 join_bytes(u32 low, u32 high) { return __byte_perm(low, high, 0x0040); }

// Returns 32-bit word number `word` of `count` items that are laid side by side.
INLINE u32 word_of(const Item *items, int size, int count, int word) {
    if (size >= 4) return items[word * 4 / size].words[word % ((size + 3) / 4)];
    const Item *first = items + word * 4 / size;
    if (count == 1) return first[0].words[0];
    if (size == 2) return join_halves(first[0].words[0], first[1].words[0]);
    const u32 low = join_bytes(first[0].words[0], first[1].words[0]);
    return count == 2 ? low : join_halves(low, join_bytes(first[2].words[0], first[3].words[0]));
}

// Stores `count` adjacent, aligned elements of operand `k` by the widest accesses.
INLINE void store_pack(int k, u64 address, int count, const Item *items) {
    const int bytes = SIZE(k) * count, step = access_bytes(bytes);
    u32 words[MAX_PACK_WORDS];
    EACH(word, (bytes + 3) / 4) words[word] = word_of(items, SIZE(k), count, word);
    EACH(part, bytes / step) {
        WRITE_WORDS(GLOBAL, address + part * step, step, words + part * step / 4);
    }
}

// Loads `count` neighbours along an axis, in the way that the operand's access pattern allows.
INLINE void load_run(Launch launch, int k, u64 address, int axis, int count, Item *items) {
    if (ACCESS(k) == PACKED) load_pack(address, SIZE(k), count, items);
    else
        EACH(i, count) items[i] = load_item(launch, k, address + (i64)i * stride_of(launch, k, axis));
}

// Stores `count` neighbours along the axis of the operand's access pattern.
INLINE void store_run(Launch launch, int k, u64 address, int count, const Item *items) {
    if (ACCESS(k) == PACKED) store_pack(k, address, count, items);
    else
        EACH(i, count) store_item(k, address + (i64)i * stride_of(launch, k, ACCESS_AXIS(k)), items[i]);
}

// The only result of element i. `inputs` is an array of arrays, by operand.
#define COMPUTE(launch, inputs, i) COMPUTE_ALL(launch, inputs, i).at[0]
