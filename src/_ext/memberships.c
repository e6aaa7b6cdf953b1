#include "memberships.h"

#include "vector.h"

#if REAL_BYTES == 8

enum { STEP = BATCH * LANES, SIDE = 3 };
/* Errors are held within this range: their ratios stay finite, and models that all fit a row to rounding share it. */
static const double LEAST_ERROR = 1e-16, MOST_ERROR = 1e200;

#define EACH_STEP(at, length) for (ptrdiff_t at = 0; at < (length); at += STEP)
#define AT(lines, line, at, v) ((lines) + (line) * ELM_LINE + (at) + (v) * LANES)

static void gather(matrix x, ptrdiff_t length, double *lines) {
    ptrdiff_t i = 0;
    for (; i + LANES <= x.rows; i += LANES)
        for (ptrdiff_t j = 0; j < x.columns; j++) {
            __builtin_prefetch(row_of(x, i + ELM_LINE) + j * LANES, 0, 2); /* the next tile */
            vec values = {0};
            EACH(lane, LANES) values[lane] = row_of(x, i + lane)[j];
            store(AT(lines, j, i, 0), values);
        }
    for (; i < length; i++)
        for (ptrdiff_t j = 0; j < x.columns; j++) *AT(lines, j, i, 0) = i < x.rows ? row_of(x, i)[j] : 0;
}

/* The fit by one row of the coefficients. */
INLINE void combine(elm_lines t, ptrdiff_t row, ptrdiff_t at, vec *sum) {
    EACH(v, BATCH) sum[v] = splat(0);
    for (ptrdiff_t j = 0; j < t.width; j++)
        EACH(v, BATCH) sum[v] += t.coefficients[row * t.width + j] * load(AT(t.lines, j, at, v));
}

static void errors(elm_lines t) {
    EACH_STEP(at, t.length) for (ptrdiff_t i = 0; i < t.n_models; i++) {
        vec squares[BATCH] = {0}, fitted[BATCH];
        for (ptrdiff_t k = 0; k < t.n_targets; k++) {
            combine(t, i * t.n_targets + k, at, fitted);
            EACH(v, BATCH) {
                vec residual = load(AT(t.lines, t.width + k, at, v)) - fitted[v];
                squares[v] += residual * residual;
            }
        }
        EACH(v, BATCH) store(AT(t.models, i, at, v), squares[v]);
    }
}

/* x^exponent, for x in (0, 1]. */
INLINE void raise_to(vec *x, double exponent) {
    if (exponent == 1) return;
    vlog(x, BATCH);
    vexp(x, BATCH, exponent);
}

INLINE vec bounded(vec error) { return vmax(vmin(error, splat(MOST_ERROR)), splat(LEAST_ERROR)); }

/* With r = (least E / E)^(1/(m-1)), which cannot overflow: u = r/sum(r), and u^m = r^m/sum(r)^m. */
static void share(elm_lines t, double fuzziness, int raised) {
    EACH_STEP(at, t.length) {
        vec least[BATCH], total[BATCH] = {0}, ratio[BATCH], r[BATCH];
        EACH(v, BATCH) least[v] = splat(MOST_ERROR);
        for (ptrdiff_t i = 0; i < t.n_models; i++)
            EACH(v, BATCH) least[v] = vmin(bounded(load(AT(t.models, i, at, v))), least[v]);
        for (ptrdiff_t i = 0; i < t.n_models; i++) {
            EACH(v, BATCH) r[v] = ratio[v] = least[v] / bounded(load(AT(t.models, i, at, v)));
            raise_to(r, 1 / (fuzziness - 1));
            EACH(v, BATCH) {
                total[v] += r[v];
                store(AT(t.models, i, at, v), raised ? r[v] * ratio[v] : r[v]);
            }
        }
        EACH(v, BATCH) r[v] = total[v] = 1 / total[v];
        raise_to(r, fuzziness - 1);
        EACH(v, BATCH) store(AT(t.spare, 0, at, v), least[v] * r[v]);
        for (ptrdiff_t i = 0; i < t.n_models; i++)
            EACH(v, BATCH)
                store(AT(t.models, i, at, v), load(AT(t.models, i, at, v)) * (raised ? total[v] * r[v] : total[v]));
    }
}

static double loss(elm_lines t, double bandwidth) {
    const double cap = 2 * bandwidth * bandwidth;
    vec sum = {0}, cost[BATCH], kept[BATCH];
    EACH_STEP(at, t.length) {
        EACH(v, BATCH) cost[v] = load(AT(t.spare, 0, at, v));
        if (bandwidth > 0) {
            EACH(v, BATCH) kept[v] = cost[v];
            vexp(kept, BATCH, -1 / cap);
            /* 1 - exp(-x) cancels for a tiny x, where the loss is the cost itself. */
            EACH(v, BATCH) cost[v] = choose((bits)(cost[v] < 1e-8 * cap), cost[v], cap * (1 - kept[v]));
        }
        EACH(v, BATCH) {
            vec weight = load(AT(t.weights, 0, at, v));
            sum += weight * cost[v];
            if (bandwidth > 0) store(AT(t.weights, 0, at, v), weight * kept[v]);
        }
    }
    return vsum(sum);
}

