#include "network.h"

#include "vector.h"

/* Decayed weights pass through the subnormal numbers, on which x86 is a hundred times slower. */
#ifdef __SSE2__
#include <xmmintrin.h>

INLINE unsigned flush_subnormals(void) {
    const unsigned before = _mm_getcsr();
    _mm_setcsr(before | 0x8040);
    return before;
}
INLINE void restore_subnormals(unsigned before) { _mm_setcsr(before); }
#else
INLINE unsigned flush_subnormals(void) { return 0; }
INLINE void restore_subnormals(unsigned before) { (void)before; }
#endif

/* out (m, n) = scalars (m, depth) . vectors (depth, n), where n is whole vectors. Nothing is packed: a tile's
 * activations stay in cache, and with that even layers of a thousand nodes run as fast as through BLAS. */
typedef struct {
    const real *scalars;
    ptrdiff_t m_step, depth_step;
    const real *vectors;
    real *out;
    ptrdiff_t m, n, depth;
} operands;

enum { OVERWRITE, ADD, MULTIPLY };

INLINE void multiply_block(int rows, int vectors, const operands *o, ptrdiff_t row, ptrdiff_t column, int mode) {
    const ptrdiff_t n = o->n, m_step = o->m_step, depth_step = o->depth_step;
    const real *s = o->scalars + row * m_step, *from = o->vectors + column;
    real *out = o->out + row * n + column;
    vec sum[BLOCK_ROWS][BLOCK_VECTORS];
    EACH(i, rows) EACH(v, vectors) sum[i][v] = splat(0);
    _Pragma("GCC unroll 2") for (ptrdiff_t k = o->depth; k > 0; k--, s += depth_step, from += n) {
        vec x[BLOCK_VECTORS];
        EACH(v, vectors) x[v] = load(from + v * LANES);
        EACH(i, rows) EACH(v, vectors) sum[i][v] += splat(s[i * m_step]) * x[v];
    }
    if (mode == ADD) EACH(i, rows) EACH(v, vectors) sum[i][v] += load(out + i * n + v * LANES);
    if (mode == MULTIPLY) EACH(i, rows) EACH(v, vectors) sum[i][v] *= load(out + i * n + v * LANES);
    EACH(i, rows) EACH(v, vectors) store(out + i * n + v * LANES, sum[i][v]);
}

INLINE void multiply_strip(int rows, const operands *o, ptrdiff_t row, int mode) {
    ptrdiff_t column = 0;
    for (; column + BLOCK_VECTORS * LANES <= o->n; column += BLOCK_VECTORS * LANES)
        multiply_block(rows, BLOCK_VECTORS, o, row, column, mode);
    EACH(v, BLOCK_VECTORS - 1) if (o->n - column == (v + 1) * LANES) multiply_block(rows, v + 1, o, row, column, mode);
}

static void multiply(const operands o, int mode) {
    ptrdiff_t row = 0;
    for (; row + BLOCK_ROWS <= o.m; row += BLOCK_ROWS) multiply_strip(BLOCK_ROWS, &o, row, mode);
    EACH(i, BLOCK_ROWS - 1) if (o.m - row == i + 1) multiply_strip(i + 1, &o, row, mode);
}

/* to (n, m) from (m, n), for the first `count` of n; m is whole vectors. */
static void transpose(const real *from, ptrdiff_t m, ptrdiff_t n, ptrdiff_t count, real *to) {
    for (ptrdiff_t i = 0; i < m; i += LANES)
        for (ptrdiff_t j = 0; j < count; j++) {
            vec column;
            EACH(lane, LANES) column[lane] = from[(i + lane) * n + j];
            store(to + j * m + i, column);
        }
}

/* Lanes beyond the tile's last row repeat it, and get a weight of 0. */
INLINE ptrdiff_t row_at(const elm_tile *tile, ptrdiff_t at) {
    return tile->rows[least(at, tile->count - 1)];
}

static void gather(const elm_columns *from, const elm_tile *tile, ptrdiff_t width, real *to) {
    const elm_columns c = *from;
    for (ptrdiff_t at = 0; at < width; at += LANES) {
        const double *rows[LANES];
        EACH(lane, LANES) rows[lane] = doubles_in(c.values, row_at(tile, at + lane));
        for (ptrdiff_t j = 0; j < c.values.columns; j++) {
            vec x;
            EACH(lane, LANES) x[lane] = (real)((rows[lane][j] - c.shift[j]) * c.factor[j]);
            store(to + j * width + at, x);
        }
    }
}

/* Shuffled rows are scattered over memory: ask for all of them before the first is needed. */
static void prefetch(matrix x, const elm_tile *tile) {
    for (ptrdiff_t at = 0; at < tile->count; at++)
        for (ptrdiff_t j = 0; j < least(x.columns, 64); j += 8) __builtin_prefetch(doubles_in(x, tile->rows[at]) + j);
}

