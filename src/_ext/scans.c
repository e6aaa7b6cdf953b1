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

static void summarise(matrix x, const double *weights, const double *shifts, matrix out) {
    const double *end = row_of(x, x.rows - 1) + x.columns;
    const double starts[] = {0, 0, __builtin_inf(), -__builtin_inf()};
    for (ptrdiff_t k = 0; k < x.columns; k += LANES) EACH(r, 4) store(row_of(out, r) + k, splat(starts[r]));
    for (ptrdiff_t band = 0; band < x.rows; band += BAND)
        for (ptrdiff_t k = 0; k < x.columns; k += LANES) {
            vec shift = load(shifts + k), found[4];
            EACH(r, 4) found[r] = load(row_of(out, r) + k);
            for (ptrdiff_t i = band; i < x.rows && i < band + BAND; i++) {
                double weight = weights ? weights[i] : 1;
                if (!(weight > 0)) continue;
                vec value = load_before(row_of(x, i) + k, end), offset = value - shift, weighted = weight * offset;
                found[0] += weighted;
                found[1] += weighted * offset;
                found[2] = vmin(found[2], value);
                found[3] = vmax(found[3], value);
            }
            EACH(r, 4) store(row_of(out, r) + k, found[r]);
        }
}

const elm_scans TABLE(scans) = {.all_finite = all_finite, .all_within = all_within, .summarise = summarise};

#else
const elm_scans TABLE(scans) = {0};
#endif
