/* What a launch passes to a kernel. The host and the kernels both compile this file. */
#ifndef INTEROP_CUDA_ARGUMENTS_H
#define INTEROP_CUDA_ARGUMENTS_H

enum {
    THREADS = 256,
    KERNEL_OPERANDS = 13, /* those of a job, and then the elements' positions if it needs them */
    MAX_PICKS = 128,
    MAX_CONSTANT_BYTES = 512,
    MAX_CHANNELS = 8,
    MAX_PARAMETER_BYTES = 4096,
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

/* Parameters are scarce, so a launch passes only the strides of the operands that its kernel has. */
#ifdef OPERANDS
#define AXIS_STRIDES OPERANDS
#else
#define AXIS_STRIDES KERNEL_OPERANDS
#endif

typedef struct {
    unsigned long long extent;
    unsigned magic, shift; /* for n below 2^31, n / extent == ((n * magic >> 32) + n) >> shift */
    long long strides[AXIS_STRIDES];
} KernelAxis;

typedef struct {
    unsigned long long entries, entry_bytes; /* a table of weights, as the CPU's kernels.h describes */
    long long stride;                        /* of the source */
} KernelFilter;

typedef struct {
    unsigned long long data[KERNEL_OPERANDS]; /* an address, an offset into the constants, or the first position */
    unsigned long long table, seed;
    unsigned long long count;         /* of elements, for rows; of threads, for pixels */
    unsigned long long width, height; /* in elements, of the two fastest axes where those count packs or tiles */
    KernelFilter passes[2];           /* of a resize */
    KernelAxis inner;                 /* the axis that each thread walks by itself: the channels, or a fold */
} KernelHeader;

#endif
