/* Passes over one short row, for which a call to BLAS costs as much as the work.
 * `void *` data is in the table's precision. */
#ifndef ELM_ONE_ROW_H
#define ELM_ONE_ROW_H

#include "isa.h"
#include "matrix.h"

typedef struct {
    double (*dot)(const void *a, const void *b, ptrdiff_t length);
    /* out = Ax, for contiguous rows. */
    void (*product)(const void *A, ptrdiff_t rows, ptrdiff_t columns, const void *x, double *out);
    /* A += factor·uvᵀ */
    void (*add_outer)(void *A, ptrdiff_t rows, ptrdiff_t columns, double factor, const double *u, const void *v);
    /* x = L⁻¹x, and x = L⁻ᵀx */
    void (*solve)(matrix lower, void *x);
    void (*solve_transposed)(matrix lower, void *x);
    /* As in tiles.h. */
    void (*activate)(int function, void *values, ptrdiff_t count);
} elm_one_row;

ELM_TABLES(elm_one_row, one_row);

#endif
