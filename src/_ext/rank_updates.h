/* Adding rows Z to a Gram matrix, or to its triangular root. BLAS packs Z twice for the first and wastes much of a
 * narrow triangle, and LAPACK's tpqrt runs at half the speed of gemm.
 *
 * Z is packed once, in panels of `panel_width` columns. Edge rule: the last panel is padded with zero columns, and
 * results pass through a padded copy on their way to the caller's float64 matrix.
 */
#ifndef ELM_RANK_UPDATES_H
#define ELM_RANK_UPDATES_H

#include <stddef.h>

#include "isa.h"

/* `data` is in the table's precision, and `stride` counts the items from one panel to the next. */
typedef struct {
    void *data;
    ptrdiff_t stride, rows, columns;
} elm_panels;

typedef struct {
    ptrdiff_t panel_width;
    /* Add some panels' rows of Z'Z to a lower triangle. They stay in cache while the others stream past. */
    void (*add_gram)(const elm_panels *z, ptrdiff_t first, ptrdiff_t stop, double *total, ptrdiff_t stride);
    /* Householder QR of [R; Z], for an upper trapezoid R of `order` rows. It overwrites both.
     * `scratch` holds 3 * panel_width * (order + panel_width) items. */
    void (*absorb)(const elm_panels *z, double *r, ptrdiff_t stride, ptrdiff_t order, void *scratch);
    /* x = L^-1 x, or L^-T x */
    void (*substitute)(const void *lower, ptrdiff_t stride, ptrdiff_t order, int transposed, void *x);
    /* x -= (g . u) g */
    void (*deflate)(const void *g, const void *u, ptrdiff_t length, void *x);
} elm_rank_updates;

ELM_TABLES(elm_rank_updates, rank_updates);

#endif
