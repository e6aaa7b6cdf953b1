from libc.math cimport frexp

from common cimport matrix


cdef extern from "tiles.h" nogil:
    enum:
        ELM_SLACK
        ELM_WAVELETS, ELM_DECAYS, ELM_IDENTITY, ELM_SIGMOID, ELM_TANH, ELM_RELU, ELM_SINE, ELM_DECAY, ELM_LOG, ELM_ASINH
        ELM_PRODUCTS, ELM_SQUARES, ELM_ABSOLUTES, ELM_MISMATCHES

    double ELM_WAVELET_FREQUENCY

    ctypedef struct elm_scale:
        double gamma, weight
        int squarings

    ctypedef struct elm_inputs:
        ptrdiff_t count
        double *origin
        double *stretch
        ptrdiff_t *columns

    ctypedef struct elm_layer_term:
        int gap, function, n_scales, expanded
        elm_inputs numbers, codes
        ptrdiff_t row_offset, panel_row
        elm_scale *scales
        double factor
        double *mismatches

    ctypedef struct elm_layer:
        const elm_tiles *tiles
        elm_layer_term *terms
        ptrdiff_t n_terms, n_inputs, n_nodes, row_stride, panel_stride
        char *panels

    ctypedef struct elm_destination:
        matrix out
        const double *shift
        const double *row_scale
        const double *column_scale
        ptrdiff_t panel_stride, row, column

    ctypedef struct elm_tiles:
        ptrdiff_t item_size, lanes, panel_width
        void prepare(elm_layer, matrix, const double *, const double *, void *) nogil
        void make(elm_layer, const void *, ptrdiff_t, matrix, void *) nogil
        void activate(int, void *, ptrdiff_t) nogil
        void reduce(matrix, const void *, void *, ptrdiff_t) nogil
        void spread(matrix, const void *, ptrdiff_t, void *) nogil
        void subtract_gram(const void **, ptrdiff_t, ptrdiff_t, matrix) nogil
        void combine(const void **, ptrdiff_t, const double *, ptrdiff_t, void *) nogil
        void largest(matrix, double *) nogil
        void store(matrix, elm_destination *) nogil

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
