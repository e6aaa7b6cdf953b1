#include "trees.h"

#include <stdlib.h>

#include "vector.h"

#if REAL_BYTES == 4

/* A pull, which is the loss's negated gradient, and its curvature. A leaf of sums G and H gains G^2/(H + ridge). */
typedef float pair __attribute__((vector_size(8), aligned(4), may_alias));
typedef uint64_t pairs __attribute__((vector_size(VECTOR_BYTES)));

static void softmax(const float *scores, float *shares, ptrdiff_t outputs, ptrdiff_t rows) {
    for (ptrdiff_t i = 0; i < rows; i += LANES) {
        vec top = load(scores + i), total = {0};
        for (ptrdiff_t c = 1; c < outputs; c++) top = vmax(top, load(scores + c * rows + i));
        for (ptrdiff_t c = 0; c < outputs; c++) {
            vec share = vmax(load(scores + c * rows + i) - top, splat(-20));
            vexp(&share, 1, 1);
            store(shares + c * rows + i, share);
            total += share;
        }
        for (ptrdiff_t c = 0; c < outputs; c++) store(shares + c * rows + i, load(shares + c * rows + i) / total);
    }
}

/* With AVX-512, GCC 12 applies `flag ? vector : vector` to the first lane only. So flags become masks. */
INLINE bits mask_of(int flag) { return (bits){0} - (real_bits)(flag != 0); }

/* Of the sum of `count` outputs from `first` on, or of the `chosen` ones among them. */
static void find_pulls(const elm_grower *g, ptrdiff_t first, ptrdiff_t count, const uint8_t *chosen, float *pulls) {
    const float *fitted = g->of_classes ? g->work + 3 * g->rows : g->scores;
    const bits of_classes = mask_of(g->of_classes);
    for (ptrdiff_t i = 0; i < g->rows; i += LANES) {
        vec target = {0}, fit = {0}, weight = load(g->weights + i);
        for (ptrdiff_t c = first; c < first + count; c++)
            if (!chosen || chosen[c]) target += load(g->targets + c * g->rows + i), fit += load(fitted + c * g->rows + i);
        vec pull = weight * (target - fit), curvature = weight * choose(of_classes, vabs(fit * (1 - fit)), splat(1));
        EACH(lane, LANES) pulls[2 * (i + lane)] = pull[lane], pulls[2 * (i + lane) + 1] = curvature[lane];
    }
}

/* From the pairs of a cut's two sides: the one's gains in the even lanes, and the other's in the odd ones. */
INLINE vec gains_of(vec one, vec other, float ridge) {
    const pairs low = (pairs){0} + 0xFFFFFFFF;
    vec pull = (vec)(((pairs)one & low) | (pairs)other << 32);
    return pull * pull / (vabs((vec)((pairs)one >> 32 | ((pairs)other & ~low))) + ridge);
}

/* The histogram is (bins, width) floats, with a pair for each leaf. Returns the best of the cuts' gains. */
INLINE float score_cuts(const float *histogram, ptrdiff_t n_bins, int width, float ridge, float *gains) {
    const bits adds_up = mask_of(n_bins > 0);
    vec total[2 * TREE_LEAVES / LANES] = {0}, side[2 * TREE_LEAVES / LANES] = {0};
    float best = 0;
    n_bins = labs(n_bins);
    for (ptrdiff_t b = 0; b < n_bins; b++) EACH(v, width / LANES) total[v] += load(histogram + b * width + v * LANES);
    for (ptrdiff_t b = 0; b < n_bins - 1; b++) {
        vec sum = {0};
        EACH(v, width / LANES) {
            side[v] = load(histogram + b * width + v * LANES) + (vec)(adds_up & (bits)side[v]);
            sum += gains_of(side[v], total[v] - side[v], ridge);
        }
        gains[b] = vsum(sum);
        best = gains[b] > best ? gains[b] : best;
    }
    return best;
}

