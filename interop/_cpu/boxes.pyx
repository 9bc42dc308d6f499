"""The loops over a detector's boxes: greedy non-maximum suppression, and clipping."""
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uintptr_t
from libc.string cimport memset

from .._array.axes cimport count_elements, is_dense
from .._array.dtype cimport FLOAT32, FLOAT64, INT64, UINT8, DType
from .._array.tensor cimport Tensor, allocate_elements, allocate_like, describe_new, nbytes_of
from .._system.float_mode cimport FloatMode, enter_default_float_mode, restore_float_mode

ctypedef fused Real:
    float
    double

cdef enum:
    SCANNED_BLOCK = 32  # Scores are compared with the threshold so many at a time, since most fall short.
    COMPARISONS_BETWEEN_SIGNALS = 16 * 1024 * 1024  # a few hundredths of a second
    COMPARISONS_IN_A_POP = 64  # what taking a candidate off the heap costs, roughly

cdef struct Candidate:  # one class of one box
    double score
    Py_ssize_t place  # in the table of scores, which breaks ties

cdef struct Box:  # a row of `boxes`
    double left
    double top
    double right
    double bottom


cdef inline bint is_better(Candidate a, Candidate b) noexcept nogil:
    """Say whether `a` comes first: it has the higher score, or the same one and the earlier place."""
    return a.score > b.score or (a.score == b.score and a.place < b.place)


cdef inline void sift_down(Candidate* heap, Py_ssize_t count, Py_ssize_t at) noexcept nogil:
    """Move the candidate at index `at` down a binary heap of `count`, until neither child is better."""
    cdef Candidate moving = heap[at]
    cdef Py_ssize_t child = 2 * at + 1
    while child < count:
        # This picks the better one, with no branch.
        child += child + 1 < count and is_better(heap[child + 1], heap[child])
        if not is_better(heap[child], moving):
            break
        heap[at] = heap[child]
        at = child
        child = 2 * at + 1
    heap[at] = moving


cdef inline double side(double low, double high) noexcept nogil:
    """Return the length from `low` to `high`, or 0 if they are the wrong way round."""
    return 0 if high < low else high - low


cdef inline double area_of(const Box* box) noexcept nogil:
    return side(box.left, box.right) * side(box.top, box.bottom)


cdef inline bint overlaps(const Box* a, const Box* b, double threshold) noexcept nogil:
    """Say whether two boxes' intersection over union is above `threshold`.

    It never is for a box without area or with a NaN.
    """
    cdef double width = min(a.right, b.right) - max(a.left, b.left)
    cdef double height = min(a.bottom, b.bottom) - max(a.top, b.top)
    if min(width, height) <= 0:
        return False
    return width * height / (area_of(a) + area_of(b) - width * height) > threshold


def is_ready(Tensor tensor not None, bint in_any_order):
    """Say whether the functions below can read a Tensor: it is aligned float32 or float64 without gaps."""
    cdef int64_t itemsize = tensor.dtype.itemsize
    if (tensor.dtype is not FLOAT32 and tensor.dtype is not FLOAT64) or tensor.swapped:
        return False
    is_in_order = is_dense(&tensor.axes, itemsize, True) or (in_any_order and is_dense(&tensor.axes, itemsize, False))
    return is_in_order and <uintptr_t>tensor.data % itemsize == 0


cdef inline Py_ssize_t count_reaching(const Real* scores, Py_ssize_t count, Real lowest) noexcept nogil:
    """Return how many scores are at least `lowest`, of fewer than 2**31."""
    cdef int reaching = 0
    cdef Py_ssize_t index
    for index in range(count):
        reaching += scores[index] >= lowest
    return reaching


cdef struct Table:  # the shape of the scores
    Py_ssize_t boxes
    Py_ssize_t classes
    bint is_row_major  # or else column-major
    bint per_class  # each class of a box is a candidate, and not only its best
    Py_ssize_t room  # for candidates. Another thread may change the scores after they have been counted.


cdef Py_ssize_t find_candidates(Candidate* found, const Real* scores, Real lowest, Table table) noexcept nogil:
    """Write the candidates whose scores reach `lowest`, and return their number. Without `found`, only count them."""
    cdef Py_ssize_t total = table.boxes * table.classes, inner = table.classes if table.is_row_major else table.boxes
    cdef Py_ssize_t count = 0, start = 0, length, reaching, index, outer, within, box, place
    if found and not table.per_class:
        for box in range(table.boxes):
            found[box].score = -INFINITY
    while start < total:
        length = min(<Py_ssize_t>SCANNED_BLOCK, total - start)
        if length == SCANNED_BLOCK:  # The compiler makes vector code of a loop with a known length.
            reaching = count_reaching(scores + start, SCANNED_BLOCK, lowest)
        else:
            reaching = count_reaching(scores + start, length, lowest)
        if not found:
            count += reaching
        elif reaching:
            outer, within = start // inner, start % inner
            for index in range(start, start + length):
                if scores[index] >= lowest:
                    box = outer if table.is_row_major else within
                    place = index if table.is_row_major else within * table.classes + outer
                    if table.per_class:
                        if count < table.room:
                            found[count] = Candidate(scores[index], place)
                            count += 1
                    elif scores[index] > found[box].score:
                        found[box] = Candidate(scores[index], place)
                within += 1
                if within == inner:
                    outer, within = outer + 1, 0
        start += length
    if found and not table.per_class:
        for box in range(table.boxes):
            found[count] = found[box]
            count += found[count].score > -INFINITY
    return count


