/* Passes over one short float64 row, for which a call to BLAS costs as much as the work. Only in float64. */
#ifndef ELM_ONE_ROW_H
#define ELM_ONE_ROW_H

#include <stddef.h>

#include "isa.h"

typedef struct {
    /* out = Ax, for contiguous rows */
    void (*product)(const double *A, ptrdiff_t rows, ptrdiff_t columns, const double *x, double *out);
    /* A += factor·uvᵀ */
    void (*add_outer)(double *A, ptrdiff_t rows, ptrdiff_t columns, double factor, const double *u, const double *v);
    /* out = (total - sums - elapsed·values)·factor */
    void (*average)(const double *total, const double *sums, const double *values, double elapsed, double factor,
                    ptrdiff_t count, double *out);
    void (*exp)(double *x, ptrdiff_t count);
    void (*tanh)(double *x, ptrdiff_t count);
} elm_one_row;

ELM_TABLES(elm_one_row, one_row);

#endif
