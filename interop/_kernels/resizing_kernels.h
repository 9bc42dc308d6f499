/* The interface of the kernels in resizing.h. Strides, pitches and steps are all in bytes. */
#ifndef INTEROP_RESIZING_KERNELS_H
#define INTEROP_RESIZING_KERNELS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "filter_weights.h"

enum {
    LINE_ROWS = 64,      /* the most rows in a horizontal pass, and the bytes of the widest vector */
    ROW_PIECE = 64,      /* the bytes of each source row, that the horizontal pass transposes at once */
    SLIDING_LINES = 256, /* how far that pass gets, at least, between two moves of its transposed lines */
};

/* The vertical pass, which makes each output row a weighted sum of source rows. */
typedef struct {
    char *dst;              /* the first output row */
    const char *src;        /* source row number `origin`. The row after an odd number of taps is read too. */
    ptrdiff_t dst_pitch;    /* the distance between output rows */
    ptrdiff_t src_pitch;    /* the distance between source rows */
    ptrdiff_t origin;       /* the number of the row at `src` */
    size_t rows;            /* how many to make */
    size_t bytes;           /* in a row: at least LINE_ROWS */
    const int32_t *entries; /* the first output row's entry in the table of weights */
    size_t taps;            /* how many weights an entry has room for */
} DownPass;

/* The horizontal pass, which makes each output pixel a weighted sum of the pixels in its row.
 *
 * With OpenCV's arithmetic it also blends each row with a second one, and is the only pass. The two tables by row then
 * go on with LINE_ROWS entries for those. */
typedef struct {
    char *dst;                      /* LINE_ROWS rows, each with room for a multiple of LINE_ROWS bytes */
    ptrdiff_t dst_pitch;            /* the distance between them */
    size_t rows;                    /* how many of them are wanted */
    size_t width, channels;         /* of the output */
    size_t pixel_step;              /* between the output's pixels, which have no gaps */
    size_t channel_step;            /* between its channels */
    const char *src;                /* source pixel number `origin`, before the offsets below */
    ptrdiff_t origin;               /* the number of that pixel */
    const int64_t *row_offsets;     /* of LINE_ROWS source rows, all of which are read */
    const int64_t *channel_offsets; /* of each channel */
    bool is_planar;                 /* each channel of a row is a run of its own; or else they lie within `src_step` */
    size_t src_step;                /* between the source's pixels */
    size_t src_bytes;               /* to read of a source row, or of each of its planes: at least ROW_PIECE */
    const int32_t *entries;         /* the first output pixel's entry in the table of weights */
    size_t taps;                    /* how many weights an entry has room for */
    const uint16_t *row_weights;    /* of the LINE_ROWS rows for OpenCV, and NULL for Pillow */
    char *scratch;                  /* of across_scratch_bytes(), aligned to LINE_ROWS */
} AcrossPass;

/* Returns how many transposed lines a horizontal pass keeps of its source. */
static inline size_t transposed_lines(const AcrossPass *pass) {
    return SLIDING_LINES + 2 * (pass->taps * pass->src_step + ROW_PIECE);
}

/* Returns the size of a horizontal pass's scratch: two sets of the source's lines, and then the output's. */
static inline size_t across_scratch_bytes(const AcrossPass *pass) {
    return LINE_ROWS * (2 * transposed_lines(pass) + pass->width * pass->channels + LINE_ROWS);
}

typedef struct ResizingKernels {
    void (*filter_down)(const DownPass *);
    void (*filter_across)(const AcrossPass *);
} ResizingKernels;

#endif
