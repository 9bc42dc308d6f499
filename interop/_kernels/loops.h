/* The loops that turn a formula into a kernel. */

/* The element types through which plain C kernels reach their arrays. */
ANY_ALIGNMENT(uint8_t, any_bool);
ANY_ALIGNMENT(int8_t, any_int8);
ANY_ALIGNMENT(uint8_t, any_uint8);
ANY_ALIGNMENT(int16_t, any_int16);
ANY_ALIGNMENT(uint16_t, any_uint16);
ANY_ALIGNMENT(int32_t, any_int32);
ANY_ALIGNMENT(uint32_t, any_uint32);
ANY_ALIGNMENT(int64_t, any_int64);
ANY_ALIGNMENT(uint64_t, any_uint64);
ANY_ALIGNMENT(float, any_float32);
ANY_ALIGNMENT(double, any_float64);

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

/* Tells the compiler that it may vectorise the next loop. Element i of the output depends on element i of the inputs
 * alone, so working in place is no obstacle. */
#if defined(__clang__)
#define INDEPENDENT
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#endif

/* Unrolls the next loop. UNROLLED_IF_WIDE leaves it rolled where narrow vectors would make it very long. */
#define UNROLLED _Pragma("GCC unroll 16")
#if LANES >= 8
#define UNROLLED_IF_WIDE UNROLLED
#else
#define UNROLLED_IF_WIDE
#endif

/* Defines a kernel of one input in plain C, for the compiler to vectorise. The formula reads x and `params`. */
#define UNARY_LOOP(name, Out, In, formula)                 \
    static void name##_loop(const Run *run) {              \
        any_##Out *out = (any_##Out *)run->out;            \
        const any_##In *in = (const any_##In *)run->in[0]; \
        const Params params = *run->params;                \
        const size_t count = run->count;                   \
        (void)params;                                      \
        INDEPENDENT for (size_t i = 0; i < count; i++) {   \
            const any_##In x = in[i];                      \
            out[i] = formula;                              \
        }                                                  \
    }

/* The address of element `start` of input k, or that of the copies of a uniform input. */
#define INPUT_AT(type, k, start) (const any_##type *)(local.in[k] + (start * sizeof(any_##type) & local.in_mask[k]))

/* Defines a kernel of several inputs in plain C. The formula reads x[i], y[i] and z[i], of the types X, Y and Z; an
 * input that it ignores is given as uint8. It goes UNIFORM_COUNT elements at a time, as a uniform input has no more. */
#define MULTI_LOOP(name, Out, X, Y, Z, formula)                                   \
    static void name##_loop(const Run *run) {                                     \
        const Run local = *run;                                                   \
        for (size_t start = 0; start < local.count; start += UNIFORM_COUNT) {     \
            any_##Out *out = (any_##Out *)local.out + start;                      \
            const any_##X *x = INPUT_AT(X, 0, start);                             \
            const any_##Y *y = INPUT_AT(Y, 1, start);                             \
            const any_##Z *z = INPUT_AT(Z, 2, start);                             \
            const size_t count = MIN(local.count - start, (size_t)UNIFORM_COUNT); \
            (void)y, (void)z;                                                     \
            INDEPENDENT for (size_t i = 0; i < count; i++) out[i] = formula;      \
        }                                                                         \
    }

/* Returns a vector full of copies of an item, which is no wider than that. */
INLINE vu32 repeated(const char *item, size_t itemsize) {
    if (itemsize == 1) return (vu32)((vbytes){0} + *(const uint8_t *)item);
    if (itemsize == 2) return (vu32)((vu16){0} + *(const any_uint16 *)item);
    if (itemsize == 4) return (vu32){0} + *(const any_uint32 *)item;
    vu32 copies;
    UNROLLED for (size_t lane = 0; lane < LANES; lane++) copies[lane] =
        ((const any_uint32 *)item)[lane % (itemsize / 4)];
    return copies;
}

#define UNUSED __attribute__((unused))

/* Starts the definition of a kernel in vector code. Its body makes STEP elements of `out` from those of a, b and c. */
#define STEP_KERNEL(name)                                                                         \
    INLINE void name##_step(char *out, const char *a, const char *b UNUSED, const char *c UNUSED, \
                            const Params *params UNUSED)

typedef void (*Step)(char *, const char *, const char *, const char *, const Params *);

