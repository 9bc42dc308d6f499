/* The layout of a resizing filter's weights, which the CPU and the GPU share. */
#ifndef INTEROP_FILTER_WEIGHTS_H
#define INTEROP_FILTER_WEIGHTS_H

/* A resizing filter's table of weights has an entry of int32 for each output:
 *
 *   ENTRY_FIRST     the first source line that it reads
 *   ENTRY_COUNT     how many lines it reads
 *   ENTRY_WEIGHTS   the start of `taps` weights, an even number
 *
 * Pillow's weights have WEIGHT_BITS, and go two by two: the high halves of both, and then their low halves, as int16.
 * OpenCV's two have LOW_WEIGHT_BITS, and share one int32. */
enum { ENTRY_FIRST, ENTRY_COUNT, ENTRY_WEIGHTS };
enum { WEIGHT_BITS = 22, LOW_WEIGHT_BITS = 11 };

#endif
