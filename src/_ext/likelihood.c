#include "likelihood.h"

#include "profiles.h"
#include "triangles.h"

/* A strip has STRIP rows, and ends with the pair of vectors that holds their diagonal. */
enum { STRIP = BATCH, PAIR = 2 * LANES, PADDING = 32 };
#define EACH_STRIP(first, length, n) \
    for (ptrdiff_t first = 0, length; length = round_up(first + STRIP, PAIR), first < (n); first += STRIP)

static const elm_triangles *const triangles = &TABLE(triangles);

typedef struct {
    const elm_process *process;
    ptrdiff_t n, padded, stride, n_vectors;
    real *columns;         /* each term's, centred, and scaled by their weights */
    real *distances;       /* each term's z, strip after strip */
    real *lower, *inverse; /* A and then its factor L; P */
    real *duals;           /* a, for each target, and then for the intercept's column of ones */
    real *vectors;         /* for each target: y, then the derivative of A times a for each parameter; last, the ones */
    real *strips, *panels;
    uintptr_t end;
} workspace;

/* Rows of the workspace, as the triangles take them. */
INLINE matrix as_matrix(const workspace *w, real *rows, ptrdiff_t count) {
    return (matrix){(char *)rows, count, w->n, w->stride, sizeof(real)};
}

static real *take(uintptr_t *free, ptrdiff_t count) {
    real *taken = (real *)*free;
    *free += round_up(count, PADDING) * sizeof(real);
    return taken;
}

static workspace lay_out(const elm_process *p, ptrdiff_t n, uintptr_t free) {
    const ptrdiff_t padded = round_up(n, PADDING), panel = triangles->panel_width, whole = round_up(n, panel) + panel;
    /* An odd stride spreads a column over the cache. */
    workspace w = {p, n, padded, padded + PADDING / 2, p->n_targets * (1 + p->n_parameters) + 1};
    ptrdiff_t n_columns = 0, most_scales = 0;
    for (const elm_term *t = p->terms; t < p->terms + p->n_terms; t++) {
        n_columns += t->n_columns;
        most_scales = t->n_scales > most_scales ? t->n_scales : most_scales;
    }
    w.columns = take(&free, n_columns * w.stride);
    w.distances = take(&free, p->n_terms * padded * (padded + 2 * PADDING) / 2);
    w.lower = take(&free, padded * w.stride);
    w.inverse = take(&free, padded * w.stride);
    w.duals = take(&free, (p->n_targets + 1) * w.stride);
    w.vectors = take(&free, w.n_vectors * w.stride);
    w.strips = take(&free, (1 + most_scales) * STRIP * padded);
    w.panels = take(&free, whole * whole / 2 + panel * whole);
    w.end = free;
    return w;
}

static ptrdiff_t scratch_bytes(const elm_process *process, ptrdiff_t count) { return lay_out(process, count, 0).end; }

static void gather(const workspace *w, const double *values, const ptrdiff_t *rows, double origin, double factor,
                   real *out) {
    for (ptrdiff_t i = 0; i < w->n; i++) out[i] = (real)((values[rows[i]] - origin) * factor);
    memset(out + w->n, 0, (w->stride - w->n) * sizeof(real));
}

static void gather_columns(const workspace *w, const ptrdiff_t *rows) {
    const elm_process *p = w->process;
    real *out = w->columns;
    for (const elm_term *t = p->terms; t < p->terms + p->n_terms; t++)
        for (const elm_column *c = t->columns; c < t->columns + t->n_columns; c++, out += w->stride) {
            /* An intercept makes even products blind to a shift, and values near 0 keep the most digits. */
            double origin = 0;
            if (c->gap != ELM_MISMATCHES && (c->gap != ELM_PRODUCTS || p->fit_intercept))
                for (ptrdiff_t i = 0; i < w->n; i++) origin += c->values[rows[i]];
            double factor = c->gap == ELM_ABSOLUTES ? c->weight : __builtin_sqrt(c->weight);
            gather(w, c->values, rows, origin / w->n, c->gap == ELM_MISMATCHES ? 1 : factor, out);
        }
}

