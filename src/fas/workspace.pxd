"""Scratch memory that grows without the GIL and is freed in one go."""
from cpython.mem cimport PyMem_RawFree, PyMem_RawMalloc
from cpython.ref cimport PyObject
from libc.string cimport memcpy, memset

from core.poll cimport Poll

cdef enum:
    MAX_ALLOCATIONS = 96  # more than a solver has arrays
    CACHE_LINE = 64  # bytes
    WORTH_ASKING = 4194304  # bytes

ctypedef fused item:
    double
    int
    Py_ssize_t

cdef struct Allocation:
    void* allocated
    void* aligned
    size_t size

cdef struct Workspace:
    Allocation allocations[MAX_ALLOCATIONS]
    int n_used
    PyObject* require_memory  # takes a number of bytes, and raises if they are not there
    Poll poll


cdef inline int reserve(
    Workspace* space, item** array, Py_ssize_t count, Py_ssize_t keep=0
) except -1 nogil:
    """Make array[0] hold `count` items, of which the first `keep` retain their values."""
    cdef size_t size = count * sizeof(item)
    cdef Allocation* entry = space.allocations
    while entry != space.allocations + space.n_used and entry.aligned != <void*>array[0]:
        entry += 1
    if array[0] != NULL and entry.size >= size:
        return 0

    size += size // 4  # room to grow, as working sets do
    cdef void* allocated = NULL
    if size > WORTH_ASKING:
        with gil:
            (<object>space.require_memory)(size)
    if entry != space.allocations + <int>MAX_ALLOCATIONS:
        allocated = PyMem_RawMalloc(size + <size_t>CACHE_LINE)
    if allocated == NULL:
        with gil:
            raise MemoryError(f"The solver could not get {size / 2.0**20:,.0f} MiB more.")
    cdef void* aligned = <void*>((<size_t>allocated | (<size_t>CACHE_LINE - 1)) + 1)
    if array[0] == NULL:
        space.n_used += 1
    else:
        memcpy(aligned, entry.aligned, keep * sizeof(item))
        PyMem_RawFree(entry.allocated)
    entry[0] = Allocation(allocated, aligned, size)
    array[0] = <item*>aligned
    return 0


cdef inline int reserve_zeros(Workspace* space, item** array, Py_ssize_t count) except -1 nogil:
    reserve(space, array, count)
    memset(array[0], 0, count * sizeof(item))
    return 0


cdef inline void release(Workspace* space) noexcept nogil:
    cdef int i
    for i in range(space.n_used):
        PyMem_RawFree(space.allocations[i].allocated)
