#include "scans.h"

#include "vector.h"

#if REAL_BYTES == 8

/* Rows that stay in the first cache while each column's sums stay in registers. */
enum { BAND = 32 };

static int all_finite(const double *values, ptrdiff_t count) {
    /* Only an exponent of all ones carries into the top bit. Integer logic vectorises where isfinite does not. */
    const uint64_t exponent = (uint64_t)0x7ff << 52, lowest = (uint64_t)1 << 52;
    uint64_t carries = 0;
    for (ptrdiff_t i = 0; i < count; i++) {
        uint64_t word;
        memcpy(&word, values + i, sizeof word);
        carries |= (word & exponent) + lowest;
    }
    return !(carries >> 63);
}

static int all_within(const double *values, const double *lows, const double *highs, ptrdiff_t count) {
    uint64_t outside = 0;
    for (ptrdiff_t i = 0; i < count; i++) outside |= (values[i] < lows[i]) | (values[i] > highs[i]);
    return !outside;
}

static void summarise(const double *x, ptrdiff_t rows, ptrdiff_t stride, const double *weights, elm_summary to) {
    const double *end = x + (rows - 1) * stride + to.columns;
    const double starts[] = {0, 0, __builtin_inf(), -__builtin_inf()};
    for (ptrdiff_t k = 0; k < to.width; k += LANES) EACH(r, 4) store(to.out + r * to.width + k, splat(starts[r]));
    for (ptrdiff_t band = 0; band < rows; band += BAND)
        for (ptrdiff_t k = 0; k < to.columns; k += LANES) {
            vec shift = load(to.shift + k), found[4];
            EACH(r, 4) found[r] = load(to.out + r * to.width + k);
            for (ptrdiff_t i = band; i < rows && i < band + BAND; i++) {
                double weight = weights ? weights[i] : 1;
                if (!(weight > 0)) continue;
                vec value = load_before(x + i * stride + k, end), offset = value - shift, weighted = weight * offset;
                found[0] += weighted;
                found[1] += weighted * offset;
                found[2] = vmin(found[2], value);
                found[3] = vmax(found[3], value);
            }
            EACH(r, 4) store(to.out + r * to.width + k, found[r]);
        }
}

const elm_scans TABLE(scans) = {.all_finite = all_finite, .all_within = all_within, .summarise = summarise};

#else
const elm_scans TABLE(scans) = {0};
#endif
