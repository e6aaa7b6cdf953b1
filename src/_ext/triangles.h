/* Forward substitution with a lower triangle L that fits the cache, where LAPACK runs far below gemm's speed.
 *
 * Right-hand sides are transposed into a panel, `panel_width` at a time, and L is read where it lies. So calls can run
 * on different threads. A `panel` is scratch space for panel_width * (order + panel_width) items.
 * Edge rule: panels are padded with zeros, and rows past the order are not solved.
 */
#ifndef ELM_TRIANGLES_H
#define ELM_TRIANGLES_H

#include "isa.h"
#include "matrix.h"

/* While several threads make L: how many of its rows are final, and how to wait for more. */
typedef struct {
    const int *finished;
    void (*wait)(const int *counter, int value);
} elm_progress;

typedef struct {
    ptrdiff_t panel_width;
    /* Turn the rows of A from `first` on into those of its Cholesky factor; 0 if A is not positive definite.
     * `first` starts a panel. `progress` is NULL if the rows before it are final. */
    int (*factor)(matrix lower, ptrdiff_t first, const elm_progress *progress, void *panel);
    /* b = L^-1 b, for each row b. */
    void (*solve)(matrix lower, matrix rows, void *panel);
    /* One panel of the diagonal of (LL')^-1, from `first` on. It leaves those columns of L^-1 in the panel. */
    void (*inverse_diagonal)(matrix lower, ptrdiff_t first, double *diagonal, void *panel);
    /* The lower triangle of (LL')^-1, which may take L's place. `scratch` holds n * (n + panel_width) / 2 items,
     * where n is the order rounded up to whole panels. */
    void (*invert)(matrix lower, matrix out, void *scratch);
} elm_triangles;

ELM_TABLES(elm_triangles, triangles);

#endif