static void add_moments(elm_lines t, ptrdiff_t size, const double *shares, double *sums) {
    vec weighted[SIDE][ELM_LINE / LANES];
    for (ptrdiff_t i = 0; i < size; i += SIDE) {
        for (ptrdiff_t k = 0; k < t.length / LANES; k++) {
            vec weight = load(AT(t.weights, 0, 0, k)) * load(AT(shares, 0, 0, k));
            EACH(a, SIDE) weighted[a][k] = weight * load(AT(t.lines, i + a, 0, k));
        }
        for (ptrdiff_t j = 0; j <= i; j += SIDE) {
            vec sum[SIDE][SIDE];
            EACH(a, SIDE) EACH(b, SIDE) sum[a][b] = splat(0);
            for (ptrdiff_t k = 0; k < t.length / LANES; k++)
                EACH(b, SIDE) {
                    vec other = load(AT(t.lines, j + b, 0, k));
                    EACH(a, SIDE) sum[a][b] += weighted[a][k] * other;
                }
            EACH(a, SIDE) EACH(b, SIDE)
                if (i + a < size && j + b <= i + a) sums[(i + a) * size + j + b] += vsum(sum[a][b]);
        }
    }
}

static void gate(elm_lines t, double *sums) {
    double *priors = t.models, *posteriors = AT(t.lines, t.width, 0, 0);
    vec sum = {0};
    EACH_STEP(at, t.length) {
        vec score[BATCH], most[BATCH], total[BATCH] = {0}, joint[BATCH] = {0};
        for (ptrdiff_t i = 0; i < t.n_models; i++) {
            combine(t, i, at, score);
            EACH(v, BATCH) most[v] = i ? vmax(most[v], score[v]) : score[v];
            EACH(v, BATCH) store(AT(priors, i, at, v), score[v]);
        }
        for (ptrdiff_t i = 0; i < t.n_models; i++) {
            EACH(v, BATCH) score[v] = load(AT(priors, i, at, v)) - most[v];
            vexp(score, BATCH, 1);
            EACH(v, BATCH) {
                vec both = score[v] * bounded(load(AT(posteriors, i, at, v)));
                total[v] += score[v], joint[v] += both;
                store(AT(priors, i, at, v), score[v]);
                store(AT(posteriors, i, at, v), both);
            }
        }
        EACH(v, BATCH) total[v] = 1 / total[v], score[v] = joint[v] * total[v], joint[v] = 1 / joint[v];
        for (ptrdiff_t i = 0; i < t.n_models; i++)
            EACH(v, BATCH) {
                store(AT(priors, i, at, v), load(AT(priors, i, at, v)) * total[v]);
                store(AT(posteriors, i, at, v), load(AT(posteriors, i, at, v)) * joint[v]);
            }
        vlog(score, BATCH);
        EACH(v, BATCH) sum -= load(AT(t.weights, 0, at, v)) * score[v];
    }
    *sums++ += vsum(sum);
    for (ptrdiff_t i = 0; i < t.n_models; i++) {
        for (ptrdiff_t k = 0; k < t.length; k++)
            t.spare[k] = t.weights[k] * (*AT(priors, i, k, 0) - *AT(posteriors, i, k, 0));
        for (ptrdiff_t j = 0; j < t.width; j++) {
            vec slope[BATCH] = {0};
            EACH_STEP(at, t.length)
                EACH(v, BATCH) slope[v] += load(AT(t.spare, 0, at, v)) * load(AT(t.lines, j, at, v));
            EACH(v, BATCH - 1) slope[0] += slope[v + 1];
            *sums++ += vsum(slope[0]);
        }
    }
    for (ptrdiff_t i = 0; i < t.n_models; i++)
        for (ptrdiff_t j = 0; j < i; j++, sums += t.width * t.width) {
            for (ptrdiff_t at = 0; at < t.length; at += LANES) {
                vec before = load(AT(priors, i, at, 0)) * load(AT(priors, j, at, 0));
                vec after = load(AT(posteriors, i, at, 0)) * load(AT(posteriors, j, at, 0));
                store(t.spare + at, vmax(before - after, splat(0)));
            }
            add_moments(t, t.width, t.spare, sums);
        }
}

const elm_memberships TABLE(memberships) = {
    .gather = gather,
    .errors = errors,
    .share = share,
    .loss = loss,
    .add_moments = add_moments,
    .gate = gate,
};

#else
/* The fuzzy models compute in float64 only. */
const elm_memberships TABLE(memberships) = {0};
#endif
