/* The layout of a resizing filter's weights, which the CPU and the GPU share. */
#ifndef INTEROP_FILTER_WEIGHTS_H
#define INTEROP_FILTER_WEIGHTS_H

/* A resizing filter's table of weights has an entry of int32 for each output:
 *
 *   ENTRY_FIRST     the first source line that it reads
 *   ENTRY_COUNT     how many lines it reads
 *   ENTRY_WEIGHTS   the start of `taps` weights, an even number
 *
 * Pillow's weights have WEIGHT_BITS after the binary point. Each is `(high << LOW_WEIGHT_BITS) + low`, with an int8
 * `high` and an int16 `low`. Two taps take two int32:
 *
 *   | low 0, low 1 | high 0, high 1, high 0, high 1 |
 *
 * OpenCV's two weights have OPENCV_WEIGHT_BITS, and are the halves of the first int32. */
enum { ENTRY_FIRST, ENTRY_COUNT, ENTRY_WEIGHTS };
enum { WEIGHT_BITS = 22, LOW_WEIGHT_BITS = 16, OPENCV_WEIGHT_BITS = 11 };

#endif
