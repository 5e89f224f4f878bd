cdef extern from "core/simd.h" nogil:
    # As a return type: compile the function, and all it inlines, once per vector width.
    # Clang allows that only without a result, as Cython would give a variable the same type.
    ctypedef void vectorised "CLONED void"

    # As a return type: compile the function into each caller, with that one's constants and width.
    ctypedef void inlined "INLINED void"
    # As an argument type: nothing else in the function touches this memory.
    ctypedef double* unaliased

    # Start loading memory that will be read soon.
    void prefetch(const void* address)

    # Four doubles, on which arithmetic works lane by lane.
    ctypedef double quad
    const quad ZERO_QUAD
    double sum_lanes(quad lanes)
