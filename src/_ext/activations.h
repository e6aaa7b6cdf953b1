/* The functions that are applied to each value of a tile, or of any other array. */
#ifndef ELM_ACTIVATIONS_H
#define ELM_ACTIVATIONS_H

#include "tiles.h"
#include "vector.h"

INLINE void vrelu(vec *x, int n) { EACH(i, n) x[i] = vmax(splat(0), x[i]); }

INLINE void vdecay(vec *x, int n) {
    EACH(i, n) x[i] = vmin(splat(0), x[i]);
    vexp(x, n, 1);
}

INLINE void apply(void (*function)(vec *, int), real *values, ptrdiff_t count) {
    for (ptrdiff_t at = 0; at < count; at += BATCH * LANES) {
        vec x[BATCH];
        EACH(i, BATCH) x[i] = load(values + at + i * LANES);
        function(x, BATCH);
        EACH(i, BATCH) store(values + at + i * LANES, x[i]);
    }
}

/* `count` is rounded up to a whole batch, so the values need slack. */
static void activate_batches(int function, real *values, ptrdiff_t count) {
    switch (function) {
    case ELM_SIGMOID: apply(vsigmoid, values, count); break;
    case ELM_TANH: apply(vtanh, values, count); break;
    case ELM_RELU: apply(vrelu, values, count); break;
    case ELM_SINE: apply(vsin, values, count); break;
    case ELM_LOG: apply(vlog, values, count); break;
    case ELM_ASINH: apply(vasinh, values, count); break;
    case ELM_DECAY: apply(vdecay, values, count); break;
    }
}

/* The last values pass through a padded copy, so nothing beyond them is touched. */
static void activate(int function, void *values, ptrdiff_t count) {
    const ptrdiff_t rest = count % (BATCH * LANES);
    real padded[BATCH * LANES] = {0}, *last = (real *)values + count - rest;
    memcpy(padded, last, rest * sizeof(real));
    activate_batches(function, values, count - rest);
    activate_batches(function, padded, rest);
    memcpy(last, padded, rest * sizeof(real));
}

#endif
