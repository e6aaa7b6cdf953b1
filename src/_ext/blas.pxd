"""SciPy's BLAS and LAPACK on row-major matrices of either precision. Triangles are lower.

Fortran reads a row-major matrix as its transpose, so sides, triangles and operands swap here and nowhere else.
"""

from scipy.linalg cimport cython_blas, cython_lapack

from blas_integer cimport blas_int
from common cimport matrix


cdef inline char *transposition(bint transposed) noexcept nogil:
    return <char *>"T" if transposed else <char *>"N"


cdef inline void gemm(double alpha, matrix a, bint a_transposed, matrix b, bint b_transposed,
                      double beta, matrix c) noexcept nogil:
    """c = alpha op(a) op(b) + beta c"""
    cdef blas_int m = c.columns, n = c.rows, k = a.rows if a_transposed else a.columns
    cdef blas_int lda = a.stride, ldb = b.stride, ldc = c.stride
    cdef float alpha32 = alpha, beta32 = beta
    if c.item_size == 8:
        cython_blas.dgemm(transposition(b_transposed), transposition(a_transposed), &m, &n, &k, &alpha,
                          <double *>b.data, &ldb, <double *>a.data, &lda, &beta, <double *>c.data, &ldc)
    else:
        cython_blas.sgemm(transposition(b_transposed), transposition(a_transposed), &m, &n, &k, &alpha32,
                          <float *>b.data, &ldb, <float *>a.data, &lda, &beta32, <float *>c.data, &ldc)


cdef inline void gemv(double alpha, matrix a, bint transposed, void *x, double beta, void *y) noexcept nogil:
    """y = alpha op(a) x + beta y"""
    cdef blas_int m = a.columns, n = a.rows, lda = a.stride, one = 1
    cdef float alpha32 = alpha, beta32 = beta
    if a.item_size == 8:
        cython_blas.dgemv(transposition(not transposed), &m, &n, &alpha, <double *>a.data, &lda,
                          <double *>x, &one, &beta, <double *>y, &one)
    else:
        cython_blas.sgemv(transposition(not transposed), &m, &n, &alpha32, <float *>a.data, &lda,
                          <float *>x, &one, &beta32, <float *>y, &one)


cdef inline void syrk(double alpha, matrix a, bint transposed, double beta, matrix c) noexcept nogil:
    """c = alpha op(a) op(a)' + beta c"""
    cdef blas_int n = c.rows, k = a.rows if transposed else a.columns, lda = a.stride, ldc = c.stride
    cdef float alpha32 = alpha, beta32 = beta
    if c.item_size == 8:
        cython_blas.dsyrk("U", transposition(not transposed), &n, &k, &alpha, <double *>a.data, &lda,
                          &beta, <double *>c.data, &ldc)
    else:
        cython_blas.ssyrk("U", transposition(not transposed), &n, &k, &alpha32, <float *>a.data, &lda,
                          &beta32, <float *>c.data, &ldc)


cdef inline void trsm(matrix b, matrix lower, bint transposed) noexcept nogil:
    """b = b op(lower)^-1"""
    cdef blas_int m = b.columns, n = b.rows, lda = lower.stride, ldb = b.stride
    cdef double one = 1
    cdef float one32 = 1
    if b.item_size == 8:
        cython_blas.dtrsm("L", "U", transposition(transposed), "N", &m, &n, &one, <double *>lower.data, &lda,
                          <double *>b.data, &ldb)
    else:
        cython_blas.strsm("L", "U", transposition(transposed), "N", &m, &n, &one32, <float *>lower.data, &lda,
                          <float *>b.data, &ldb)


cdef inline void trsv(void *b, matrix lower, bint transposed) noexcept nogil:
    """`trsm` for one row."""
    cdef blas_int n = lower.rows, lda = lower.stride, one = 1
    if lower.item_size == 8:
        cython_blas.dtrsv("U", transposition(transposed), "N", &n, <double *>lower.data, &lda, <double *>b, &one)
    else:
        cython_blas.strsv("U", transposition(transposed), "N", &n, <float *>lower.data, &lda, <float *>b, &one)


cdef inline bint potrf(matrix a) noexcept nogil:
    """The Cholesky factor of a float64 matrix, in place; false if `a` is not positive definite."""
    cdef blas_int n = a.rows, lda = a.stride, info = 0
    cython_lapack.dpotrf("U", &n, <double *>a.data, &lda, &info)
    return info == 0
