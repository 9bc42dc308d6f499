/* Checks the kernels that work along an axis against the scalar ones, on random bundles that touch a guard page.
 *
 * Its argument is the rank of an instruction set. It prints a digest of each kind of result, which must be the same on
 * every architecture. */
#include <math.h>

#include "axis_kernels.h"
#include "harness.h"

enum { TRIALS = 300, MOST_ELEMENTS = 6000 };

static const AxisKernels *sets[2];
static char *input, *outputs[2], *work;
static LineTotals totals[2], next;

static size_t size_of(ItemType type) { return type == IN_FLOAT64 ? 8 : type == IN_FLOAT32 ? 4 : 2; }

/* Fills an array with values near 1 of either sign, a few of which may be any bits at all. */
static void draw(char *array, size_t bytes, ItemType type) {
    const size_t size = size_of(type), rarity = (size_t[]){1, 300, SIZE_MAX}[random_below(3)];
    const uint64_t near_one = type == IN_FLOAT16 ? UINT64_C(0x38) << 56 : UINT64_C(0x3F) << 56;
    for (size_t offset = 0; offset < bytes; offset += size) {
        uint64_t bits = random_bits();
        if (random_below(rarity)) bits = (bits & UINT64_C(0x81FFFFFFFFFFFFFF)) | near_one;
        memcpy(array + offset, (char *)&bits + 8 - size, size);
    }
}

static size_t bytes_of(const Bundle *x) {
    return (x->outer - 1) * (size_t)x->outer_pitch + (x->length - 1) * (size_t)x->pitch + x->inner * size_of(x->type);
}

/* Returns a bundle of random shape and contents, which may have gaps. With `is_along`, each of its lines is dense. */
static Bundle draw_bundle(ItemType type, bool is_along) {
    Bundle x = {.type = type, .inner = is_along || random_below(2) ? 1 : 1 + random_below(random_below(2) ? 18 : 150)};
    x.length = 1 + random_below(random_below(2) ? 40 : MOST_ELEMENTS / 3 / x.inner);
    x.outer = 1 + random_below(MOST_ELEMENTS / (x.length + 5) / x.inner + 1);
    x.pitch = (ptrdiff_t)((x.inner + (!is_along && !random_below(4))) * size_of(type));
    x.outer_pitch = (ptrdiff_t)(x.length + !random_below(4)) * x.pitch;
    x.data = place(input, bytes_of(&x), random_below(PLACEMENTS));
    draw(x.data, bytes_of(&x), type);
    return x;
}

/* Fails unless both instruction sets gave the same bytes, and adds those to the digest. */
static uint64_t compare(const char *name, const Bundle *x, const void *a, const void *b, size_t bytes,
                        uint64_t digest) {
    if (memcmp(a, b, bytes))
        FAIL("%s differs from scalar: type %d, shape %zu x %zu x %zu", name, x->type, x->outer, x->length, x->inner);
    return add_to_digest(digest, a, bytes);
}

/* Folds a bundle, merges it with itself, and compares the totals that the fold defines. */
static uint64_t check_fold(Fold fold, uint64_t digest) {
    Bundle x = draw_bundle(random_below(fold == FOLD_RANGE ? 4 : 3), fold == FOLD_PRODUCTS);
    if (fold == FOLD_PRODUCTS) x.other = x.data + (ptrdiff_t)(x.outer - 1) * x.outer_pitch, x.outer = 1;
    const size_t lines = x.outer * x.inner;
    for (int k = 0; k < 2; k++) {
        sets[k]->fold(fold, &x, &totals[k], work);
        next = totals[k];
        if (fold != FOLD_WHOLE_MOMENTS) sets[k]->merge(fold, &totals[k], &next, lines, x.length, x.length);
        for (size_t line = 0; line < lines; line++) {
            if (isnan(totals[k].first[line])) totals[k].first[line] = NAN;
            if (isnan(totals[k].second[line]) || fold <= FOLD_PRODUCTS) totals[k].second[line] = NAN;
        }
    }
    digest = compare("a first total", &x, totals[0].first, totals[1].first, lines * sizeof(double), digest);
    return compare("a second total", &x, totals[0].second, totals[1].second, lines * sizeof(double), digest);
}