INLINE void activate_as(int function, real *values, real *slopes, ptrdiff_t count) {
    for (ptrdiff_t at = 0; at < count; at += BATCH * LANES) {
        vec x[BATCH], slope[BATCH];
        EACH(i, BATCH) x[i] = load(values + at + i * LANES);
        switch (function) {
        case ELM_SIGMOID:
            vsigmoid(x, BATCH);
            EACH(i, BATCH) slope[i] = x[i] - x[i] * x[i];
            break;
        case ELM_TANH:
            vtanh(x, BATCH);
            EACH(i, BATCH) slope[i] = 1 - x[i] * x[i];
            break;
        case ELM_SILU:
            EACH(i, BATCH) slope[i] = x[i];
            vsigmoid(slope, BATCH);
            EACH(i, BATCH) x[i] *= slope[i];
            EACH(i, BATCH) slope[i] += x[i] - x[i] * slope[i];
            break;
        case ELM_SINE:
            EACH(i, BATCH) slope[i] = x[i] + (real)1.5707963267948966;
            vsin(slope, BATCH);
            vsin(x, BATCH);
            break;
        default:
            EACH(i, BATCH) slope[i] = choose((bits)(x[i] > 0), splat(1), splat(0));
            EACH(i, BATCH) x[i] = vmax(splat(0), x[i]);
        }
        EACH(i, BATCH) store(values + at + i * LANES, x[i]);
        EACH(i, BATCH) store(slopes + at + i * LANES, slope[i]);
    }
}

static void activate(int function, real *values, real *slopes, ptrdiff_t count) {
    switch (function) {
    case ELM_SIGMOID: activate_as(ELM_SIGMOID, values, slopes, count); break;
    case ELM_TANH: activate_as(ELM_TANH, values, slopes, count); break;
    case ELM_SILU: activate_as(ELM_SILU, values, slopes, count); break;
    case ELM_SINE: activate_as(ELM_SINE, values, slopes, count); break;
    default: activate_as(ELM_RELU, values, slopes, count);
    }
}

/* SplitMix64's output function. */
INLINE uint64_t scramble(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
}

/* Each row has its own xorshift stream per layer, so its mask does not depend on the tile, the lanes or the thread. */
static void drop(const elm_tile *tile, int layer, ptrdiff_t n_nodes, ptrdiff_t width, real *values, real *slopes) {
    const vec boost = splat(1 / (1 - tile->dropout)), threshold = splat(1 + tile->dropout);
    const uint64_t key = scramble(tile->seed + (uint64_t)layer);
    for (ptrdiff_t at = 0; at < width; at += LANES) {
        bits state;
        EACH(lane, LANES)
            state[lane] = (real_bits)scramble(key + 0x9e3779b97f4a7c15 * (uint64_t)row_at(tile, at + lane)) | 1;
        for (ptrdiff_t i = at; i < n_nodes * width; i += width) {
            state ^= state << 13;
            state ^= state >> (REAL_BYTES == 8 ? 7 : 17);
            state ^= state << (REAL_BYTES == 8 ? 17 : 5);
            vec uniform = (vec)((state >> (8 * REAL_BYTES - MANTISSA_BITS)) | (bits)splat(1)); /* in [1, 2) */
            vec mask = choose((bits)(uniform >= threshold), boost, splat(0));
            store(values + i, load(values + i) * mask);
            store(slopes + i, load(slopes + i) * mask);
        }
    }
}

/* Turns the outputs into the loss's slopes, and the targets into the losses. It writes nothing beyond `count`. */
static void compare(int cross_entropy, real *outputs, real *targets, ptrdiff_t count) {
    if (!cross_entropy) {
        for (ptrdiff_t at = 0; at < count; at += LANES) {
            vec error = load(outputs + at) - load(targets + at);
            store(outputs + at, error);
            store(targets + at, error * error / 2);
        }
        return;
    }
    for (ptrdiff_t at = 0; at < count; at += BATCH * LANES) {
        vec decay[BATCH], logarithm[BATCH];
        EACH(i, BATCH) decay[i] = vabs(load(outputs + at + i * LANES));
        vexp(decay, BATCH, -1);
        EACH(i, BATCH) logarithm[i] = 1 + decay[i];
        vlog(logarithm, BATCH);
        EACH(i, BATCH) if (at + i * LANES < count) {
            vec z = load(outputs + at + i * LANES), target = load(targets + at + i * LANES);
            store(outputs + at + i * LANES, choose((bits)(z > 0), splat(1), decay[i]) / (1 + decay[i]) - target);
            store(targets + at + i * LANES, vmax(splat(0), z) - target * z + logarithm[i]);
        }
    }
}

