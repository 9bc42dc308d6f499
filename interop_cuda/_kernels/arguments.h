/* What a launch passes to a kernel. The host and the kernels both compile this file. */
#ifndef INTEROP_CUDA_ARGUMENTS_H
#define INTEROP_CUDA_ARGUMENTS_H

enum {
    THREADS = 256,
    WARP = 32,
    KERNEL_OPERANDS = 13, /* those of a job, and then the elements' positions if it needs them */
    MAX_PICKS = 128,
    MAX_CONSTANT_BYTES = 512,
    MAX_CHANNELS = 8,
    MAX_PARAMETER_BYTES = 4096,
    MAX_BUNDLE_MEMBERS = 64,
    IMAGE_OPERANDS = 5, /* the output, the source, two coefficients and the positions */
    IMAGE_CHANNELS = 4,
    IMAGE_TILE = 32,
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
    unsigned long long data[KERNEL_OPERANDS]; /* an address, an offset into the constants, or the first position */
    unsigned long long table, seed;
    unsigned long long count; /* of elements, for rows and blocks; of threads, for pixels; of teams, for ranges */
} KernelHeader;

/* Each loop shape also has arguments of its own. */

typedef struct {
    int unused;
} RowsArguments, BlocksArguments;

typedef struct {
    unsigned long long width, height; /* in elements, since the two fastest axes count tiles */
} TilesArguments;

typedef struct {
    unsigned long long width; /* in pixels, since the fastest axis counts packs */
    KernelAxis channels;
} PixelsArguments;

typedef struct {
    unsigned long long length, part_length; /* in packs: of a whole range, and of the part that one team takes */
    unsigned team_bits;                     /* a team has 2 to this power threads */
    unsigned tail;                          /* elements after a range's last pack */
} RangesArguments;

typedef struct {
    unsigned long long target;
    unsigned offset, size; /* in bytes, within the bundle */
} BundleMember;

typedef struct {
    BundleMember members[MAX_BUNDLE_MEMBERS];
} ScatterArguments;

typedef struct {
    unsigned long long images; /* the address of an array of KernelImage */
} ResizingArguments;

/* How a resized pixel is made: by picking one, as OpenCV blends four, or through Pillow's two filters. */
typedef enum { ONE_PIXEL, TWO_BY_TWO, TWO_PASSES } Sampling;

typedef struct {
    unsigned long long table; /* see `table_of` in _resizing_batch.pyx */
    unsigned outputs, taps;
} ImageFilter;

typedef struct {
    unsigned long long data;
    long long strides[3]; /* along the axis of the first pass, that of the second, and the channels */
} ImageOperand;

typedef struct {
    ImageFilter filters[2];
    ImageOperand operands[IMAGE_OPERANDS];
    long long source_channels[IMAGE_CHANNELS]; /* their offsets, since they may be picked */
    unsigned is_margin;                        /* its source is one pixel, and it has no tables */
} KernelImage;

#endif