cdef Py_ssize_t scan(Candidate* found, Tensor scores, double lowest, Table table) noexcept:
    """Run `find_candidates` on a Tensor."""
    cdef bint is_single = scores.dtype is FLOAT32
    with nogil:
        if is_single:
            return find_candidates[float](found, <const float*>scores.data, <float>lowest, table)
        return find_candidates[double](found, <const double*>scores.data, lowest, table)


def suppress(
    Tensor boxes not None, Tensor scores not None, double lowest, double threshold, Py_ssize_t limit,
    Py_ssize_t class_limit, bint per_class,
):
    """Return the boxes, the classes and the float64 scores that survive non-maximum suppression, best first.

    `boxes` is row-major float64 of shape (B, 4), and `scores` has shape (B, classes) and `is_ready` in any order. A
    candidate is dropped if it overlaps a survivor by more than `threshold`: one of its own class if `per_class`, and
    otherwise any. There are at most `limit` survivors, and `class_limit` that are rivals of one another. Candidates
    come off a heap, so only those that are reached get sorted.
    """
    cdef Py_ssize_t classes = scores.axes.shape[1]
    cdef Table table = Table(scores.axes.shape[0], classes, scores.is_row_major, per_class, 0)
    table.room = scan(NULL, scores, lowest, table) if per_class else table.boxes
    cdef Tensor memory = new_array((table.room, sizeof(Candidate)), UINT8)
    cdef Candidate* heap = <Candidate*>memory.data
    cdef Candidate best
    cdef Py_ssize_t count = scan(heap, scores, lowest, table)
    limit, class_limit = min(limit, count), min(class_limit, count)

    cdef Py_ssize_t groups = classes if per_class else 1  # Rivals are in one group.
    cdef Tensor kept_memory = new_array((groups, class_limit, sizeof(Box)), UINT8)
    cdef Tensor counts_memory = new_array(groups, INT64)
    cdef Tensor indices = new_array(limit, INT64), labels = new_array(limit, INT64), values = new_array(limit, FLOAT64)
    cdef int64_t* counts = <int64_t*>counts_memory.data
    cdef Py_ssize_t found = 0, place, group, other
    cdef Py_ssize_t comparisons = 0  # since the last check for Ctrl-C
    cdef const Box* box
    cdef Box* kept
    memset(counts, 0, nbytes_of(counts_memory))
    with nogil:
        for place in range(count // 2 - 1, -1, -1):
            sift_down(heap, count, place)
        while count and found < limit:
            if comparisons > COMPARISONS_BETWEEN_SIGNALS:
                comparisons = 0
                with gil:
                    PyErr_CheckSignals()
            comparisons += COMPARISONS_IN_A_POP
            best = heap[0]
            count -= 1
            heap[0] = heap[count]
            sift_down(heap, count, 0)
            group = best.place % classes if per_class else 0
            box = <const Box*>boxes.data + best.place // classes
            kept = <Box*>kept_memory.data + group * class_limit  # These are the survivors of this group.
            other = 0
            if counts[group] == class_limit:
                continue
            while other < counts[group] and not overlaps(&kept[other], box, threshold):
                other += 1
            comparisons += other
            if other == counts[group]:
                kept[other] = box[0]
                (<int64_t*>indices.data)[found] = best.place // classes
                (<int64_t*>labels.data)[found] = best.place % classes
                (<double*>values.data)[found] = best.score
                counts[group] += 1
                found += 1
    return indices[:found], labels[:found], values[:found]


cdef Tensor new_array(object shape, DType dtype):
    """Return a new, uninitialised Tensor."""
    cdef Tensor array = describe_new(Tensor, shape, dtype, None)
    allocate_elements(array)
    return array


cdef inline Real clamped(Real x, Real low, Real high) noexcept nogil:
    """Return the nearest number to `x` from `low` to `high`. A NaN stays."""
    x = low if x < low else x
    return high if x > high else x


cdef void clamp_run(Real* to, const Real* points, Py_ssize_t count, Real low, Real right, Real bottom) noexcept nogil:
    cdef Py_ssize_t point
    for point in range(count):
        to[2 * point] = clamped(points[2 * point], low, right)
        to[2 * point + 1] = clamped(points[2 * point + 1], low, bottom)


def clamp_points(Tensor points not None, double low, double right, double bottom):
    """Return a copy of row-major pairs of x and y that `is_ready`, clamped to [low, right] and [low, bottom]."""
    cdef Tensor result = allocate_like(&points.axes, points.dtype)
    cdef Py_ssize_t count = count_elements(&points.axes) // 2
    cdef bint is_single = points.dtype is FLOAT32
    cdef FloatMode callers_mode = enter_default_float_mode()
    with nogil:
        if is_single:
            clamp_run[float](<float*>result.data, <const float*>points.data, count, low, right, bottom)
        else:
            clamp_run[double](<double*>result.data, <const double*>points.data, count, low, right, bottom)
    restore_float_mode(callers_mode)
    return result
