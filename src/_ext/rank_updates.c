#include "rank_updates.h"

#include "panels.h"

/* Two panels this deep stay in the first cache. It is also the length of a float32 sum. */
enum { DEPTH = 128 };

/* Below this a sum of squares may have lost terms to underflow, and its reflector would not be orthogonal. */
#define NEGLIGIBLE_SQUARES (REAL_BYTES == 8 ? 1e-280 : 1e-28)

INLINE real *panel_of(matrix z, ptrdiff_t index) { return row_of(z, index); }

INLINE void add_tile(int vectors, const real *a, const real *b, ptrdiff_t rows, double *restrict block) {
    vec sum[TILE][VECTORS];
    inner_products(sum, vectors, columns_of(a), b, rows);
    EACH(i, TILE) {
        real row[PANEL];
        EACH(v, vectors) store(row + v * LANES, sum[i][v]);
        for (int j = 0; j < vectors * LANES; j++) block[i * PANEL + j] += row[j];
    }
}

static void add_block(matrix z, ptrdiff_t panel, ptrdiff_t other, matrix total) {
    const real *a = panel_of(z, panel), *b = panel_of(z, other);
    ptrdiff_t height = least(PANEL, z.columns - panel * PANEL);
    double *corner = doubles_in(total, panel * PANEL) + other * PANEL;
    _Alignas(64) double block[PANEL * PANEL] = {0};
    for (ptrdiff_t i = 0; i < height; i++)
        for (int j = 0; j < PANEL; j += 8) __builtin_prefetch(corner + i * total.stride + j, 1, 2);
    for (ptrdiff_t k = 0; k < z.rows; k += DEPTH) {
        ptrdiff_t rows = least(DEPTH, z.rows - k), at = k * PANEL;
        for (ptrdiff_t i = 0; i < height; i += TILE) {
            if (other < panel || i + TILE > 2 * LANES) add_tile(3, a + at + i, b + at, rows, block + i * PANEL);
            else if (i + TILE > LANES) add_tile(2, a + at + i, b + at, rows, block + i * PANEL);
            else add_tile(1, a + at + i, b + at, rows, block + i * PANEL);
        }
    }
    for (ptrdiff_t i = 0; i < height; i++)
        for (ptrdiff_t j = 0; j < (other < panel ? PANEL : i + 1); j++)
            corner[i * total.stride + j] += block[i * PANEL + j];
}

static void add_gram(matrix z, ptrdiff_t first, ptrdiff_t stop, matrix total) {
    for (ptrdiff_t other = 0; other < stop; other++)
        for (ptrdiff_t panel = first > other ? first : other; panel < stop; panel++)
            add_block(z, panel, other, total);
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
static void absorb(matrix z, matrix r, void *scratch) {
    real *top = scratch;
    reflector *h = (reflector *)(top + (r.rows + PANEL) * PANEL);
    memset(h + r.rows, 0, TILE * sizeof *h);
    for (ptrdiff_t j = 0; j < z.columns; j += PANEL) {
        real *panel = panel_of(z, j / PANEL);
        ptrdiff_t width = least(PANEL, z.columns - j), height = least(j + PANEL, r.rows);
        memset(top, 0, (height + TILE) * PANEL * sizeof(real));
        for (ptrdiff_t i = 0; i < height; i++)
            for (ptrdiff_t c = 0; c < width; c++) top[i * PANEL + c] = (real)doubles_in(r, i)[j + c];
        for (ptrdiff_t i = 0; i < least(j, r.rows); i += TILE)
            reflect(h + i, panel_of(z, i / PANEL) + i % PANEL, z.rows, top + i * PANEL, panel);
        for (ptrdiff_t i = j; i < height; i++) h[i] = clear_column((int)(i - j), z.rows, top + i * PANEL, panel);
        for (ptrdiff_t i = 0; i < height; i++)
            for (ptrdiff_t c = 0; c < width; c++) doubles_in(r, i)[j + c] = top[i * PANEL + c];
    }
}

const elm_rank_updates TABLE(rank_updates) = {
    .panel_width = PANEL,
    .add_gram = add_gram,
    .absorb = absorb,
};
