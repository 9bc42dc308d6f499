/* Writes large results with streaming stores, which bypass the cache and so need not read the memory that they replace.
 *
 * They pay only when they fill whole cache lines. On Intel's servers, stores that straddle lines are slower than plain
 * ones. Arrays start anywhere, and are written a piece at a time, so a LineWriter joins the end of one piece to the
 * start of the next:
 *
 *     cache lines   |        |        |        |        |        |
 *     pieces             [ first          ][ second           ]
 *     stores             plain|streamed|  held  |streamed|plain
 *
 * Any kernel can leave a piece in a buffer for the LineWriter. The commonest, of the kind STREAM, do that only for the
 * two ends of a run, and store the whole lines between them straight from their registers.
 */

#if HAS_STREAMING
enum {
    PIECE_BYTES = 1024,      /* so short that the stores of one piece are still under way while the next is computed */
    FORMULA_PIECE = 256,     /* the same for a formula, in elements: a whole number of the interpreter's groups */
    PREFETCH_DISTANCE = 2048 /* in bytes; a kernel's loads pause during each piece's stores, unless they run ahead */
};
_Static_assert(CACHE_LINE % STEP == 0, "CACHE_LINE elements of any size are whole steps, and whole lines");

INLINE void stream_line(char *to, const char *from) {
    vu32 vectors[CACHE_LINE / VECTOR_BYTES];
    for (int k = 0; k < CACHE_LINE / VECTOR_BYTES; k++) vectors[k] = load(from + k * VECTOR_BYTES);
    for (int k = 0; k < CACHE_LINE / VECTOR_BYTES; k++) stream(to + k * VECTOR_BYTES, vectors[k]);
}

/* Writes the bytes that are held back with plain stores, since no piece has come to complete their line. */
INLINE void write_held_bytes(LineWriter *writer) {
    if (writer->held) memcpy(writer->end - writer->held, writer->line, writer->held);
    writer->held = 0;
}

/* Copies a piece past the cache. Its last, partial line is written only by a later call, or by finish_streaming(). */
static void stream_bytes(LineWriter *writer, char *to, const char *from, size_t bytes) {
    if (to != writer->end) write_held_bytes(writer);
    writer->end = to + bytes;

    size_t done = MIN(-(uintptr_t)to % CACHE_LINE, bytes); /* up to the first boundary between lines */
    if (writer->held) {
        memcpy(writer->line + writer->held, from, done);
        writer->held += done;
        if (writer->held < CACHE_LINE) return;
        stream_line(to + done - CACHE_LINE, writer->line);
    } else if (done) {
        memcpy(to, from, done);
    }

    for (; done + CACHE_LINE <= bytes; done += CACHE_LINE) stream_line(to + done, from + done);
    writer->held = bytes - done;
    if (writer->held) memcpy(writer->line, from + done, writer->held);
}

/* Makes `part` the `count` elements of a run from number `first` on, with `out` for their results.
 *
 * It copies one field at a time, which `volatile` enforces. A vector load of fields that were stored singly must wait
 * for those stores to reach the cache, and they queue behind the streaming ones. */
INLINE void take_part(volatile Run *part, const volatile Run *run, const KernelInfo *info, size_t first, size_t count,
                      char *out) {
    part->count = count;
    part->out = out;
    UNROLLED for (int k = 0; k < MAX_INPUTS; k++) {
        const size_t mask = run->in_mask[k];
        part->in[k] = (const char *)((uintptr_t)run->in[k] + (first * info->in_size[k] & mask));
        part->in_mask[k] = mask;
    }
    part->params = run->params;
    part->table = run->table;
    part->position = run->position + (int64_t)first * run->position_step;
    part->position_step = run->position_step;
    part->seed = run->seed;
    part->stream = false;
    part->ahead = part->ahead_size = 0;
}

