"""BLAS and LAPACK for row-major matrices: the one file that knows Fortran's conventions.

Fortran sees a row-major matrix as its transpose, so operands and triangles are swapped here.
`ld*` is the distance between rows. Symmetric and triangular matrices use their lower triangle.
"""
from scipy.linalg.cython_blas cimport dgemm, dsyrk, dtrsm
from scipy.linalg.cython_lapack cimport dpotrf, dpotri

ctypedef int blas_int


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


cdef inline void invert_from_cholesky(blas_int n, double* a, blas_int lda) noexcept nogil:
    """a = inv(a @ a.T), for a Cholesky factor a."""
    cdef blas_int info
    dpotri("U", &n, a, &lda, &info)
