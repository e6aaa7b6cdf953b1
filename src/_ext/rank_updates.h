/* Adding rows Z to a Gram matrix, or to its triangular root. BLAS packs Z twice for the first and wastes much of a
 * narrow triangle, and LAPACK's tpqrt runs at half the speed of gemm.
 *
 * Z is packed once, in panels of `panel_width` columns, and its `stride` counts the items from one panel to the next.
 * Edge rule: the last panel is padded with zero columns, and results
 * pass through a padded copy on their way to the caller's float64 matrix.
 */
#ifndef ELM_RANK_UPDATES_H
#define ELM_RANK_UPDATES_H

#include "isa.h"
#include "matrix.h"

typedef struct {
    ptrdiff_t panel_width;
    /* Add some panels' rows of Z'Z to a lower triangle. They stay in cache while the others stream past. */
    void (*add_gram)(matrix z, ptrdiff_t first, ptrdiff_t stop, matrix total);
    /* Householder QR of [R; Z], for an upper trapezoid R. It overwrites both.
     * `scratch` holds 3 * panel_width * (R's rows + panel_width) items. */
    void (*absorb)(matrix z, matrix r, void *scratch);
} elm_rank_updates;

ELM_TABLES(elm_rank_updates, rank_updates);

#endif