static double score(const elm_problem *p, const elm_tile *tile, ptrdiff_t width, real *outputs, real *spare) {
    vec total = {0};
    for (const elm_term *term = p->terms; term < p->terms + p->n_terms; term++) {
        const ptrdiff_t count = term->targets.values.columns * width;
        gather(&term->targets, tile, width, spare);
        compare(term->cross_entropy, outputs, spare, count);
        for (ptrdiff_t at = 0; at < width; at += LANES) {
            vec weight, loss = {0};
            EACH(lane, LANES) {
                const real own = p->row_weights ? p->row_weights[row_at(tile, at + lane)] : 1;
                weight[lane] = at + lane < tile->count ? own : 0;
            }
            weight *= (real)term->share;
            for (ptrdiff_t i = at; i < count; i += width) {
                loss += load(spare + i);
                store(outputs + i, load(outputs + i) * weight);
            }
            total += loss * weight;
        }
        outputs += count;
    }
    return vsum(total);
}

#include "network_codes.h"
#include "network_steps.h"

/* Leaves the outputs in the last layer's deltas, and each other layer's slopes in its own. */
static void forward(const elm_problem *p, const elm_tile *tile, ptrdiff_t width) {
    const elm_dense *first = p->layers, *last = first + p->n_layers - 1;
    real *scratch = tile->scratch;
    prefetch(p->inputs.values, tile);
    if (p->embedding.size) {
        WITH_SIZE(p->embedding.size, look_up_as, p, tile, width, scratch + p->codes_at);
        transpose(scratch + p->codes_at, width, first->stride, first->n_inputs, scratch + first->inputs_at);
    } else {
        gather(&p->inputs, tile, width, scratch + first->inputs_at);
    }
    for (const elm_dense *layer = first;; layer++) {
        real *inputs = scratch + layer->inputs_at, *deltas = scratch + layer->deltas_at;
        real *outputs = layer == last ? deltas : scratch + layer[1].inputs_at;
        /* The bias's input, and the padding's. */
        const ptrdiff_t ones = layer->n_inputs * width;
        for (ptrdiff_t at = ones; at < layer->stride * width; at += LANES) store(inputs + at, splat(at < ones + width));
        const real *weights = (const real *)p->parameters + layer->parameters_at;
        multiply((operands){weights, layer->stride, 1, inputs, outputs, layer->n_nodes, width, layer->n_inputs + 1},
                 OVERWRITE);
        if (layer == last) return;
        activate(p->activation, outputs, deltas, layer->n_nodes * width);
        if (tile->dropout > 0) drop(tile, (int)(layer - first), layer->n_nodes, width, outputs, deltas);
    }
}

static void backward(const elm_problem *p, const elm_tile *tile, ptrdiff_t width) {
    real *scratch = tile->scratch, *spare = scratch + p->spare_at, *gradient = tile->gradient;
    for (const elm_dense *layer = p->layers + p->n_layers - 1; layer >= p->layers; layer--) {
        const real *weights = (const real *)p->parameters + layer->parameters_at, *deltas = scratch + layer->deltas_at;
        const int reads_codes = layer == p->layers && p->embedding.size;
        if (!reads_codes) transpose(scratch + layer->inputs_at, layer->stride, width, tile->count, spare);
        multiply((operands){deltas, width, 1, reads_codes ? scratch + p->codes_at : spare,
                            gradient + layer->parameters_at, layer->n_nodes, layer->stride, tile->count},
                 tile->adds ? ADD : OVERWRITE);
        if (layer > p->layers) {
            real *slopes = scratch + layer[-1].deltas_at;
            multiply((operands){weights, 1, layer->stride, deltas, slopes, layer->n_inputs, width, layer->n_nodes},
                     MULTIPLY);
        } else if (reads_codes) {
            const elm_embedding *e = &p->embedding;
            multiply((operands){deltas, 1, width, weights, spare, tile->count, layer->stride, layer->n_nodes},
                     OVERWRITE);
            if (!tile->adds) memset(gradient + e->steps_at, 0, (size_t)(e->scales_at - e->steps_at) * sizeof(real));
            WITH_SIZE(e->size, hand_back_as, p, tile, spare, gradient + e->steps_at);
        }
    }
}

static double propagate(const elm_problem *p, const elm_tile *tile) {
    const unsigned mode = flush_subnormals();
    const ptrdiff_t width = round_up(tile->count, LANES);
    const elm_dense *last = p->layers + p->n_layers - 1;
    real *scratch = tile->scratch, *outputs = scratch + last->deltas_at;
    forward(p, tile, width);
    for (ptrdiff_t at = 0; tile->outputs && at < tile->count; at++)
        for (ptrdiff_t j = 0; j < last->n_nodes; j++) tile->outputs[at * last->n_nodes + j] += outputs[j * width + at];
    const double loss = tile->outputs ? 0 : score(p, tile, width, outputs, scratch + p->spare_at);
    if (tile->gradient) backward(p, tile, width);
    restore_subnormals(mode);
    return loss;
}

const elm_network TABLE(network) = {LANES, propagate, update, update_member, tabulate};
