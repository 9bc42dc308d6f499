cdef extern from "block_format_table.h" nogil:
    enum:
        BLOCK_FORMAT_COUNT

    ctypedef struct BitField:
        int at
        int bits
        int span

    ctypedef struct BlockFormat:
        const char* name
        int elements
        int bytes
        int encodes
        int codes
        BitField low
        BitField high
        int zero
        int scaling
        int scale_at
        int offset_at
        int grouping
        int groups_at

    const BlockFormat block_formats[]