INLINE void subtract_gaps(int gap, vec z[STRIP][2], const real *column, ptrdiff_t first, ptrdiff_t j, real weight) {
    EACH(i, STRIP) EACH(v, 2)
        z[i][v] -= gap_between(gap, splat(column[first + i]), load(column + j + v * LANES)) * weight;
}

static void measure_strip(const elm_term *t, const real *columns, ptrdiff_t stride, ptrdiff_t first, ptrdiff_t length,
                          real *out) {
    for (ptrdiff_t j = 0; j < length; j += PAIR) {
        vec z[STRIP][2] = {0};
        for (int k = 0; k < t->n_columns; k++) {
            const real *column = columns + k * stride;
            switch (t->columns[k].gap) {
            case ELM_PRODUCTS: subtract_gaps(ELM_PRODUCTS, z, column, first, j, -1); break;
            case ELM_SQUARES: subtract_gaps(ELM_SQUARES, z, column, first, j, 1); break;
            case ELM_ABSOLUTES: subtract_gaps(ELM_ABSOLUTES, z, column, first, j, 1); break;
            case ELM_MISMATCHES: subtract_gaps(ELM_MISMATCHES, z, column, first, j, (real)t->columns[k].weight); break;
            }
        }
        EACH(i, STRIP) EACH(v, 2) store(out + i * length + j + v * LANES, z[i][v]);
    }
}

static void make_covariance(const workspace *w, const ptrdiff_t *rows) {
    const elm_process *p = w->process;
    real *z = w->distances, *sum = w->strips;
    EACH_STRIP(first, length, w->n) {
        const real *columns = w->columns;
        memset(sum, 0, STRIP * length * sizeof(real));
        for (const elm_term *t = p->terms; t < p->terms + p->n_terms; t++, z += STRIP * length) {
            measure_strip(t, columns, w->stride, first, length, z);
            if (t->n_scales) add_decays(1, z, STRIP * length, t->scales, t->n_scales, sum);
            else add_multiple(sum, 1, z, STRIP * length);
            columns += t->n_columns * w->stride;
        }
        EACH(i, STRIP) memcpy(w->lower + (first + i) * w->stride, sum + i * length, length * sizeof(real));
    }
    for (ptrdiff_t i = 0; i < w->n; i++) w->lower[i * w->stride + i] += (real)p->noise[rows[i]];
}

/* Take out the part along `ones`, which is L^-1 1 at unit length, or zero. */
static void remove_intercept(const workspace *w, real *whitened, const real *ones) {
    add_multiple(whitened, -dot(whitened, ones, w->padded), ones, w->n);
}

static void substitute_back(const workspace *w, real *x) {
    for (ptrdiff_t i = w->n - 1; i >= 0; i--) {
        x[i] /= w->lower[i * w->stride + i];
        add_multiple(x, -x[i], w->lower + i * w->stride, i);
    }
}

/* P = A^-1 - uu', as a lower triangle with zeros around it. */
static void make_precision(const workspace *w, matrix factor, const real *u) {
    triangles->invert(factor, as_matrix(w, w->inverse, w->n), w->panels);
    for (ptrdiff_t i = 0; i < round_up(w->n, STRIP); i++) {
        const ptrdiff_t kept = i < w->n ? i + 1 : 0;
        add_multiple(w->inverse + i * w->stride, -u[i], u, kept);
        memset(w->inverse + i * w->stride + kept, 0, (round_up(i + 1, PADDING) - kept) * sizeof(real));
    }
}

/* The strip of a symmetric matrix, made to stand for itself and its mirror image: the diagonal is in both. */
static void keep_lower(real *strip, ptrdiff_t first, ptrdiff_t length) {
    EACH(i, STRIP) {
        vec offsets;
        EACH(lane, LANES) offsets[lane] = (real)lane;
        for (ptrdiff_t j = length - PAIR; j < length; j += LANES) {
            vec share = vmax(splat(0), vmin(splat(1), (real)(first + i - j) + (real)0.5 - offsets));
            store(strip + i * length + j, load(strip + i * length + j) * share);
        }
    }
}

enum { NO_GAP = -1 };