/* Runs a kernel into a buffer, a piece at a time, and streams each piece from there. */
static void stream_in_pieces(Kernel kernel, const KernelInfo *info, const Run *run, LineWriter *writer) {
    _Alignas(CACHE_LINE) char buffer[PIECE_BYTES];
    const size_t size = info->out_size, longest = PIECE_BYTES / size;
    Run piece;
    for (size_t first = 0; first < run->count; first += longest) {
        take_part(&piece, run, info, first, MIN(longest, run->count - first), buffer);
        for (int k = 0; k < MAX_INPUTS; k++)
            for (size_t line = 0; line < (piece.count * info->in_size[k] & run->in_mask[k]); line += CACHE_LINE)
                __builtin_prefetch((const void *)((uintptr_t)piece.in[k] + PREFETCH_DISTANCE + line));
        kernel(&piece);
        stream_bytes(writer, run->out + first * size, buffer, piece.count * size);
    }
}

/* Streams `count` elements at one end of a long run, from number `first` on. There are fewer than CACHE_LINE. It
 * computes some of their neighbours too, since whole steps are much quicker than a partial one. */
INLINE void stream_end_of_run(Kernel kernel, const KernelInfo *info, const Run *run, LineWriter *writer, size_t first,
                              size_t count) {
    _Alignas(CACHE_LINE) char buffer[CACHE_LINE * MAX_ITEMSIZE];
    const size_t size = info->out_size, computed = (count + STEP - 1) / STEP * STEP;
    const size_t start = MIN(first, run->count - computed);
    Run part;
    take_part(&part, run, info, start, computed, buffer);
    kernel(&part);
    stream_bytes(writer, run->out + first * size, buffer + (first - start) * size, count * size);
}

/* Runs an element-wise kernel, and writes its results past the cache. `run->out` must not be one of its inputs. */
static void stream_kernel(Kernel kernel, const KernelInfo *info, const Run *run, LineWriter *writer) {
    const size_t size = info->out_size, to_next_line = -(uintptr_t)run->out % CACHE_LINE;
    const size_t head = to_next_line >> __builtin_ctz((unsigned)size); /* a division by a power of two */
    if (info->kind != KIND_STREAM || head * size != to_next_line || run->count < 2 * CACHE_LINE) {
        stream_in_pieces(kernel, info, run, writer);
        return;
    }
    const size_t tail = (run->count - head) % CACHE_LINE;
    if (head) stream_end_of_run(kernel, info, run, writer, 0, head);
    /* The tail comes before the middle, since it reads its own stores back, which would queue behind the middle's. */
    if (tail) stream_end_of_run(kernel, info, run, writer, run->count - tail, tail);
    Run middle;
    take_part(&middle, run, info, head, run->count - head - tail, run->out + to_next_line);
    middle.stream = true, middle.ahead = run->ahead, middle.ahead_size = run->ahead_size;
    kernel(&middle);
}

/* Runs a formula a piece at a time. Result number k goes past the cache if writers[k] is not NULL. */
static void stream_formula(const Formula *formula, const FormulaRun *run, LineWriter *const *writers) {
    _Alignas(CACHE_LINE) char buffers[MAX_FORMULA_ARRAYS][FORMULA_PIECE * sizeof(float)];
    FormulaRun piece = *run;
    prepare_scalars(formula, run);
    for (size_t first = 0; first < run->count; first += FORMULA_PIECE) {
        piece.count = MIN((size_t)FORMULA_PIECE, run->count - first);
        for (int k = 0; k < formula->array_count; k++) {
            const bool is_streamed = k < formula->result_count && writers[k];
            piece.arrays[k] = is_streamed ? buffers[k] : run->arrays[k] + first * formula->itemsizes[k];
        }
        interpret_run(formula, &piece);
        for (int k = 0; k < formula->result_count; k++) {
            const size_t size = formula->itemsizes[k];
            if (writers[k]) stream_bytes(writers[k], run->arrays[k] + first * size, buffers[k], piece.count * size);
        }
    }
}

/* Writes whatever is held back, and orders the streaming stores before later ones, so that other threads see them. */
static void finish_streaming(LineWriter *writer) {
    write_held_bytes(writer);
    fence_streaming_stores();
}
#endif
