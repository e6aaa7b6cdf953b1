#include "memberships.h"

#include "vector.h"

#if REAL_BYTES == 8

enum { STEP = BATCH * LANES, SIDE = 3 };
/* Errors are held within this range: their ratios stay finite, and models that all fit a row to rounding share it. */
static const double LEAST_ERROR = 1e-16, MOST_ERROR = 1e200;

#define EACH_STEP(at, length) for (ptrdiff_t at = 0; at < (length); at += STEP)
#define AT(lines, line, at, v) ((lines) + (line) * ELM_LINE + (at) + (v) * LANES)

static void gather(const double *x, ptrdiff_t stride, ptrdiff_t rows, ptrdiff_t columns, ptrdiff_t length, double *lines) {
    ptrdiff_t i = 0;
    for (; i + LANES <= rows; i += LANES)
        for (ptrdiff_t j = 0; j < columns; j++) {
            __builtin_prefetch(x + (i + ELM_LINE) * stride + j * LANES, 0, 2); /* the next tile */
            vec values = {0};
            EACH(lane, LANES) values[lane] = x[(i + lane) * stride + j];
            store(AT(lines, j, i, 0), values);
        }
    for (; i < length; i++)
        for (ptrdiff_t j = 0; j < columns; j++) *AT(lines, j, i, 0) = i < rows ? x[i * stride + j] : 0;
}

INLINE void combine(const double *lines, ptrdiff_t width, const double *coefficients, ptrdiff_t at, vec *sum) {
    EACH(v, BATCH) sum[v] = splat(0);
    for (ptrdiff_t j = 0; j < width; j++) EACH(v, BATCH) sum[v] += coefficients[j] * load(AT(lines, j, at, v));
}

static void errors(const double *lines, ptrdiff_t width, const double *coefficients, ptrdiff_t n_models,
                   ptrdiff_t n_targets, ptrdiff_t length, double *out) {
    EACH_STEP(at, length) for (ptrdiff_t i = 0; i < n_models; i++) {
        vec squares[BATCH] = {0}, fitted[BATCH];
        for (ptrdiff_t t = 0; t < n_targets; t++) {
            combine(lines, width, coefficients + (i * n_targets + t) * width, at, fitted);
            EACH(v, BATCH) {
                vec residual = load(AT(lines, width + t, at, v)) - fitted[v];
                squares[v] += residual * residual;
            }
        }
        EACH(v, BATCH) store(AT(out, i, at, v), squares[v]);
    }
}

/* x^exponent, for x in (0, 1]. */
INLINE void raise_to(vec *x, double exponent) {
    if (exponent == 1) return;
    vlog(x, BATCH);
    EACH(v, BATCH) x[v] *= exponent;
    vexp(x, BATCH);
}

INLINE vec bounded(vec error) { return vmax(vmin(error, splat(MOST_ERROR)), splat(LEAST_ERROR)); }

/* With r = (least E / E)^(1/(m-1)), which cannot overflow: u = r/sum(r), and u^m = r^m/sum(r)^m. */
static void share(double *errors, ptrdiff_t n_models, double fuzziness, int raised, ptrdiff_t length, double *costs) {
    EACH_STEP(at, length) {
        vec least[BATCH], total[BATCH] = {0}, ratio[BATCH], r[BATCH];
        EACH(v, BATCH) least[v] = splat(MOST_ERROR);
        for (ptrdiff_t i = 0; i < n_models; i++)
            EACH(v, BATCH) least[v] = vmin(bounded(load(AT(errors, i, at, v))), least[v]);
        for (ptrdiff_t i = 0; i < n_models; i++) {
            EACH(v, BATCH) r[v] = ratio[v] = least[v] / bounded(load(AT(errors, i, at, v)));
            raise_to(r, 1 / (fuzziness - 1));
            EACH(v, BATCH) {
                total[v] += r[v];
                store(AT(errors, i, at, v), raised ? r[v] * ratio[v] : r[v]);
            }
        }
        EACH(v, BATCH) r[v] = total[v] = 1 / total[v];
        raise_to(r, fuzziness - 1);
        EACH(v, BATCH) store(AT(costs, 0, at, v), least[v] * r[v]);
        for (ptrdiff_t i = 0; i < n_models; i++)
            EACH(v, BATCH) store(AT(errors, i, at, v), load(AT(errors, i, at, v)) * (raised ? total[v] * r[v] : total[v]));
    }
}

static double loss(const double *costs, double bandwidth, ptrdiff_t length, double *weights) {
    const double cap = 2 * bandwidth * bandwidth;
    vec sum = {0}, cost[BATCH], kept[BATCH];
    EACH_STEP(at, length) {
        EACH(v, BATCH) cost[v] = load(AT(costs, 0, at, v));
        if (bandwidth > 0) {
            EACH(v, BATCH) kept[v] = cost[v] * (-1 / cap);
            vexp(kept, BATCH);
            /* 1 - exp(-x) cancels for a tiny x, where the loss is the cost itself. */
            EACH(v, BATCH) cost[v] = choose((bits)(cost[v] < 1e-8 * cap), cost[v], cap * (1 - kept[v]));
        }
        EACH(v, BATCH) {
            vec weight = load(AT(weights, 0, at, v));
            sum += weight * cost[v];
            if (bandwidth > 0) store(AT(weights, 0, at, v), weight * kept[v]);
        }
    }
    return vsum(sum);
}

