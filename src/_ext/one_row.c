#include "one_row.h"

#include "activations.h"

static double dot_product(const void *a, const void *b, ptrdiff_t length) { return dot(a, b, length); }

/* Eight rows share their loads of x. */
INLINE void eight_products(const real *A, ptrdiff_t columns, const real *x, double *out) {
    vec sums[8] = {0};
    ptrdiff_t whole = columns - columns % LANES;
    for (ptrdiff_t k = 0; k < whole; k += LANES) EACH(r, 8) sums[r] += load(A + r * columns + k) * load(x + k);
    EACH(r, 8) out[r] = finish_dot(sums[r], A + r * columns, x, whole, columns);
}

static void product(const void *matrix, ptrdiff_t rows, ptrdiff_t columns, const void *x, double *out) {
    const real *A = matrix;
    ptrdiff_t r = 0;
    for (; r + 8 <= rows; r += 8) eight_products(A + r * columns, columns, x, out + r);
    for (; r < rows; r++) out[r] = dot(A + r * columns, x, columns);
}

static void add_outer(void *A, ptrdiff_t rows, ptrdiff_t columns, double factor, const double *u, const void *v) {
    for (ptrdiff_t r = 0; r < rows; r++) add_multiple((real *)A + r * columns, (real)(factor * u[r]), v, columns);
}

/* Four rows at a time share their loads of x, and hide each other's latency. */
static void solve(matrix lower, void *vector) {
    real *restrict x = vector;
    for (ptrdiff_t first = 0; first < lower.rows; first += 4) {
        const real *rows[4];
        vec sums[4] = {0};
        ptrdiff_t k = 0;
        EACH(i, 4) rows[i] = row_of(lower, least(first + i, lower.rows - 1));
        for (; k + LANES <= first; k += LANES) EACH(i, 4) sums[i] += load(rows[i] + k) * load(x + k);
        EACH(i, 4) if (first + i < lower.rows) {
            real rest = x[first + i] - finish_dot(sums[i], rows[i], x, k, first);
            EACH(l, i) rest -= rows[i][first + l] * x[first + l];
            x[first + i] = rest * (1 / rows[i][first + i]);
        }
    }
}

/* The blocks of four rows count from the last, so the short one has no columns to its left. */
static void solve_transposed(matrix lower, void *vector) {
    real *restrict x = vector;
    for (ptrdiff_t last = lower.rows - 1; last >= 0; last -= 4) {
        real solved[4] = {0};
        EACH(i, 4) if (i <= last) {
            real rest = x[last - i];
            EACH(l, i) rest -= row_of(lower, last - l)[last - i] * solved[l];
            x[last - i] = solved[i] = rest * (1 / row_of(lower, last - i)[last - i]);
        }
        for (ptrdiff_t k = 0; k < last - 3; k++) EACH(i, 4) x[k] -= solved[i] * row_of(lower, last - i)[k];
    }
}

const elm_one_row TABLE(one_row) = {
    .dot = dot_product,
    .product = product,
    .add_outer = add_outer,
    .solve = solve,
    .solve_transposed = solve_transposed,
    .activate = activate,
};
