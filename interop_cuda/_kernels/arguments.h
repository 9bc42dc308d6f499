/* What a launch passes to a kernel. The host and the kernels both compile this file. */
#ifndef INTEROP_CUDA_ARGUMENTS_H
#define INTEROP_CUDA_ARGUMENTS_H

enum {
    THREADS = 256,
    KERNEL_OPERANDS = 4, /* the output, then the inputs */
    MAX_PICKS = 128,
    MAX_CONSTANT_BYTES = 512,
    MAX_CHANNELS = 8,
    NOT_PICKED = -1, /* in place of the number of the picked axis */
    INNER_AXIS = -2,
};

/* How a thread reaches its neighbouring elements of one operand. */
typedef enum {
    STRIDED,     /* one at a time */
    MISALIGNED,  /* a byte at a time */
    REPEATED,    /* they are all the same one */
    ADJACENT,    /* one at a time, at offsets that are known */
    PACKED,      /* up to 16 bytes at a time */
    INTERLEAVED, /* whole pixels, up to 16 bytes at a time */
} Reach;

typedef struct {
    unsigned long long extent;
    unsigned magic, shift; /* for n below 2^31, n / extent == ((n * magic >> 32) + n) >> shift */
    long long strides[KERNEL_OPERANDS];
} KernelAxis;

typedef struct {
    unsigned long long entries, entry_bytes; /* a table of weights, as the CPU's kernels.h describes */
    long long stride;                        /* of the source */
} KernelFilter;

typedef struct {
    unsigned long long data[KERNEL_OPERANDS]; /* an address, or an offset into the constants */
    unsigned long long table;
    unsigned long long count;         /* of elements, for rows; of threads, for pixels */
    unsigned long long width, height; /* in elements, of the two fastest axes where those count packs or tiles */
    KernelAxis inner;                 /* the axis that each thread walks by itself: the channels, or a fold */
    KernelFilter passes[2];           /* of a resize */
} KernelHeader;

#endif
