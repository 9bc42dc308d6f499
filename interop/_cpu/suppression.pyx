"""Greedy non-maximum suppression. Candidates come off a heap, so only those that are reached get sorted."""
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY
from libc.stdint cimport int64_t
from libc.string cimport memset

from .._array.axes cimport count_elements
from .._array.dtype cimport INT64, UINT8
from .._array.tensor cimport Tensor, allocate_elements, describe_new, nbytes_of

import numpy


cdef enum:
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


def find_survivors(
    Tensor boxes not None, Tensor scores not None, double threshold, Py_ssize_t limit, Py_ssize_t class_limit
):
    """Return the survivors of non-maximum suppression, best first, as places in the flattened `scores`.

    `boxes` has shape (B, 4) and `scores` (B, classes). Both are row-major float64, and a score of -inf is skipped.
    A candidate is dropped if it overlaps a survivor of its class by more than `threshold`. There are at most `limit`
    survivors, and `class_limit` of each class.
    """
    cdef Py_ssize_t classes = scores.axes.shape[1]
    cdef Py_ssize_t total = count_elements(&scores.axes)
    cdef Py_ssize_t count = 0
    cdef Py_ssize_t found = 0
    cdef Py_ssize_t comparisons = 0  # since the last check for Ctrl-C
    cdef Py_ssize_t place, label, other
    cdef const Box* box
    cdef const double* values = <const double*>scores.data
    cdef Tensor memory = describe_new(Tensor, (total, sizeof(Candidate)), UINT8, None)
    cdef Tensor kept_memory = describe_new(Tensor, (classes, class_limit, sizeof(Box)), UINT8, None)
    cdef Tensor counts_memory = new_zeros(classes)
    cdef Tensor places = new_zeros(limit)
    allocate_elements(memory)
    allocate_elements(kept_memory)
    cdef Candidate* heap = <Candidate*>memory.data
    cdef Box* kept
    cdef int64_t* counts = <int64_t*>counts_memory.data
    with nogil:
        for place in range(total):
            heap[count] = Candidate(values[place], place)
            count += values[place] > -INFINITY  # This keeps only a candidate, with no branch.
        for place in range(count // 2 - 1, -1, -1):
            sift_down(heap, count, place)
        while count and found < limit:
            if comparisons > COMPARISONS_BETWEEN_SIGNALS:
                comparisons = 0
                with gil:
                    PyErr_CheckSignals()
            comparisons += COMPARISONS_IN_A_POP
            place = heap[0].place
            count -= 1
            heap[0] = heap[count]
            sift_down(heap, count, 0)
            label = place % classes
            box = <const Box*>boxes.data + place // classes
            kept = <Box*>kept_memory.data + label * class_limit  # These are the survivors of this class.
            other = 0
            if counts[label] == class_limit:
                continue
            while other < counts[label] and not overlaps(&kept[other], box, threshold):
                other += 1
            comparisons += other
            if other == counts[label]:
                kept[other] = box[0]
                (<int64_t*>places.data)[found] = place
                counts[label] += 1
                found += 1
    return numpy.array(places[:found])


cdef Tensor new_zeros(Py_ssize_t count):
    """Return a new int64 Tensor of `count` zeros."""
    cdef Tensor zeros = describe_new(Tensor, count, INT64, None)
    allocate_elements(zeros)
    memset(zeros.data, 0, nbytes_of(zeros))
    return zeros
