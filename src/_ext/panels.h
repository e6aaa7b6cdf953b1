/* The product under the rank updates and the triangular solves. A panel is PANEL columns wide, and stored by rows. */
#ifndef ELM_PANELS_H
#define ELM_PANELS_H

#include "vector.h"

/* TILE x VECTORS accumulators fill the register file, and TILE divides PANEL, so one packing serves both operands. */
#if VECTOR_BYTES == 64
enum { TILE = 8 };
#elif defined(__aarch64__)
enum { TILE = 6 };
#elif VECTOR_BYTES == 32
enum { TILE = 4 };
#else
enum { TILE = 3 };
#endif
enum { VECTORS = 3, PANEL = VECTORS * LANES };

/* TILE vectors, whose entries are `step` items apart. */
typedef struct {
    const real *start[TILE];
    ptrdiff_t step;
} strands;

INLINE strands columns_of(const real *panel) {
    strands s = {.step = PANEL};
    EACH(i, TILE) s.start[i] = panel + i;
    return s;
}

/* sum = a'b, for the first `vectors` of the panel b. */
INLINE void inner_products(vec sum[TILE][VECTORS], int vectors, strands a, const real *b, ptrdiff_t rows) {
    EACH(i, TILE) EACH(v, vectors) sum[i][v] = splat(0);
    _Pragma("GCC unroll 4") for (ptrdiff_t k = 0; k < rows; k++, b += PANEL) {
        vec row[VECTORS];
        EACH(v, vectors) row[v] = load(b + v * LANES);
        EACH(i, TILE) EACH(v, vectors) sum[i][v] += a.start[i][k * a.step] * row[v];
    }
}

#endif
