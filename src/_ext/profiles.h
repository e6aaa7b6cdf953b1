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

/* A batch of exp(gamma z). */
INLINE void decay_at(vec *decay, const real *z, double gamma) {
    EACH(i, BATCH) decay[i] = vmin(splat(0), load(z + i * LANES));
    vexp(decay, BATCH, gamma);
}

/* Moves a batch on from the scale before to this one. Squaring is much cheaper than exp. */
INLINE void square_up(vec *decay, elm_scale scale) {
    /* The search puts its scales a factor of 8 apart. */
    if (scale.squarings == 3) EACH(s, 3) EACH(i, BATCH) decay[i] *= decay[i];
    else for (int s = 0; s < scale.squarings; s++) EACH(i, BATCH) decay[i] *= decay[i];
}

/* out = the term at z, or out += it. `count` is rounded up to a whole batch.
 * Each exp and the squarings after it have a loop of their own: in one loop the core would wait on their long chain. */
OUT_OF_LINE void add_decays(int adds, const real *z, ptrdiff_t count, const elm_scale *scales, int n_scales, real *out) {
    vec decays[64];
    for (; count > 0; count -= COUNT(decays) * LANES, z += COUNT(decays) * LANES, out += COUNT(decays) * LANES) {
        const ptrdiff_t n = least(COUNT(decays), (count + LANES - 1) / LANES);
        for (int first = 0, stop = 0; first < n_scales; first = stop) {
            const double gamma = scales[first].gamma;
            while (++stop < n_scales && scales[stop].squarings >= 0) continue;
            for (ptrdiff_t j = 0; j < n; j += BATCH) decay_at(decays + j, z + j * LANES, gamma);
            for (ptrdiff_t j = 0; j < n; j += BATCH) {
                vec decay[BATCH], sum[BATCH];
                EACH(i, BATCH) decay[i] = decays[j + i], sum[i] = adds || first ? load(out + (j + i) * LANES) : splat(0);
                for (int r = first; r < stop; r++) {
                    square_up(decay, scales[r]);
                    EACH(i, BATCH) sum[i] += decay[i] * (real)scales[r].weight;
                }
                EACH(i, BATCH) store(out + (j + i) * LANES, sum[i]);
            }
        }
    }
}

#endif
