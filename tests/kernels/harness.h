/* What check_kernels.c and check_tile_copies.c share: guarded memory, seeded random numbers and a digest. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "kernels.h"

enum {
    GUARD_BYTES = 64 * 1024,
    BUFFER_BYTES = 256 * 1024,
    MARGIN_BYTES = 64, /* on either side of an output; they must still hold CANARY afterwards */
    CANARY = 0xA5,
};

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
#define FAIL(...) (fprintf(stderr, __VA_ARGS__), fputc('\n', stderr), exit(1))

/* Where an array lies in its buffer: against the guard before it, against the one after it, or at an odd address. */
typedef enum { AT_START, AT_END, MISALIGNED, PLACEMENTS } Placement;

/* Returns a buffer of BUFFER_BYTES between two regions that fault when touched. */
static inline char *guarded_buffer(void) {
    char *all = mmap(NULL, BUFFER_BYTES + 2 * GUARD_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (all == MAP_FAILED || mprotect(all + GUARD_BYTES, BUFFER_BYTES, PROT_READ | PROT_WRITE)) FAIL("no memory");
    return all + GUARD_BYTES;
}

/* Returns the address for an array of `bytes` in a guarded buffer. */
static inline char *place(char *buffer, size_t bytes, Placement placement) {
    if (bytes + 2 * MARGIN_BYTES + 1 > BUFFER_BYTES) FAIL("%zu bytes do not fit the buffer", bytes);
    if (placement == AT_START) return buffer;
    if (placement == AT_END) return buffer + BUFFER_BYTES - bytes;
    return buffer + MARGIN_BYTES + 1;
}

/* An array with the margins on either side of it, where those are not guards. */
typedef struct {
    size_t offset, bytes; /* in the buffer */
} Surroundings;

static inline Surroundings surroundings(const char *buffer, const char *array, size_t bytes) {
    const size_t start = (size_t)(array - buffer), before = start ? MARGIN_BYTES : 0;
    return (Surroundings){start - before, before + bytes + (start + bytes < BUFFER_BYTES ? MARGIN_BYTES : 0)};
}

static uint64_t random_state;

/* Returns the next 64 bits of a fixed sequence, which is the same on every architecture. */
static inline uint64_t random_bits(void) {
    random_state = random_state * UINT64_C(6364136223846793005) + 1;
    const uint64_t mixed = (random_state ^ random_state >> 32) * UINT64_C(0x9E3779B97F4A7C15);
    return mixed ^ mixed >> 29;
}

static inline size_t random_below(size_t limit) { return random_bits() % limit; }

/* Returns `digest` with some more bytes hashed into it, as FNV-1a does. */
static inline uint64_t add_to_digest(uint64_t digest, const char *bytes, size_t count) {
    for (size_t i = 0; i < count; i++) digest = (digest ^ (uint8_t)bytes[i]) * UINT64_C(0x100000001B3);
    return digest;
}

/* Returns the scalar instruction set, which is always the last. */
static inline const InstructionSet *scalar_set(void) {
    static const InstructionSet *last; /* asking the processor is slow */
    for (size_t rank = 0; !last; rank++)
        if (!interop_instruction_set(rank + 1)) last = interop_instruction_set(rank);
    return last;
}

/* Returns the set whose rank is the program's argument, and prints its name as the first line of the report. */
static inline const InstructionSet *chosen_set(int argc, char **argv) {
    const InstructionSet *set = interop_instruction_set(argc > 1 ? (size_t)atoi(argv[1]) : 0);
    puts(set->name);
    return set;
}
