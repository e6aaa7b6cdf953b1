#include "sensitivity.h"

#include "vector.h"

enum { GROUP = ELM_ROW_PADDING / LANES < BATCH ? ELM_ROW_PADDING / LANES : BATCH };

static real dot(const real *a, const real *b, ptrdiff_t width) {
    vec sum[GROUP] = {0};
    for (ptrdiff_t j = 0; j < width; j += GROUP * LANES)
        EACH(i, GROUP) sum[i] += load(a + j + i * LANES) * load(b + j + i * LANES);
    EACH(i, GROUP - 1) sum[0] += sum[i + 1];
    return vsum(sum[0]);
}

static void differentiate(const elm_kernel_row *row) {
    const real *precision = row->precision, *duals = row->duals;
    real *slope = row->slope, *weighted_slope = row->weighted_slope, *terms = row->terms, *sums = row->sums;
    const ptrdiff_t width = row->width;
    for (ptrdiff_t j = 0; j < width; j += GROUP * LANES) {
        vec term[GROUP] = {0}, total[GROUP] = {0};
        for (int r = 0; r < row->n_scales; r++) {
            const elm_scale scale = row->scales[r];
            if (scale.squarings < 0) {
                EACH(i, GROUP) term[i] = vmin(splat(0), load(slope + j + i * LANES)) * (real)scale.gamma;
                vexp(term, GROUP);
            }
            for (int s = 0; s < scale.squarings; s++) EACH(i, GROUP) term[i] *= term[i];
            EACH(i, GROUP) store(terms + r * width + j + i * LANES, term[i]);
            EACH(i, GROUP) total[i] += term[i] * (real)(scale.weight * scale.gamma);
        }
        EACH(i, GROUP) store(slope + j + i * LANES, total[i]);
        EACH(i, GROUP) store(weighted_slope + j + i * LANES, total[i] * load(precision + j + i * LANES));
    }
    for (int r = 0; r < row->n_scales; r++) {
        *sums++ = dot(terms + r * width, precision, width);
        for (ptrdiff_t t = 0; t < row->n_targets; t++) *sums++ = dot(terms + r * width, duals + t * width, width);
    }
}

const elm_sensitivity TABLE(sensitivity) = {.differentiate = differentiate};
