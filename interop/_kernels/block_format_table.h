/* The block formats as a table, for code that chooses among them at run time. */
#ifndef INTEROP_BLOCK_FORMAT_TABLE_H
#define INTEROP_BLOCK_FORMAT_TABLE_H

#include <stdbool.h>
#include <stdint.h>

#include "block_formats.h"

/* Every block format, by its index. */
#define BLOCK_FORMAT_ROW(id, ...) {.name = #id, __VA_ARGS__},
static const BlockFormat block_formats[] __attribute__((unused)) = {BLOCK_FORMATS(BLOCK_FORMAT_ROW)};

#endif