static void add_moments(const double *lines, ptrdiff_t width, const double *weights, const double *shares,
                        ptrdiff_t length, double *sums) {
    vec weighted[SIDE][ELM_LINE / LANES];
    for (ptrdiff_t i = 0; i < width; i += SIDE) {
        for (ptrdiff_t k = 0; k < length / LANES; k++) {
            vec weight = load(AT(weights, 0, 0, k)) * load(AT(shares, 0, 0, k));
            EACH(a, SIDE) weighted[a][k] = weight * load(AT(lines, i + a, 0, k));
        }
        for (ptrdiff_t j = 0; j <= i; j += SIDE) {
            vec sum[SIDE][SIDE];
            EACH(a, SIDE) EACH(b, SIDE) sum[a][b] = splat(0);
            for (ptrdiff_t k = 0; k < length / LANES; k++)
                EACH(b, SIDE) {
                    vec other = load(AT(lines, j + b, 0, k));
                    EACH(a, SIDE) sum[a][b] += weighted[a][k] * other;
                }
            EACH(a, SIDE) EACH(b, SIDE)
                if (i + a < width && j + b <= i + a) sums[(i + a) * width + j + b] += vsum(sum[a][b]);
        }
    }
}

static double gate(double *lines, ptrdiff_t width, const double *coefficients, ptrdiff_t n_models, const double *weights,
                   ptrdiff_t length, double *priors, double *gradient) {
    double *posteriors = AT(lines, width, 0, 0);
    vec sum = {0};
    EACH_STEP(at, length) {
        vec score[BATCH], most[BATCH], total[BATCH] = {0}, joint[BATCH] = {0};
        for (ptrdiff_t i = 0; i < n_models; i++) {
            combine(lines, width, coefficients + i * width, at, score);
            EACH(v, BATCH) most[v] = i ? vmax(most[v], score[v]) : score[v];
            EACH(v, BATCH) store(AT(priors, i, at, v), score[v]);
        }
        for (ptrdiff_t i = 0; i < n_models; i++) {
            EACH(v, BATCH) score[v] = load(AT(priors, i, at, v)) - most[v];
            vexp(score, BATCH);
            EACH(v, BATCH) {
                vec both = score[v] * bounded(load(AT(posteriors, i, at, v)));
                total[v] += score[v], joint[v] += both;
                store(AT(priors, i, at, v), score[v]);
                store(AT(posteriors, i, at, v), both);
            }
        }
        EACH(v, BATCH) total[v] = 1 / total[v], score[v] = joint[v] * total[v], joint[v] = 1 / joint[v];
        for (ptrdiff_t i = 0; i < n_models; i++)
            EACH(v, BATCH) {
                store(AT(priors, i, at, v), load(AT(priors, i, at, v)) * total[v]);
                store(AT(posteriors, i, at, v), load(AT(posteriors, i, at, v)) * joint[v]);
            }
        vlog(score, BATCH);
        EACH(v, BATCH) sum -= load(AT(weights, 0, at, v)) * score[v];
    }
    for (ptrdiff_t i = 0; i < n_models; i++) {
        vec excess[ELM_LINE / LANES];
        for (ptrdiff_t k = 0; k < length / LANES; k++)
            excess[k] = load(AT(weights, 0, 0, k)) * (load(AT(priors, i, 0, k)) - load(AT(posteriors, i, 0, k)));
        for (ptrdiff_t j = 0; j < width; j++) {
            vec slope[BATCH] = {0};
            EACH_STEP(at, length) EACH(v, BATCH) slope[v] += excess[at / LANES + v] * load(AT(lines, j, at, v));
            EACH(v, BATCH - 1) slope[0] += slope[v + 1];
            gradient[i * width + j] += vsum(slope[0]);
        }
    }
    return vsum(sum);
}

static void curvature(const double *priors, const double *posteriors, ptrdiff_t i, ptrdiff_t j, ptrdiff_t length,
                      double *out) {
    for (ptrdiff_t at = 0; at < length; at += LANES) {
        vec before = load(AT(priors, i, at, 0)) * load(AT(priors, j, at, 0));
        vec after = load(AT(posteriors, i, at, 0)) * load(AT(posteriors, j, at, 0));
        store(out + at, vmax(before - after, splat(0)));
    }
}

const elm_memberships TABLE(memberships) = {
    .gather = gather,
    .errors = errors,
    .share = share,
    .loss = loss,
    .add_moments = add_moments,
    .gate = gate,
    .curvature = curvature,
};

#else
/* The fuzzy models compute in float64 only. */
const elm_memberships TABLE(memberships) = {0};
#endif
