#include "rank_updates.h"

#include "panels.h"

/* Two panels this deep stay in the first cache. It is also the length of a float32 sum. */
enum { DEPTH = 128 };

/* Below this a sum of squares may have lost terms to underflow, and its reflector would not be orthogonal. */
#define NEGLIGIBLE_SQUARES (REAL_BYTES == 8 ? 1e-280 : 1e-28)

INLINE void add_tile(int vectors, const real *a, const real *b, ptrdiff_t rows, double *restrict block) {
    vec sum[TILE][VECTORS];
    inner_products(sum, vectors, columns_of(a), b, rows);
    EACH(i, TILE) {
        real row[PANEL];
        EACH(v, vectors) store(row + v * LANES, sum[i][v]);
        for (int j = 0; j < vectors * LANES; j++) block[i * PANEL + j] += row[j];
    }
}

static void add_block(const elm_panels *z, ptrdiff_t panel, ptrdiff_t other, double *total, ptrdiff_t stride) {
    const real *a = (const real *)z->data + panel * z->stride, *b = (const real *)z->data + other * z->stride;
    ptrdiff_t height = least(PANEL, z->columns - panel * PANEL);
    double *corner = total + (panel * stride + other) * PANEL;
    _Alignas(64) double block[PANEL * PANEL] = {0};
    for (ptrdiff_t i = 0; i < height; i++)
        for (int j = 0; j < PANEL; j += 8) __builtin_prefetch(corner + i * stride + j, 1, 2);
    for (ptrdiff_t k = 0; k < z->rows; k += DEPTH) {
        ptrdiff_t rows = least(DEPTH, z->rows - k), at = k * PANEL;
        for (ptrdiff_t i = 0; i < height; i += TILE) {
            if (other < panel || i + TILE > 2 * LANES) add_tile(3, a + at + i, b + at, rows, block + i * PANEL);
            else if (i + TILE > LANES) add_tile(2, a + at + i, b + at, rows, block + i * PANEL);
            else add_tile(1, a + at + i, b + at, rows, block + i * PANEL);
        }
    }
    for (ptrdiff_t i = 0; i < height; i++)
        for (ptrdiff_t j = 0; j < (other < panel ? PANEL : i + 1); j++)
            corner[i * stride + j] += block[i * PANEL + j];
}

static void add_gram(const elm_panels *z, ptrdiff_t first, ptrdiff_t stop, double *total, ptrdiff_t stride) {
    for (ptrdiff_t other = 0; other < stop; other++)
        for (ptrdiff_t panel = first > other ? first : other; panel < stop; panel++)
            add_block(z, panel, other, total, stride);
}

/* I - tau u u', where u is `head` in R's row and a packed column below. Overlaps are with the others of its tile. */
typedef struct {
    real head, tau, overlaps[TILE];
} reflector;

/* Apply TILE reflectors to a panel and its rows of R. */
static void reflect(const reflector *h, const real *u, ptrdiff_t rows, real *restrict r, real *restrict panel) {
    vec w[TILE][VECTORS];
    inner_products(w, VECTORS, columns_of(u), panel, rows);
    EACH(i, TILE) EACH(v, VECTORS) {
        vec top = load(r + i * PANEL + v * LANES), sum = w[i][v] + h[i].head * top;
        EACH(l, i) sum -= h[i].overlaps[l] * w[l][v];
        w[i][v] = h[i].tau * sum;
        store(r + i * PANEL + v * LANES, top - h[i].head * w[i][v]);
    }
    for (real *end = panel + rows * PANEL; panel < end; u += PANEL, panel += PANEL) {
        vec row[VECTORS];
        EACH(v, VECTORS) row[v] = load(panel + v * LANES);
        EACH(i, TILE) EACH(v, VECTORS) row[v] -= u[i] * w[i][v];
        EACH(v, VECTORS) store(panel + v * LANES, row[v]);
    }
}

/* The reflector that clears a panel's column into `r`, its row of R, applied to the columns after it. */
static reflector clear_column(int column, ptrdiff_t rows, real *r, real *panel) {
    vec sums[4][VECTORS] = {0};
    ptrdiff_t k = 0;
    for (; k + 4 <= rows; k += 4)
        EACH(i, 4) EACH(v, VECTORS)
            sums[i][v] += panel[(k + i) * PANEL + column] * load(panel + (k + i) * PANEL + v * LANES);
    for (; k < rows; k++)
        EACH(v, VECTORS) sums[0][v] += panel[k * PANEL + column] * load(panel + k * PANEL + v * LANES);
    real dots[PANEL], w[PANEL] = {0};
    EACH(v, VECTORS) store(dots + v * LANES, (sums[0][v] + sums[1][v]) + (sums[2][v] + sums[3][v]));
    reflector h = {0};
    if (dots[column] < NEGLIGIBLE_SQUARES) return h;
    real norm = (real)__builtin_copysign(__builtin_sqrt(r[column] * r[column] + dots[column]), r[column]);
    h.head = r[column] + norm;
    h.tau = 1 / (norm * h.head);
    memcpy(h.overlaps, dots + column / TILE * TILE, sizeof h.overlaps);
    r[column] = -norm;
    for (int j = column + 1; j < PANEL; j++) {
        w[j] = h.tau * (h.head * r[j] + dots[j]);
        r[j] -= h.head * w[j];
    }
    for (real *end = panel + rows * PANEL; panel < end; panel += PANEL) {
        real u = panel[column];
        EACH(v, VECTORS) store(panel + v * LANES, load(panel + v * LANES) - u * load(w + v * LANES));
    }
    return h;
}

