/* Passes over one short row, for which a call to BLAS costs as much as the work. */
#ifndef ELM_ONE_ROW_H
#define ELM_ONE_ROW_H

#include <stddef.h>

#include "isa.h"

typedef struct {
    /* out = Ax, for contiguous rows. A and x have the table's precision; the other passes exist only in float64. */
    void (*product)(const void *A, ptrdiff_t rows, ptrdiff_t columns, const void *x, double *out);
    /* A += factor·uvᵀ */
    void (*add_outer)(double *A, ptrdiff_t rows, ptrdiff_t columns, double factor, const double *u, const double *v);
    void (*exp)(double *x, ptrdiff_t count);
    void (*tanh)(double *x, ptrdiff_t count);
} elm_one_row;

ELM_TABLES(elm_one_row, one_row);

#endif
