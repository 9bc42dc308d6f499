"""Greedy non-maximum suppression. Candidates come off a heap, so only those that are reached get sorted."""
from libc.math cimport INFINITY
from libc.stdint cimport int64_t
from libc.string cimport memset

from .._array.allocation cimport allocate_elements, describe_new
from .._array.dtype cimport INT64, UINT8
from .._array.strides cimport count_elements
from .._array.tensor cimport Tensor, nbytes_of

import numpy

cdef struct Candidate:
    double score
    Py_ssize_t place  # in the table of scores, which breaks ties

cdef struct Box:
    double left
    double top
    double right
    double bottom


cdef inline bint is_better(Candidate a, Candidate b) noexcept nogil:
    return a.score > b.score or (a.score == b.score and a.place < b.place)


cdef inline void sift_down(Candidate* heap, Py_ssize_t count, Py_ssize_t at) noexcept nogil:
    cdef Candidate moving = heap[at]
    cdef Py_ssize_t child = 2 * at + 1
    while child < count:
        child += child + 1 < count and is_better(heap[child + 1], heap[child])
        if not is_better(heap[child], moving):
            break
        heap[at], at, child = heap[child], child, 2 * child + 1
    heap[at] = moving


cdef inline double side(double low, double high) noexcept nogil:
    return 0 if high < low else high - low


cdef inline double area_of(const Box* box) noexcept nogil:
    return side(box.left, box.right) * side(box.top, box.bottom)


cdef inline bint overlaps(const Box* a, const Box* b, double threshold) noexcept nogil:
    """Never, for a box without area or with a NaN."""
    cdef double width = min(a.right, b.right) - max(a.left, b.left), height = min(
        a.bottom, b.bottom
    ) - max(a.top, b.top)
    if min(width, height) <= 0:
        return False
    return width * height / (area_of(a) + area_of(b) - width * height) > threshold


def survivors(
    Tensor boxes not None, Tensor scores not None, double threshold, Py_ssize_t limit, Py_ssize_t class_limit
):
    """Their flat places in `scores`, best first.

    Both are row-major float64: (B, 4), and (B, classes), -inf for none.
    """
    cdef Py_ssize_t classes = scores.axes.shape[1], total = count_elements(&scores.axes), count = 0, found = 0
    cdef Py_ssize_t place, label, other
    cdef const Box* box
    cdef const double* values = <const double*>scores.data
    cdef Tensor memory = describe_new(Tensor, (total, sizeof(Candidate)), UINT8, None)
    cdef Tensor kept_memory = describe_new(Tensor, (classes, class_limit, sizeof(Box)), UINT8, None)
    cdef Tensor counts_memory = new_zeros(classes), places = new_zeros(limit)
    allocate_elements(memory)
    allocate_elements(kept_memory)
    cdef Candidate* heap = <Candidate*>memory.data
    cdef Box* kept
    cdef int64_t* counts = <int64_t*>counts_memory.data
    with nogil:
        for place in range(total):
            heap[count] = Candidate(values[place], place)
            count += values[place] > -INFINITY
        for place in range(count // 2 - 1, -1, -1):
            sift_down(heap, count, place)
        while count and found < limit:
            place, count = heap[0].place, count - 1
            heap[0] = heap[count]
            sift_down(heap, count, 0)
            label, box = place % classes, <const Box*>boxes.data + place // classes
            kept, other = <Box*>kept_memory.data + label * class_limit, 0
            if counts[label] == class_limit:
                continue
            while other < counts[label] and not overlaps(&kept[other], box, threshold):
                other += 1
            if other == counts[label]:
                kept[other], (<int64_t*>places.data)[found] = box[0], place
                counts[label] += 1
                found += 1
    return numpy.array(places[:found])


cdef Tensor new_zeros(Py_ssize_t count):
    cdef Tensor zeros = describe_new(Tensor, count, INT64, None)
    allocate_elements(zeros)
    memset(zeros.data, 0, nbytes_of(zeros))
    return zeros