/* A rival must win by more than rounding, so that equal questions are settled alike on every processor. */
static void ask(const elm_grower *g, int level, const ptrdiff_t *candidates, const pair *pulls, const uint8_t *leaf,
                ptrdiff_t *column, ptrdiff_t *cut) {
    float (*histograms)[TREE_BINS * TREE_LEAVES] = (void *)g->histograms;
    const int width = 2 << level > LANES ? 2 << level : LANES, shift = __builtin_ctz(width / 2);
    float best = 0;
    *column = candidates[0], *cut = 0;
    for (ptrdiff_t first = 0; first < g->n_candidates; first += TREE_GROUP) {
        const uint8_t *bins[TREE_GROUP];
        EACH(j, TREE_GROUP) {
            bins[j] = g->bins + candidates[first + j] * g->rows;
            memset(histograms[j], 0, labs(g->n_bins[candidates[first + j]]) * width * sizeof(float));
        }
        for (ptrdiff_t i = 0, rows = g->rows; i < rows; i++) {
            const pair pull = pulls[i];
            const size_t own = leaf[i];
            EACH(j, TREE_GROUP) ((pair *)histograms[j])[((size_t)bins[j][i] << shift) + own] += pull;
        }
        for (int j = 0; j < TREE_GROUP; j++) {
            const ptrdiff_t n_bins = g->n_bins[candidates[first + j]];
            float gains[TREE_BINS], gain = 0;
            EACH(doublings, 4) if (width == LANES << doublings && LANES << doublings <= TREE_LEAVES)
                gain = score_cuts(histograms[j], n_bins, LANES << doublings, g->ridge, gains);
            if (!(gain > best * 1.0001f)) continue;
            best = gain, *column = candidates[first + j], *cut = 0;
            while (gains[*cut] * 1.0001f < gain) ++*cut;
        }
    }
}

static void grow(const elm_grower *g, const ptrdiff_t *candidates, const uint8_t *chosen, ptrdiff_t *columns,
                 ptrdiff_t *cuts, double *leaves) {
    const ptrdiff_t rows = g->rows, outputs = g->outputs;
    const pair *pulls = (pair *)g->work;
    uint8_t *restrict leaf = memset(g->work + 2 * rows, 0, rows);
    if (g->of_classes) softmax(g->scores, g->work + 3 * rows, outputs, rows);
    find_pulls(g, 0, outputs, chosen, g->work);
    for (int level = 0; level < TREE_DEPTH; level++) {
        ask(g, level, candidates + level * g->n_candidates, pulls, leaf, columns + level, cuts + level);
        const uint8_t *bins = g->bins + columns[level] * rows, cut = cuts[level], is_code = g->n_bins[columns[level]] < 0;
        for (ptrdiff_t i = 0; i < rows; i++) leaf[i] = 2 * leaf[i] + (is_code ? bins[i] == cut : bins[i] > cut);
    }
    for (ptrdiff_t c = 0; c < outputs; c++) {
        pair sums[TREE_LEAVES] = {{0}};
        float steps[TREE_LEAVES], *scores = g->scores + c * rows;
        if (outputs > 1) find_pulls(g, c, 1, NULL, g->work);
        for (ptrdiff_t i = 0; i < rows; i++) sums[leaf[i]] += pulls[i];
        for (int l = 0; l < TREE_LEAVES; l++)
            leaves[l * outputs + c] = steps[l] = g->rate * sums[l][0] / (sums[l][1] + g->ridge);
        for (ptrdiff_t i = 0; i < rows; i++) scores[i] += steps[leaf[i]];
    }
}

const elm_trees TABLE(trees) = {.grow = grow};

#else

static void predict(const elm_forest *f, matrix x, double *work, double *out) {
    const ptrdiff_t rows = x.rows, outputs = f->outputs;
    for (ptrdiff_t i = 0; i < round_up(rows, LANES); i++)
        for (ptrdiff_t k = 0; k < f->inputs; k++) work[k * TREE_ROWS + i] = i < rows ? row_of(x, i)[k] : 0;
    memset(out, 0, rows * outputs * sizeof(double));
    for (ptrdiff_t t = 0; t < f->n_trees; t++) {
        const double *bounds = f->bounds + 2 * TREE_DEPTH * t, *leaves = f->leaves + TREE_LEAVES * outputs * t;
        real_bits reached[TREE_ROWS];
        for (ptrdiff_t i = 0; i < rows; i += LANES) {
            bits leaf = {0};
            EACH(level, TREE_DEPTH) {
                vec value = load(work + f->columns[TREE_DEPTH * t + level] * TREE_ROWS + i);
                leaf = leaf + leaf - (bits)((value > bounds[2 * level]) & (value <= bounds[2 * level + 1]));
            }
            memcpy(reached + i, &leaf, sizeof leaf);
        }
        if (outputs == 1)
            for (ptrdiff_t i = 0; i < rows; i++) out[i] += leaves[reached[i]];
        else
            for (ptrdiff_t i = 0; i < rows; i++)
                for (ptrdiff_t c = 0; c < outputs; c++) out[i * outputs + c] += leaves[reached[i] * outputs + c];
    }
}

const elm_trees TABLE(trees) = {.predict = predict};

#endif
