/* Checks one instruction set's matrix products against plain loops, on operands that end at guard pages. It prints how
 * many products each method has computed. The items are small whole numbers, whose sums are exact in any order. */
#include "harness.h"
#include "product_kernels.h"

static const size_t EXTENTS[] = {1,  2,  3,  4,  5,  7,  8,  9,  11,  12,  13,  16,
                                 17, 23, 25, 31, 32, 33, 50, 65, 100, 515, 1031};
static const uint16_t WHOLE_NUMBERS[2][4] = {{0, 0x3C00, 0x4000, 0x4200}, {0, 0x3F80, 0x4000, 0x4040}}; /* 0 to 3 */

static char *item_of(Matrix matrix, size_t row, size_t col) {
    return matrix.data + (ptrdiff_t)row * matrix.row_stride + (ptrdiff_t)col * matrix.col_stride;
}

/* Returns a matrix in a guarded buffer, by rows or by columns, and at times with a gap after each item. */
static Matrix draw_matrix(char *buffer, size_t rows, size_t cols, size_t itemsize) {
    const size_t step = itemsize * (random_below(6) ? 1 : 2), bytes = (rows * cols - 1) * step + itemsize;
    char *data = place(buffer, bytes, random_below(PLACEMENTS));
    return random_below(2) ? (Matrix){data, (ptrdiff_t)(cols * step), (ptrdiff_t)step}
                           : (Matrix){data, (ptrdiff_t)step, (ptrdiff_t)(rows * step)};
}

/* Fills a matrix with numbers from -3 to 3, and keeps them in `values`, row by row. */
static void fill(Matrix matrix, size_t rows, size_t cols, bool is_bfloat16, int8_t *values) {
    for (size_t k = 0; k < rows * cols; k++) {
        values[k] = (int8_t)((int)random_below(7) - 3);
        const uint16_t code = WHOLE_NUMBERS[is_bfloat16][abs(values[k])] | (values[k] < 0 ? 0x8000 : 0);
        memcpy(item_of(matrix, k / cols, k % cols), &code, 2);
    }
}

/* Returns the bits of a whole number in the result's format. It must be too small to overflow float16. */
static uint32_t expected_bits(const Product *p, int sum) {
    const int dropped = !p->rounds ? 0 : p->is_bfloat16 ? 16 : 13;
    uint32_t bits;
    memcpy(&bits, &(float){(float)abs(sum)}, 4);
    if (dropped) bits = (bits + (1u << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
    if (dropped == 13 && sum) bits -= (127 - 15) << 10;
    return bits | (uint32_t)(sum < 0) << (p->rounds ? 15 : 31);
}

static ProductMethod multiply_in_blocks(const ProductKernels *kernels, Product whole) {
    static _Alignas(64) char scratch[PRODUCT_SCRATCH_BYTES];
    kernels->plan(&whole);
    for (size_t row = 0; row < whole.rows; row += whole.block_rows)
        for (size_t col = 0; col < whole.cols; col += whole.block_cols) {
            Product block = whole;
            block.a.data = item_of(whole.a, row, 0), block.b.data = item_of(whole.b, 0, col);
            block.out.data = item_of(whole.out, row, col);
            block.rows = whole.rows - row < whole.block_rows ? whole.rows - row : whole.block_rows;
            block.cols = whole.cols - col < whole.block_cols ? whole.cols - col : whole.block_cols;
            kernels->multiply(&block, scratch);
        }
    return whole.method;
}

int main(int argc, char **argv) {
    const InstructionSet *isa = chosen_set(argc, argv);
    if (isa == scalar_set()) return 0;
    char *buffers[3] = {guarded_buffer(), guarded_buffer(), guarded_buffer()};
    static int8_t a[BUFFER_BYTES], b[BUFFER_BYTES];
    size_t tally[DOTS + 1] = {0};
    for (int trial = 0; trial < 2500; trial++) {
        Product p = {.is_bfloat16 = random_below(2), .rounds = random_below(2)};
        p.rows = EXTENTS[random_below(COUNT_OF(EXTENTS))];
        p.cols = EXTENTS[random_below(COUNT_OF(EXTENTS))];
        p.depth = EXTENTS[random_below(COUNT_OF(EXTENTS))];
        if ((p.rows + p.cols) * p.depth > BUFFER_BYTES / 5 || p.rows * p.cols > BUFFER_BYTES / 9) continue;
        p.a = draw_matrix(buffers[0], p.rows, p.depth, 2);
        p.b = draw_matrix(buffers[1], p.depth, p.cols, 2);
        p.out = draw_matrix(buffers[2], p.rows, p.cols, p.rounds ? 2 : 4);
        fill(p.a, p.rows, p.depth, p.is_bfloat16, a);
        fill(p.b, p.depth, p.cols, p.is_bfloat16, b);
        tally[multiply_in_blocks(isa->products, p)]++;
        for (size_t row = 0; row < p.rows; row++)
            for (size_t col = 0; col < p.cols; col++) {
                int sum = 0;
                for (size_t k = 0; k < p.depth; k++) sum += a[row * p.depth + k] * b[k * p.cols + col];
                if (memcmp(item_of(p.out, row, col), &(uint32_t){expected_bits(&p, sum)}, p.rounds ? 2 : 4))
                    FAIL("%s: %zu x %zu x %zu is wrong at %zu, %zu", isa->name, p.rows, p.depth, p.cols, row, col);
            }
    }
    printf("widened_panels %zu\nnarrow_panels %zu\ndots %zu\n", tally[WIDENED_PANELS], tally[NARROW_PANELS],
           tally[DOTS]);
    return 0;
}
