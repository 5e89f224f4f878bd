cdef extern from "core/simd.h" nogil:
    # As a return type: compile the function, and all it inlines, once per vector width.
    ctypedef void vectorised "CLONED void"
    ctypedef double vectorised_double "CLONED double"

    # As an argument type: nothing else in the function touches this memory.
    ctypedef double* unaliased

    # Start loading memory that will be read soon.
    void prefetch(const void* address)

    # Four doubles, on which arithmetic works lane by lane.
    ctypedef double quad
    const quad ZERO_QUAD
    double sum_lanes(quad lanes)
