/* What a launch passes to a kernel. The host and the kernels both compile this file. */
#ifndef INTEROP_CUDA_ARGUMENTS_H
#define INTEROP_CUDA_ARGUMENTS_H

enum {
    THREADS = 256, /* in every block */
    WARP = 32,
    KERNEL_OPERANDS = 13, /* those of a job, and then the elements' positions if it needs them */
    MAX_PICKS = 128, /* indices of the picked axis, as from `channels=`, in one launch */
    MAX_CONSTANT_BYTES = 512, /* of small host inputs that travel among the arguments */
    MAX_CHANNELS = 8, /* of a pixel in pixels.cu */
    MAX_PARAMETER_BYTES = 4096, /* CUDA's limit for all of a kernel's parameters */
    MAX_BUNDLE_MEMBERS = 64, /* arrays that one launch of scatter.cu fills */
    IMAGE_OPERANDS = 5, /* the output, the source, two coefficients and the positions */
    IMAGE_CHANNELS = 4, /* that one thread of resizing.cu handles */
    IMAGE_TILE = 32, /* the side of the square of pixels that one block resizes */
    NOT_PICKED = -1, /* in place of the number of the picked axis */
    INNER_AXIS = -2, /* likewise, if the picked axis is the channels of pixels.cu */
};

/* How a thread loads or stores its pack of one operand: the neighbouring elements that it takes at once. */
typedef enum {
    STRIDED,     /* one at a time */
    MISALIGNED,  /* a byte at a time */
    REPEATED,    /* they are all the same one */
    ADJACENT,    /* one at a time, at offsets that are known */
    PACKED,      /* up to 16 bytes at a time */
    INTERLEAVED, /* whole pixels, up to 16 bytes at a time */
} AccessPattern;

/* Parameters are scarce, so a launch passes only the strides of the operands that its kernel has. */
#ifdef OPERANDS
#define AXIS_STRIDES OPERANDS
#else
#define AXIS_STRIDES KERNEL_OPERANDS
#endif

/* One axis of a launch. */
typedef struct {
    unsigned long long extent;
    unsigned magic, shift; /* for n below 2^31, n / extent == ((n * magic >> 32) + n) >> shift */
    long long strides[AXIS_STRIDES]; /* in bytes, by operand */
} KernelAxis;

/* The arguments that every loop shape has. */
typedef struct {
    unsigned long long data[KERNEL_OPERANDS]; /* an address, an offset into the constants, or the first position */
    unsigned long long table; /* the address of a LookUp step's table */
    unsigned long long seed;  /* of the random bits */
    unsigned long long count; /* of elements, for rows and blocks; of threads, for pixels; of groups, for ranges */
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
    KernelAxis channels;      /* the axis that a thread loops over itself */
} PixelsArguments;

typedef struct {
    unsigned long long length, part_length; /* in packs: of a whole range, and of the part that one group takes */
    unsigned group_bits;                     /* a group has 2 to this power threads */
    unsigned tail;                          /* elements after a range's last pack */
} RangesArguments;

typedef struct {
    unsigned long long target; /* the address of the member's own allocation */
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

/* One pass of a resize. */
typedef struct {
    unsigned long long table; /* the address of its weights; see `table_of` in _resizing.pyx */
    unsigned outputs;         /* the resized extent */
    unsigned taps;            /* the table's rows after the first */
} ImageFilter;

typedef struct {
    unsigned long long data; /* an address, or the first position */
    long long strides[3]; /* along the axis of the first pass, that of the second, and the channels */
} ImageOperand;

/* One image of a batch, or one margin of a letterbox. */
typedef struct {
    ImageFilter filters[2]; /* the first pass and the second */
    ImageOperand operands[IMAGE_OPERANDS];
    long long source_channels[IMAGE_CHANNELS]; /* their offsets, since they may be picked */
    unsigned is_margin;                        /* its source is one pixel, and it has no tables */
} KernelImage;

#endif