/* One strip's part of tr(PM) and of Ma, where M = factor * strip * gap, entry by entry. */
INLINE void contract_as(int gap, const workspace *w, ptrdiff_t first, ptrdiff_t length, const real *strip,
                        const real *column, real factor, ptrdiff_t parameter, double *traces) {
    const ptrdiff_t stride = w->stride;
    const real *precision = w->inverse + first * stride;
    for (int target = 0; target < w->process->n_targets; target++) {
        const real *duals = w->duals + target * stride;
        real *pull = w->vectors + (target * (1 + w->process->n_parameters) + parameter) * stride;
        vec trace[STRIP] = {0}, across[STRIP] = {0}, x[STRIP], moved[STRIP], own[STRIP];
        EACH(i, STRIP) {
            own[i] = splat(duals[first + i]);
            x[i] = splat(gap == NO_GAP ? 0 : column[first + i]);
            moved[i] = splat(gap == ELM_BENDS ? column[first + i - stride] : 0);
        }
        for (ptrdiff_t j = 0; j < first + STRIP; j += LANES) {
            vec down = {0};
            EACH(i, STRIP) {
                vec entry = load(strip + i * length + j);
                if (gap == ELM_BENDS) entry *= (x[i] - load(column + j)) * (moved[i] - load(column + j - stride));
                else if (gap != NO_GAP) entry *= gap_between(gap, x[i], load(column + j));
                trace[i] += entry * load(precision + i * stride + j);
                across[i] += entry * load(duals + j);
                down += entry * own[i];
            }
            store(pull + j, load(pull + j) + down * factor);
        }
        EACH(i, STRIP) pull[first + i] += vsum(across[i]) * factor;
        EACH(i, STRIP - 1) trace[0] += trace[i + 1];
        if (!target) traces[parameter] += 2 * factor * vsum(trace[0]);
    }
}

static void contract(int gap, const workspace *w, ptrdiff_t first, ptrdiff_t length, const real *strip,
                     const real *column, real factor, ptrdiff_t parameter, double *traces) {
#define CONTRACT_AS(gap) \
    case gap: contract_as(gap, w, first, length, strip, column, factor, parameter, traces); break;
    switch (gap) {
        CONTRACT_AS(NO_GAP)
        CONTRACT_AS(ELM_PRODUCTS)
        CONTRACT_AS(ELM_SQUARES)
        CONTRACT_AS(ELM_ABSOLUTES)
        CONTRACT_AS(ELM_MISMATCHES)
        CONTRACT_AS(ELM_BENDS)
    }
}

/* The term's derivative by its distance, and after it exp(gamma z) for each scale. */
static void make_slopes(const elm_term *t, const real *z, ptrdiff_t count, real *out) {
    for (ptrdiff_t at = 0; at < count; at += BATCH * LANES) {
        vec decay[BATCH] = {0}, slope[BATCH];
        EACH(i, BATCH) slope[i] = splat(t->n_scales == 0);
        for (int r = 0; r < t->n_scales; r++) {
            if (t->scales[r].squarings < 0) decay_at(decay, z + at, t->scales[r].gamma);
            square_up(decay, t->scales[r]);
            EACH(i, BATCH) store(out + (1 + r) * count + at + i * LANES, decay[i]);
            EACH(i, BATCH) slope[i] -= decay[i] * (real)(t->scales[r].weight * t->scales[r].gamma);
        }
        EACH(i, BATCH) store(out + at + i * LANES, slope[i]);
    }
}

