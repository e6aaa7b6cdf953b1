#include "triangles.h"

#include "panels.h"

INLINE void exchange(int to_panel, real *in_row, real *in_panel) {
    if (to_panel) *in_panel = *in_row;
    else *in_row = *in_panel;
}

/* Between the first `length` columns of at most PANEL rows, and the columns of a panel. */
INLINE void transpose(int to_panel, matrix m, ptrdiff_t first, ptrdiff_t length, real *restrict panel) {
    real *restrict rows = row_of(m, first);
    const ptrdiff_t count = least(PANEL, m.rows - first);
    if (to_panel && count < PANEL) memset(panel, 0, length * PANEL * sizeof(real));
    ptrdiff_t k = 0;
    for (; k + 8 <= length; k += 8)
        for (ptrdiff_t c = 0; c < count; c++)
            EACH(i, 8) exchange(to_panel, rows + c * m.stride + k + i, panel + (k + i) * PANEL + c);
    for (; k < length; k++)
        for (ptrdiff_t c = 0; c < count; c++) exchange(to_panel, rows + c * m.stride + k, panel + k * PANEL + c);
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
static void substitute(matrix lower, const elm_progress *progress, ptrdiff_t first, ptrdiff_t stop, real *panel) {
    for (ptrdiff_t i = first; i < stop; i += TILE) {
        if (progress && i % PANEL == 0) progress->wait(progress->finished, (int)(i + PANEL));
        strands l = {.step = 1};
        EACH(r, TILE) l.start[r] = row_of(lower, least(i + r, stop - 1)) + first;
        eliminate(0, l, i - first, stop - i, panel);
    }
}

static int factor(matrix lower, ptrdiff_t first, const elm_progress *progress, void *scratch) {
    for (real *panel = scratch; first < lower.rows; first += PANEL) {
        real *corner = panel + first * PANEL;
        const ptrdiff_t count = least(PANEL, lower.rows - first);
        transpose(1, lower, first, first, panel);
        memset(corner, 0, PANEL * PANEL * sizeof(real));
        for (ptrdiff_t c = 0; c < count; c++)
            for (ptrdiff_t k = 0; k <= c; k++) corner[k * PANEL + c] = row_of(lower, first + c)[first + k];
        substitute(lower, progress, 0, first, panel);
        for (ptrdiff_t i = 0; i < count; i += TILE)
            if (!eliminate(1, columns_of(panel + i), first + i, count - i, panel)) return 0;
        transpose(0, lower, first, first, panel);
        for (ptrdiff_t c = 0; c < count; c++)
            for (ptrdiff_t k = 0; k <= c; k++) row_of(lower, first + c)[first + k] = corner[k * PANEL + c];
    }
    return 1;
}

static void solve(matrix lower, matrix rows, void *panel) {
    for (ptrdiff_t first = 0; first < rows.rows; first += PANEL) {
        transpose(1, rows, first, lower.rows, panel);
        substitute(lower, NULL, 0, lower.rows, panel);
        transpose(0, rows, first, lower.rows, panel);
    }
}

/* Columns of L^-1, from the diagonal down. */
static void invert_into(matrix lower, ptrdiff_t first, real *panel) {
    memset(panel, 0, round_up(lower.rows - first, PANEL) * PANEL * sizeof(real));
    EACH(c, PANEL) panel[c * PANEL + c] = 1;
    substitute(lower, NULL, first, lower.rows, panel);
}

static void inverse_diagonal(matrix lower, ptrdiff_t first, double *diagonal, void *scratch) {
    real *panel = scratch, squares[PANEL] = {0};
    invert_into(lower, first, panel);
    for (ptrdiff_t k = 0; k < lower.rows - first; k++)
        for (int c = 0; c < PANEL; c++) squares[c] += panel[k * PANEL + c] * panel[k * PANEL + c];
    for (ptrdiff_t c = 0; c < least(PANEL, lower.rows - first); c++) diagonal[first + c] = squares[c];
}

INLINE real *inverse_panel(ptrdiff_t order, ptrdiff_t column, real *panels) {
    return panels + column * round_up(order, PANEL) - column * (column - PANEL) / 2;
}

static void invert(matrix lower, matrix inverse, void *panels) {
    const ptrdiff_t n = lower.rows;
    for (ptrdiff_t j = 0; j < n; j += PANEL) invert_into(lower, j, inverse_panel(n, j, panels));
    for (ptrdiff_t j = 0; j < n; j += PANEL)
        for (ptrdiff_t other = 0; other <= j; other += PANEL) {
            const real *a = inverse_panel(n, j, panels), *b = inverse_panel(n, other, panels) + (j - other) * PANEL;
            for (ptrdiff_t i = 0; i < least(PANEL, n - j); i += TILE) {
                vec sum[TILE][VECTORS];
                inner_products(sum, VECTORS, columns_of(a + i * PANEL + i), b + i * PANEL, n - j - i);
                EACH(r, TILE) if (j + i + r < n) {
                    real row[PANEL], *out = row_of(inverse, j + i + r) + other;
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
};
