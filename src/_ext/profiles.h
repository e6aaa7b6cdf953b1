/* The formulas of a kernel's terms, shared by the layers (tiles.c) and by the likelihood (likelihood.c).
 *
 * A term adds up a gap for each column, which gives a distance, and is sum_r weight_r exp(-gamma_r distance).
 * Both passes hold the distance negated, as z.
 */
#ifndef ELM_PROFILES_H
#define ELM_PROFILES_H

#include "tiles.h"
#include "vector.h"

INLINE vec gap_between(int gap, vec x, vec c) {
    switch (gap) {
    case ELM_SQUARES: return (x - c) * (x - c);
    case ELM_ABSOLUTES: return vabs(x - c);
    case ELM_MISMATCHES: return (vec)((bits)(x != c) & (bits)splat(1));
    default: return x * c;
    }
}

/* Moves `n` vectors of exp(gamma z) on from the scale before to this one. Squaring is much cheaper than exp. */
INLINE void next_scale(vec *decay, int n, const real *z, elm_scale scale) {
    if (scale.squarings < 0) {
        EACH(i, n) decay[i] = vmin(splat(0), load(z + i * LANES)) * (real)scale.gamma;
        vexp(decay, n);
    }
    /* The search puts its scales a factor of 8 apart. */
    if (scale.squarings == 3) EACH(s, 3) EACH(i, n) decay[i] *= decay[i];
    else for (int s = 0; s < scale.squarings; s++) EACH(i, n) decay[i] *= decay[i];
}

/* out = the term at z, or out += it. `count` is rounded up to a whole batch. */
OUT_OF_LINE void add_decays(int adds, const real *z, ptrdiff_t count, const elm_scale *scales, int n_scales, real *out) {
    for (ptrdiff_t at = 0; at < count; at += BATCH * LANES) {
        vec decay[BATCH] = {0}, sum[BATCH];
        EACH(i, BATCH) sum[i] = adds ? load(out + at + i * LANES) : splat(0);
        for (int r = 0; r < n_scales; r++) {
            next_scale(decay, BATCH, z + at, scales[r]);
            EACH(i, BATCH) sum[i] += decay[i] * (real)scales[r].weight;
        }
        EACH(i, BATCH) store(out + at + i * LANES, sum[i]);
    }
}

#endif
