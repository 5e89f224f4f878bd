"""BLAS and LAPACK for row-major matrices: the one file that knows Fortran's conventions.

Fortran sees a row-major matrix as its transpose, so operands and triangles are swapped here.
`ld*` is the distance between rows. Symmetric and triangular matrices use their lower triangle.
"""
from scipy.linalg.cython_blas cimport dgemm, dsyr2k, dsyrk, dtrmm, dtrsm
from scipy.linalg.cython_lapack cimport dlatrd, dlauum, dormtr, dpotrf, dtrtri

ctypedef int blas_int

cdef enum:
    FIRST_BAND = 24  # rows of `invert_lower`; later bands add an eighth of the rows done


cdef inline void gemm(
    bint transpose_a, bint transpose_b, blas_int m, blas_int n, blas_int k, double alpha,
    const double* a, blas_int lda, const double* b, blas_int ldb,
    double beta, double* c, blas_int ldc,
) noexcept nogil:
    """c[:m, :n] = alpha * op(a) @ op(b) + beta * c, summing over k."""
    cdef char op_a = b"T" if transpose_a else b"N"
    cdef char op_b = b"T" if transpose_b else b"N"
    dgemm(&op_b, &op_a, &n, &m, &k, &alpha, <double*>b, &ldb, <double*>a, &lda, &beta, c, &ldc)


cdef inline void syrk(
    bint transpose, blas_int n, blas_int k, double alpha, const double* a, blas_int lda,
    double beta, double* c, blas_int ldc,
) noexcept nogil:
    """c[:n, :n] = alpha * (a.T @ a if transpose else a @ a.T) + beta * c, summing over k."""
    cdef char op = b"N" if transpose else b"T"
    dsyrk("U", &op, &n, &k, &alpha, <double*>a, &lda, &beta, c, &ldc)


cdef inline void solve_lower(
    bint transpose, blas_int m, blas_int n, const double* lower, blas_int ldl,
    double* b, blas_int ldb,
) noexcept nogil:
    """Each of the m rows of b becomes solve(lower.T if transpose else lower, row)."""
    cdef char op = b"N" if transpose else b"T"
    cdef double one = 1
    dtrsm("L", "U", &op, "N", &n, &m, &one, <double*>lower, &ldl, b, &ldb)


cdef inline bint cholesky(blas_int n, double* a, blas_int lda) noexcept nogil:
    """a = cholesky(a); false if a is not positive definite."""
    cdef blas_int info
    dpotrf("U", &n, a, &lda, &info)
    return info == 0


cdef inline void invert_lower(blas_int n, double* lower, blas_int ldl) noexcept nogil:
    """lower = inv(lower), for a Cholesky factor."""
    # Band by band, as OpenBLAS inverts a few hundred rows at matrix-vector speed.
    cdef blas_int info, size, done = 0
    cdef double one = 1, minus_one = -1
    cdef double* band
    while done < n:
        size, band = min(<int>FIRST_BAND + done // 8, n - done), lower + <Py_ssize_t>done * ldl
        dtrtri("U", "N", &size, band + done, &ldl, &info)
        if done:
            dtrmm("L", "U", "N", "N", &done, &size, &one, lower, &ldl, band, &ldl)
            dtrmm("R", "U", "N", "N", &done, &size, &minus_one, band + done, &ldl, band, &ldl)
        done += size


cdef inline void square_lower(blas_int n, double* lower, blas_int ldl) noexcept nogil:
    """lower = lower.T @ lower."""
    cdef blas_int info
    dlauum("U", &n, lower, &ldl, &info)


cdef inline void multiply_lower(
    bint transpose, blas_int m, blas_int n, const double* lower, blas_int ldl,
    double* b, blas_int ldb,
) noexcept nogil:
    """b[:m, :n] = (lower.T if transpose else lower) @ b."""
    cdef char op = b"T" if transpose else b"N"
    cdef double one = 1
    dtrmm("R", "U", &op, "N", &n, &m, &one, <double*>lower, &ldl, b, &ldb)


cdef inline void reduce_panel(
    blas_int n, blas_int k, double* a, blas_int lda, double* off_diagonal, double* tau,
    double* work,
) noexcept nogil:
    """Bring the first k rows of symmetric a to tridiagonal form; work holds k * n numbers.

    Unlike the rest of this file it reads the upper triangle, where it leaves the reflectors.
    """
    cdef blas_int rest = n - k
    cdef double one = 1, minus_one = -1
    dlatrd("L", &n, &k, a, &lda, off_diagonal, tau, work, &n)
    if rest:
        dsyr2k(
            "L", "N", &rest, &k, &minus_one, a + k, &lda, work + k, &n,
            &one, a + <Py_ssize_t>k * lda + k, &lda,
        )


cdef inline void apply_reflectors(
    bint transpose, blas_int m, blas_int n, double* a, const double* tau, double* b,
    double* work, blas_int work_size,
) noexcept nogil:
    """Each of the m rows of b becomes (q.T if transpose else q) @ row, q from `reduce_panel`."""
    cdef char op = b"T" if transpose else b"N"
    cdef blas_int info
    dormtr("L", "L", &op, &n, &m, a, &n, <double*>tau, b, &n, work, &work_size, &info)