static void differentiate(const workspace *w, double *traces) {
    const elm_process *p = w->process;
    real *z = w->distances, *slope = w->strips;
    EACH_STRIP(first, length, w->n) {
        const real *column = w->columns;
        const ptrdiff_t count = STRIP * length;
        ptrdiff_t parameter = 1;
        for (const elm_term *t = p->terms; t < p->terms + p->n_terms; t++, z += count) {
            make_slopes(t, z, count, slope);
            for (int r = 0; r <= t->n_scales; r++) keep_lower(slope + r * count, first, length);
            if (t->tied) {
                for (ptrdiff_t j = 0; j < count; j += LANES) store(z + j, load(z + j) * load(slope + j));
                contract(NO_GAP, w, first, length, z, NULL, t->n_scales ? -1 : 1, parameter++, traces);
            }
            for (const elm_column *c = t->columns; c < t->columns + t->n_columns; c++, column += w->stride) {
                real factor = c->gap == ELM_BENDS ? 2 : c->gap == ELM_MISMATCHES ? (real)c->weight : 1;
                if (!t->tied || c->gap == ELM_BENDS)
                    contract(c->gap, w, first, length, slope, column, factor, parameter++, traces);
            }
            for (int r = 0; r < t->n_scales; r++)
                contract(NO_GAP, w, first, length, slope + (1 + r) * count, NULL, (real)t->scales[r].weight,
                         parameter++, traces);
        }
    }
}

static int evaluate(const elm_process *p, elm_patch patch, void *scratch) {
    const workspace space = lay_out(p, patch.count, (uintptr_t)scratch), *w = &space;
    const matrix factor = as_matrix(w, w->lower, w->n);
    const ptrdiff_t n = w->n, stride = w->stride, per_target = 1 + p->n_parameters;
    gather_columns(w, patch.rows);
    make_covariance(w, patch.rows);
    if (!triangles->factor(factor, 0, NULL, w->panels)) return 0;
    memset(patch.traces, 0, per_target * sizeof(double));
    for (ptrdiff_t i = 0; i < n; i++) patch.traces[0] += 2 * __builtin_log(w->lower[i * stride + i]);

    real *ones = w->vectors + (w->n_vectors - 1) * stride, *u = w->duals + p->n_targets * stride;
    memset(w->vectors, 0, w->n_vectors * stride * sizeof(real));
    for (int t = 0; t < p->n_targets; t++)
        gather(w, p->targets + t * p->n_rows, patch.rows, 0, 1, w->duals + t * stride);
    for (ptrdiff_t i = 0; i < stride; i++) u[i] = p->fit_intercept && i < n;
    triangles->solve(factor, as_matrix(w, w->duals, p->n_targets + 1), w->panels);
    if (p->fit_intercept) {
        const real length = (real)__builtin_sqrt(dot(u, u, w->padded));
        for (ptrdiff_t i = 0; i < n; i++) ones[i] = u[i] /= length;
        patch.traces[0] += 2 * __builtin_log(length);
    }
    substitute_back(w, u);
    for (int t = 0; t < p->n_targets; t++) {
        real *duals = w->duals + t * stride;
        remove_intercept(w, duals, ones);
        memcpy(w->vectors + t * per_target * stride, duals, n * sizeof(real));
        substitute_back(w, duals);
        for (ptrdiff_t i = 0; i < n; i++) p->duals[t * p->n_rows + patch.rows[i]] = duals[i];
    }
    if (p->n_parameters) {
        make_precision(w, factor, u);
        differentiate(w, patch.traces);
    }
    /* The diagonal alone takes half of the work. It waits in the place of the whitened vectors. */
    for (ptrdiff_t k = 0; p->precision && !p->n_parameters && k < n; k += triangles->panel_width)
        triangles->inverse_diagonal(factor, k, patch.whitened, w->panels);
    for (ptrdiff_t i = 0; p->precision && i < n; i++)
        p->precision[patch.rows[i]] = p->n_parameters ? w->inverse[i * stride + i] : patch.whitened[i] - u[i] * u[i];
    for (int t = 0; t < p->n_targets; t++) {
        const matrix pulls = as_matrix(w, w->vectors + (t * per_target + 1) * stride, p->n_parameters);
        triangles->solve(factor, pulls, w->panels);
        for (ptrdiff_t k = 0; k < pulls.rows; k++) remove_intercept(w, row_of(pulls, k), ones);
    }
    for (ptrdiff_t k = 0; k < w->n_vectors - 1; k++)
        for (ptrdiff_t i = 0; i < n; i++) patch.whitened[k * n + i] = w->vectors[k * stride + i];
    return 1;
}

const elm_likelihood TABLE(likelihood) = {.scratch_bytes = scratch_bytes, .evaluate = evaluate};
