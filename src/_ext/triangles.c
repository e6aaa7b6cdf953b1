#include "triangles.h"

#include "panels.h"

INLINE real *row_of(const elm_triangle *t, ptrdiff_t i) { return (real *)t->lower + i * t->stride; }

INLINE ptrdiff_t whole_panels(ptrdiff_t length) { return (length + PANEL - 1) / PANEL * PANEL; }

/* Between `count` rows of this length and the columns of a panel. */
INLINE void transpose(int to_panel, real *restrict rows, ptrdiff_t stride, ptrdiff_t count, ptrdiff_t length,
                      real *restrict panel) {
    if (to_panel && count < PANEL) memset(panel, 0, length * PANEL * sizeof(real));
    ptrdiff_t k = 0;
    for (; k + 8 <= length; k += 8)
        for (ptrdiff_t c = 0; c < count; c++) EACH(i, 8) {
            if (to_panel) panel[(k + i) * PANEL + c] = rows[c * stride + k + i];
            else rows[c * stride + k + i] = panel[(k + i) * PANEL + c];
        }
    for (; k < length; k++)
        for (ptrdiff_t c = 0; c < count; c++) {
            if (to_panel) panel[k * PANEL + c] = rows[c * stride + k];
            else rows[c * stride + k] = panel[k * PANEL + c];
        }
}

/* Solve the TILE rows of a panel that follow its first `done`. `l` holds their rows of L, from the column that the
 * panel starts at. With `pivots` those lie in the panel itself, and are factored on the way. */
INLINE int eliminate(int pivots, strands l, ptrdiff_t done, ptrdiff_t count, real *panel) {
    real *rows = panel + done * PANEL;
    vec w[TILE][VECTORS];
    inner_products(w, VECTORS, l, panel, done);
    EACH(r, TILE) {
        if (r >= count) return 1;
        const real *row = l.start[r] + done * l.step;
        EACH(v, VECTORS) {
            w[r][v] = load(rows + r * PANEL + v * LANES) - w[r][v];
            EACH(k, r) w[r][v] -= row[k * l.step] * w[k][v];
        }
        if (pivots) EACH(v, VECTORS) store(rows + r * PANEL + v * LANES, w[r][v]);
        real pivot = row[r * l.step];
        if (pivots && !(pivot > 0)) return 0;
        real reciprocal = (real)(1 / (pivots ? __builtin_sqrt(pivot) : pivot));
        EACH(v, VECTORS) store(rows + r * PANEL + v * LANES, w[r][v] *= reciprocal);
    }
    return 1;
}

/* Rows `first` to `stop` of a solution that is zero above them. */
static void substitute(const elm_triangle *t, ptrdiff_t first, ptrdiff_t stop, real *panel) {
    for (ptrdiff_t i = first; i < stop; i += TILE) {
        if (t->finished && i % PANEL == 0) t->await_progress(t->finished, (int)(i + PANEL));
        strands l = {.step = 1};
        EACH(r, TILE) l.start[r] = row_of(t, least(i + r, stop - 1)) + first;
        eliminate(0, l, i - first, stop - i, panel);
    }
}

static int factor(const elm_triangle *t, ptrdiff_t first, void *scratch) {
    real *panel = scratch, *rows = row_of(t, first), *corner = panel + first * PANEL;
    ptrdiff_t count = least(PANEL, t->order - first);
    transpose(1, rows, t->stride, count, first, panel);
    memset(corner, 0, PANEL * PANEL * sizeof(real));
    for (ptrdiff_t c = 0; c < count; c++)
        for (ptrdiff_t k = 0; k <= c; k++) corner[k * PANEL + c] = rows[c * t->stride + first + k];
    substitute(t, 0, first, panel);
    for (ptrdiff_t i = 0; i < count; i += TILE)
        if (!eliminate(1, columns_of(panel + i), first + i, count - i, panel)) return 0;
    transpose(0, rows, t->stride, count, first, panel);
    for (ptrdiff_t c = 0; c < count; c++)
        for (ptrdiff_t k = 0; k <= c; k++) rows[c * t->stride + first + k] = corner[k * PANEL + c];
    return 1;
}

static void solve(const elm_triangle *t, void *b, ptrdiff_t stride, ptrdiff_t count, void *panel) {
    transpose(1, b, stride, count, t->order, panel);
    substitute(t, 0, t->order, panel);
    transpose(0, b, stride, count, t->order, panel);
}

/* Columns of L^-1, from the diagonal down. */
static void invert_into(const elm_triangle *t, ptrdiff_t first, real *panel) {
    memset(panel, 0, whole_panels(t->order - first) * PANEL * sizeof(real));
    EACH(c, PANEL) panel[c * PANEL + c] = 1;
    substitute(t, first, t->order, panel);
}

static void inverse_diagonal(const elm_triangle *t, ptrdiff_t first, double *diagonal, void *scratch) {
    real *panel = scratch, squares[PANEL] = {0};
    invert_into(t, first, panel);
    for (ptrdiff_t k = 0; k < t->order - first; k++)
        for (int c = 0; c < PANEL; c++) squares[c] += panel[k * PANEL + c] * panel[k * PANEL + c];
    for (ptrdiff_t c = 0; c < least(PANEL, t->order - first); c++) diagonal[first + c] = squares[c];
}

INLINE real *inverse_panel(const elm_triangle *t, ptrdiff_t column, void *inverse) {
    return (real *)inverse + column * whole_panels(t->order) - column * (column - PANEL) / 2;
}

static void invert(const elm_triangle *t, ptrdiff_t first, void *inverse) {
    invert_into(t, first, inverse_panel(t, first, inverse));
}

static void square(const elm_triangle *t, ptrdiff_t j, void *inverse) {
    for (ptrdiff_t other = 0; other <= j; other += PANEL) {
        const real *a = inverse_panel(t, j, inverse), *b = inverse_panel(t, other, inverse) + (j - other) * PANEL;
        for (ptrdiff_t i = 0; i < least(PANEL, t->order - j); i += TILE) {
            vec sum[TILE][VECTORS];
            inner_products(sum, VECTORS, columns_of(a + i * PANEL + i), b + i * PANEL, t->order - j - i);
            EACH(r, TILE) if (j + i + r < t->order) {
                real row[PANEL], *out = row_of(t, j + i + r) + other;
                EACH(v, VECTORS) store((other < j ? out : row) + v * LANES, sum[r][v]);
                if (other == j) memcpy(out, row, (i + r + 1) * sizeof(real));
            }
        }
    }
}

const elm_triangles TABLE(triangles) = {
    .panel_width = PANEL,
    .factor = factor,
    .solve = solve,
    .inverse_diagonal = inverse_diagonal,
    .invert = invert,
    .square = square,
};
