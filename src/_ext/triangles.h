/* Forward substitution with a lower triangle L that fits the cache, where LAPACK runs far below gemm's speed.
 *
 * Each call takes `panel_width` right-hand sides, transposed into a panel, and reads L where it lies. So calls can run
 * on different threads. A `panel` is scratch space for panel_width * (order + panel_width) items.
 * Edge rule: panels are padded with zeros, and rows past the order are not solved.
 */
#ifndef ELM_TRIANGLES_H
#define ELM_TRIANGLES_H

#include <stddef.h>

#include "isa.h"

typedef struct {
    void *lower;
    ptrdiff_t stride, order;
    /* While L is being made: how many of its rows are final, and how to wait for more. */
    const int *finished;
    void (*await_progress)(const int *counter, int value);
} elm_triangle;

typedef struct {
    ptrdiff_t panel_width;
    /* Turn the rows of A from `first` on into those of its Cholesky factor; 0 if A is not positive definite. */
    int (*factor)(const elm_triangle *t, ptrdiff_t first, void *panel);
    /* b = L^-1 b, for each of `count` rows. */
    void (*solve)(const elm_triangle *t, void *b, ptrdiff_t stride, ptrdiff_t count, void *panel);
    /* The entries of the diagonal of (LL')^-1 from `first` on. */
    void (*inverse_diagonal)(const elm_triangle *t, ptrdiff_t first, double *diagonal, void *panel);
    /* The columns of L^-1 from `first` on, into their place among n * (n + panel_width) / 2 items, where n is the
     * order rounded up to whole panels. Once all are there, `square` overwrites rows of L with those of (LL')^-1. */
    void (*invert)(const elm_triangle *t, ptrdiff_t first, void *inverse);
    void (*square)(const elm_triangle *t, ptrdiff_t first, void *inverse);
} elm_triangles;

ELM_TABLES(elm_triangles, triangles);

#endif