/* Left-looking: a panel stays in the first cache while all the earlier reflectors stream past it. */
static void absorb(const elm_panels *z, double *r, ptrdiff_t stride, ptrdiff_t order, void *scratch) {
    real *top = scratch, *packed = z->data;
    reflector *h = (reflector *)(top + (order + PANEL) * PANEL);
    memset(h + order, 0, TILE * sizeof *h);
    for (ptrdiff_t j = 0; j < z->columns; j += PANEL) {
        real *panel = packed + j / PANEL * z->stride;
        ptrdiff_t width = least(PANEL, z->columns - j), height = least(j + PANEL, order);
        memset(top, 0, (height + TILE) * PANEL * sizeof(real));
        for (ptrdiff_t i = 0; i < height; i++)
            for (ptrdiff_t c = 0; c < width; c++) top[i * PANEL + c] = (real)r[i * stride + j + c];
        for (ptrdiff_t i = 0; i < least(j, order); i += TILE)
            reflect(h + i, packed + i / PANEL * z->stride + i % PANEL, z->rows, top + i * PANEL, panel);
        for (ptrdiff_t i = j; i < height; i++) h[i] = clear_column((int)(i - j), z->rows, top + i * PANEL, panel);
        for (ptrdiff_t i = 0; i < height; i++)
            for (ptrdiff_t c = 0; c < width; c++) r[i * stride + j + c] = top[i * PANEL + c];
    }
}

/* Four rows at a time share their loads of x, and hide each other's latency. */
INLINE void substitute_forward(int rows, const real *row, ptrdiff_t stride, ptrdiff_t at, real *restrict x) {
    vec sums[4] = {0};
    ptrdiff_t k = 0;
    for (; k + LANES <= at; k += LANES) EACH(i, rows) sums[i] += load(row + i * stride + k) * load(x + k);
    EACH(i, rows) {
        real rest = x[at + i] - vsum(sums[i]);
        for (ptrdiff_t l = k; l < at; l++) rest -= row[i * stride + l] * x[l];
        EACH(l, i) rest -= row[i * stride + at + l] * x[at + l];
        x[at + i] = rest * (1 / row[i * stride + at + i]);
    }
}

INLINE void substitute_back(int rows, const real *row, ptrdiff_t stride, ptrdiff_t at, real *restrict x) {
    real solved[4];
    EACH(back, rows) {
        int i = rows - 1 - back;
        real rest = x[at + i];
        EACH(l, back) rest -= row[(rows - 1 - l) * stride + at + i] * solved[rows - 1 - l];
        x[at + i] = solved[i] = rest * (1 / row[i * stride + at + i]);
    }
    ptrdiff_t k = 0;
    for (; k + LANES <= at; k += LANES) {
        vec rest = load(x + k);
        EACH(i, rows) rest -= solved[i] * load(row + i * stride + k);
        store(x + k, rest);
    }
    for (; k < at; k++) EACH(i, rows) x[k] -= solved[i] * row[i * stride + k];
}

static void substitute(const void *lower, ptrdiff_t stride, ptrdiff_t order, int transposed, void *x) {
    const real *l = lower;
    ptrdiff_t whole = order - order % 4;
    if (transposed) {
        for (ptrdiff_t i = order - 1; i >= whole; i--) substitute_back(1, l + i * stride, stride, i, x);
        for (ptrdiff_t i = whole - 4; i >= 0; i -= 4) substitute_back(4, l + i * stride, stride, i, x);
    } else {
        for (ptrdiff_t i = 0; i < whole; i += 4) substitute_forward(4, l + i * stride, stride, i, x);
        for (ptrdiff_t i = whole; i < order; i++) substitute_forward(1, l + i * stride, stride, i, x);
    }
}

static void deflate(const void *direction, const void *vector, ptrdiff_t length, void *result) {
    const real *g = direction, *u = vector;
    real *restrict x = result;
    vec sums[4] = {0};
    ptrdiff_t k = 0;
    for (; k + 4 * LANES <= length; k += 4 * LANES)
        EACH(i, 4) sums[i] += load(g + k + i * LANES) * load(u + k + i * LANES);
    for (; k + LANES <= length; k += LANES) sums[0] += load(g + k) * load(u + k);
    real dot = vsum((sums[0] + sums[1]) + (sums[2] + sums[3]));
    for (; k < length; k++) dot += g[k] * u[k];
    _Pragma("GCC unroll 4") for (k = 0; k + LANES <= length; k += LANES) store(x + k, load(x + k) - dot * load(g + k));
    for (; k < length; k++) x[k] -= dot * g[k];
}

const elm_rank_updates TABLE(rank_updates) = {
    .panel_width = PANEL,
    .add_gram = add_gram,
    .absorb = absorb,
    .substitute = substitute,
    .deflate = deflate,
};