/* Runs the last, partial step on padded copies, so as to touch nothing outside the arrays. */
static __attribute__((noinline)) void finish_tail(const Run *run, Kernel kernel, KernelId id) {
    const KernelInfo *info = &interop_kernel_info[id];
    const size_t rest = run->count % STEP, done = run->count - rest;
    char inputs[MAX_INPUTS][STEP * MAX_ITEMSIZE], out[STEP * MAX_ITEMSIZE];
    Run last = *run;
    last.count = STEP;
    last.out = out;
    for (int k = 0; k < MAX_INPUTS; k++) {
        const size_t size = info->in_size[k];
        if (size == 0 || run->in_mask[k] == 0) continue;
        last.in[k] = memcpy(memset(inputs[k], 0, STEP * size), run->in[k] + done * size, rest * size);
    }
    kernel(&last);
    memcpy(run->out + done * info->out_size, out, rest * info->out_size);
}

/* The loops that a step can run in. */
typedef enum {
    PLAIN,
    HOLDING,   /* The second input is uniform, and a local copy lets the compiler widen it once. */
    FETCHING,  /* It prefetches `Run.ahead`. */
    STREAMING, /* It does that too, and stores each step's vectors past the cache. */
} StepLoop;

/* Calls `step` on each whole step of a run, and says whether that has covered it. a, b and c are the inputs' item
 * sizes, as in list.h.
 *
 * A last step overlaps the one before it, unless the run is in place, where no element may be computed twice. */
INLINE bool run_steps(const Run *run, Step step, StepLoop loop, size_t out_size, size_t a, size_t b, size_t c) {
    const bool holds = loop == HOLDING, streaming = loop == STREAMING;
    /* Local copies, since a store through `out` might otherwise have changed them. */
    const Run local = *run;
    const Params params = *run->params;
    const size_t first_mask = b || c ? local.in_mask[0] : SIZE_MAX; /* a kernel's only input is never uniform */
    if (local.count < STEP) return local.count == 0;
    const size_t last = local.count - STEP, ahead_size = loop == PLAIN || loop == HOLDING ? 0 : local.ahead_size;
    vu32 held[MAX_ITEMSIZE];
    if (holds) UNROLLED for (size_t k = 0; k < b; k++) held[k] = load(local.in[1]);
    for (size_t i = 0;; i = last) {
        for (; i <= last; i += STEP) {
            vu32 vectors[MAX_ITEMSIZE]; /* the compiler keeps these in registers */
            char *out = local.out + i * out_size;
            step(streaming ? (char *)vectors : out, local.in[0] + (i * a & first_mask),
                 holds ? (const char *)held : b ? local.in[1] + (i * b & local.in_mask[1]) : NULL,
                 c ? local.in[2] + (i * c & local.in_mask[2]) : NULL, &params);
#if HAS_STREAMING
            if (streaming) UNROLLED for (size_t k = 0; k < out_size; k++) stream(out + k * VECTOR_BYTES, vectors[k]);
#endif
            _Pragma("GCC unroll 1") for (size_t line = 0; line < STEP * ahead_size; line += CACHE_LINE)
                __builtin_prefetch((const void *)(local.ahead + i * ahead_size + line), 0, 2);
        }
        if (streaming || i == local.count) return true;
        if (local.out == local.in[0] || (b && local.out == local.in[1]) || (c && local.out == local.in[2]))
            return false;
    }
}

/* Says whether a kernel is so cheap, and so often given a number, that it has a loop of its own for that. */
INLINE bool holds_numbers(KernelId id) {
#define IS_EITHER(name) (id == KERNEL_##name##_float16 || id == KERNEL_##name##_bfloat16)
    return LANES > 1 && (IS_EITHER(add) || IS_EITHER(subtract) || IS_EITHER(multiply) || IS_EITHER(divide) ||
                         IS_EITHER(add_wide) || IS_EITHER(subtract_wide) || IS_EITHER(multiply_wide));
}

/* Defines name_loop(), the Kernel, around name_step(). */
#define DEFINE_STEPS(name, can_stream, out, a, b, c)                                                                 \
    static void name##_loop(const Run *run) {                                                                        \
        bool is_done;                                                                                                \
        if (can_stream && run->stream) is_done = run_steps(run, name##_step, STREAMING, out, a, b, c);               \
        else if (can_stream && !b && run->ahead_size) is_done = run_steps(run, name##_step, FETCHING, out, a, b, c); \
        else if (holds_numbers(KERNEL_##name) && !run->in_mask[1])                                                   \
            is_done = run_steps(run, name##_step, HOLDING, out, a, b, c);                                            \
        else is_done = run_steps(run, name##_step, PLAIN, out, a, b, c);                                             \
        if (!is_done) finish_tail(run, name##_loop, KERNEL_##name);                                                  \
    }
