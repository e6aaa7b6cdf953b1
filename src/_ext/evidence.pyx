"""Gradients of the marginal likelihood."""

cimport numpy as cnp
from libc.math cimport frexp
from libc.stddef cimport ptrdiff_t

from common cimport doubles_of, import_runtime, matrix, matrix_of, new_matrix, runtime
from tiles cimport elm_scale

import numpy as np

cnp.import_array()
import_runtime()


cdef extern from "sensitivity.h" nogil:
    enum:
        ELM_ROW_PADDING

    ctypedef struct elm_kernel_row:
        ptrdiff_t width, n_targets
        const elm_scale *scales
        int n_scales
        const void *precision
        const void *duals
        void *slope
        void *weighted_slope
        void *terms
        void *sums

    ctypedef struct elm_sensitivity:
        void differentiate(const elm_kernel_row *) noexcept nogil

    const elm_sensitivity *sensitivity_tables[3][2]


ROW_PADDING = ELM_ROW_PADDING


def differentiate_kernel(cnp.ndarray slope, cnp.ndarray precision, cnp.ndarray duals, gammas, weights):
    cdef matrix z = matrix_of(slope, True)
    cdef matrix p = doubles_of(precision, z.columns), a = doubles_of(duals, z.columns)
    if z.item_size != 8 or z.columns % ELM_ROW_PADDING or p.rows != z.rows or a.stride != a.columns:
        raise ValueError("expected matching float64 arrays with padded rows")
    cdef cnp.ndarray scales = np.empty(len(gammas) * sizeof(elm_scale), np.uint8)
    cdef elm_scale *scale = <elm_scale *>cnp.PyArray_DATA(scales)
    cdef int r, exponent = 0, n_scales = len(gammas)
    for r in range(n_scales):
        if r == 0 or frexp(gammas[r] / gammas[r - 1], &exponent) != 0.5:
            exponent = 0
        scale[r] = elm_scale(gammas[r], weights[r], exponent - 1)
    cdef cnp.ndarray weighted = new_matrix(z.rows, z.columns), terms = new_matrix(n_scales, z.columns)
    cdef cnp.ndarray sums = np.empty((z.rows, n_scales, 1 + a.rows))
    cdef elm_kernel_row row
    row.width, row.n_targets, row.scales, row.n_scales = z.columns, a.rows, scale, n_scales
    row.duals, row.terms = a.data, cnp.PyArray_DATA(terms)
    cdef ptrdiff_t i
    with nogil:
        for i in range(z.rows):
            row.precision, row.slope = <double *>p.data + i * p.stride, <double *>z.data + i * z.stride
            row.weighted_slope = <double *>cnp.PyArray_DATA(weighted) + i * z.columns
            row.sums = <double *>cnp.PyArray_DATA(sums) + i * n_scales * (1 + a.rows)
            sensitivity_tables[runtime.isa][0].differentiate(&row)
    return weighted, sums
