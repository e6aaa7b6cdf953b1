from libc.math cimport frexp
from libc.stddef cimport ptrdiff_t


cdef extern from "tiles.h" nogil:
    enum:
        ELM_SLACK
        ELM_IDENTITY
        ELM_SIGMOID
        ELM_TANH
        ELM_RELU
        ELM_SINE
        ELM_DECAY
        ELM_LOG
        ELM_ASINH
        ELM_PRODUCTS
        ELM_SQUARES
        ELM_ABSOLUTES
        ELM_MISMATCHES

    double ELM_WAVELET_FREQUENCY

    ctypedef struct elm_scale:
        double gamma, weight
        int squarings

    ctypedef struct elm_inputs:
        ptrdiff_t count
        const double *shift
        const double *factor
        const double *origin
        const double *stretch
        const ptrdiff_t *columns

    ctypedef struct elm_metric:
        int gap
        ptrdiff_t depth, n_codes

    ctypedef struct elm_destination:
        void *data
        ptrdiff_t stride
        int is_float32
        const double *shift
        const double *row_scale
        const double *column_scale
        ptrdiff_t panel_stride, first_column

    ctypedef struct elm_tiles:
        ptrdiff_t item_size, lanes, panel_width
        void prepare(const double *, ptrdiff_t, ptrdiff_t, elm_inputs, void *, ptrdiff_t) noexcept nogil
        void prepare_waves(void *, ptrdiff_t, const elm_scale *, int) noexcept nogil
        void measure(elm_metric, const void *, ptrdiff_t, ptrdiff_t, const void *, ptrdiff_t, ptrdiff_t,
                     void *) noexcept nogil
        void activate(int, void *, ptrdiff_t) noexcept nogil
        void decays(const void *, void *, ptrdiff_t, const elm_scale *, int) noexcept nogil
        void wavelets(const void *, void *, const void *, ptrdiff_t, ptrdiff_t, ptrdiff_t, const void *, ptrdiff_t,
                      ptrdiff_t, const elm_scale *, int) noexcept nogil
        void reduce(const void *, ptrdiff_t, ptrdiff_t, const void *, void *, ptrdiff_t) noexcept nogil
        void spread(const void *, ptrdiff_t, ptrdiff_t, const void *, ptrdiff_t, void *) noexcept nogil
        void subtract_gram(const void **, ptrdiff_t, ptrdiff_t, ptrdiff_t, double *, ptrdiff_t) noexcept nogil
        void combine(const void **, ptrdiff_t, const double *, ptrdiff_t, void *) noexcept nogil
        void largest(const void *, ptrdiff_t, ptrdiff_t, ptrdiff_t, double *) noexcept nogil
        void store(const void *, ptrdiff_t, ptrdiff_t, ptrdiff_t, const elm_destination *) noexcept nogil

    const elm_tiles *tiles_tables[3][2]


cdef enum:
    MOST_SQUARINGS = 10  # each one doubles the rounding error


cdef inline int chain_scales(elm_scale *out, gammas, weights) except -1:
    """Mark each scale that is a power of two times the one before it, and so needs no exp. Returns their count."""
    cdef double previous = 0, gamma
    cdef int exponent = 0, chained = 0, r
    for r, (gamma, weight) in enumerate(zip(gammas, weights, strict=True)):
        if (0 < previous <= gamma and frexp(gamma / previous, &exponent) == 0.5
                and chained + exponent <= MOST_SQUARINGS + 1):
            chained += exponent - 1
        else:
            chained = exponent = 0
        out[r] = elm_scale(gamma, weight, exponent - 1)
        previous = gamma
    return len(gammas)