static uint64_t check_range(uint64_t digest) {
    const Bundle x = draw_bundle(random_below(3), false);
    const size_t bytes = x.outer * x.inner * size_of(x.type), half = BUFFER_BYTES / 2;
    for (int k = 0; k < 2; k++) sets[k]->write_range(&x, outputs[k], outputs[k] + half, work);
    digest = compare("the lowest", &x, outputs[0], outputs[1], bytes, digest);
    return compare("the highest", &x, outputs[0] + half, outputs[1] + half, bytes, digest);
}

static uint64_t check_softmax(uint64_t digest) {
    const Bundle x = draw_bundle(random_below(3), false);
    const Placement placement = random_below(2) ? AT_START : AT_END;
    Bundle out[2] = {x, x};
    for (int k = 0; k < 2; k++) {
        out[k].data = memset(place(outputs[k], bytes_of(&x), placement), CANARY, bytes_of(&x));
        sets[k]->softmax(&x, &out[k], NULL, work);
    }
    if ((size_t)x.pitch > x.inner * size_of(x.type) && x.length > 1 && (uint8_t)out[0].data[x.pitch - 1] != CANARY)
        FAIL("softmax wrote into a gap");
    return compare("softmax", &x, out[0].data, out[1].data, bytes_of(&x), digest);
}

/* Chooses from a bundle's last line, which is the one at the guard page. */
static uint64_t check_selection(uint64_t digest) {
    static int32_t keys[2][2 * MOST_ELEMENTS + SELECTION_SLACK];
    static int64_t positions[2][2 * MOST_ELEMENTS + SELECTION_SLACK];
    Bundle x = draw_bundle(random_below(3), true);
    x.data += (ptrdiff_t)(x.outer - 1) * x.outer_pitch, x.outer = 1;
    const size_t chosen = 1 + random_below(1 + random_below(x.length)), bytes = chosen * (8 + size_of(x.type));
    char *results[2];
    for (int k = 0; k < 2; k++) {
        Selection selection = {x.type, IN_INT64, chosen, 0, INT32_MIN, keys[0], keys[1], positions[0], positions[1],
                               (ptrdiff_t)size_of(x.type), 8};
        results[k] = place(outputs[k], bytes, AT_END);
        if (x.length <= MAX_RANKED_LENGTH) {
            sets[k]->select_short(&selection, &x, &(int64_t){0}, results[k] + 8 * chosen, results[k], work);
            continue;
        }
        sets[k]->select(&selection, x.data, x.length, 0, work);
        sets[k]->write_selected(&selection, results[k] + 8 * chosen, results[k]);
    }
    return compare("top_k", &x, results[0], results[1], bytes, digest);
}

int main(int argc, char **argv) {
    const InstructionSet *tested = chosen_set(argc, argv);
    if (tested == scalar_set()) return 0;
    sets[0] = tested->along_axes, sets[1] = scalar_set()->along_axes;
    input = guarded_buffer(), outputs[0] = guarded_buffer(), outputs[1] = guarded_buffer();
    work = aligned_alloc(64, AXIS_WORK_BYTES);
    for (Fold fold = 0; fold <= FOLD_EXPONENTIALS; fold++) {
        uint64_t digest = 0;
        for (int trial = 0; trial < TRIALS; trial++) digest = check_fold(fold, digest);
        printf("fold_%d %016llx\n", fold, (unsigned long long)digest);
    }
    const char *names[] = {"range", "softmax", "top_k"};
    uint64_t (*checks[])(uint64_t) = {check_range, check_softmax, check_selection};
    for (size_t k = 0; k < COUNT_OF(checks); k++) {
        uint64_t digest = 0;
        for (int trial = 0; trial < TRIALS; trial++) digest = checks[k](digest);
        printf("%s %016llx\n", names[k], (unsigned long long)digest);
    }
    return 0;
}
