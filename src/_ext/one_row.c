#include "one_row.h"

#include "vector.h"

INLINE void some_products(const real *A, int rows, ptrdiff_t columns, const real *x, double *out) {
    vec sums[8] = {0};
    ptrdiff_t whole = columns - columns % LANES;
    for (ptrdiff_t k = 0; k < whole; k += LANES) EACH(r, rows) sums[r] += load(A + r * columns + k) * load(x + k);
    EACH(r, rows) {
        real sum = vsum(sums[r]);
        for (ptrdiff_t k = whole; k < columns; k++) sum += A[r * columns + k] * x[k];
        out[r] = sum;
    }
}

static void product(const void *matrix, ptrdiff_t rows, ptrdiff_t columns, const void *x, double *out) {
    const real *A = matrix;
    ptrdiff_t r = 0;
    for (; r + 8 <= rows; r += 8) some_products(A + r * columns, 8, columns, x, out + r);
    for (; r < rows; r++) some_products(A + r * columns, 1, columns, x, out + r);
}

#if REAL_BYTES == 8

static void add_outer(double *restrict A, ptrdiff_t rows, ptrdiff_t columns, double factor, const double *u,
                      const double *restrict v) {
    for (ptrdiff_t r = 0; r < rows; r++) {
        double weight = factor * u[r];
        for (ptrdiff_t k = 0; k < columns; k++) A[r * columns + k] += weight * v[k];
    }
}

INLINE void apply(void (*function)(vec *, int), double *x, ptrdiff_t count) {
    for (; count > 0; x += BATCH * LANES, count -= BATCH * LANES) {
        vec batch[BATCH] = {0};
        size_t bytes = count < BATCH * LANES ? count * sizeof *x : sizeof batch;
        memcpy(batch, x, bytes);
        function(batch, BATCH);
        memcpy(x, batch, bytes);
    }
}

static void exp_in_place(double *x, ptrdiff_t count) { apply(vexp, x, count); }

static void tanh_in_place(double *x, ptrdiff_t count) { apply(vtanh, x, count); }

const elm_one_row TABLE(one_row) = {
    .product = product, .add_outer = add_outer, .exp = exp_in_place, .tanh = tanh_in_place};

#else
const elm_one_row TABLE(one_row) = {.product = product};
#endif
