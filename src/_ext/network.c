#include "network.h"

#include "vector.h"

#if REAL_BYTES == 4
const elm_network TABLE(network) = {0};
#else

/* The product's accumulators fill the register file: 32 registers with AVX-512 and NEON, else 16. */
#if VECTOR_BYTES == 64 || defined(__aarch64__)
enum { BLOCK_ROWS = 6, BLOCK_VECTORS = 4 };
#elif VECTOR_BYTES == 32
enum { BLOCK_ROWS = 6, BLOCK_VECTORS = 2 };
#else
enum { BLOCK_ROWS = 4, BLOCK_VECTORS = 2 };
#endif

/* out (m, n) = scalars (m, depth) . vectors (depth, n), where n is whole vectors. Nothing is packed: a tile's
 * activations stay in cache, and with that even layers of a thousand nodes run as fast as through BLAS. */
typedef struct {
    const double *scalars;
    ptrdiff_t m_step, depth_step;
    const double *vectors;
    double *out;
    ptrdiff_t m, n, depth;
} operands;

enum { OVERWRITE, ADD, MULTIPLY };

INLINE void multiply_block(int rows, int vectors, const operands *o, ptrdiff_t row, ptrdiff_t column, int mode) {
    const ptrdiff_t n = o->n, m_step = o->m_step, depth_step = o->depth_step;
    const double *s = o->scalars + row * m_step, *from = o->vectors + column;
    double *out = o->out + row * n + column;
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
static void transpose(const double *from, ptrdiff_t m, ptrdiff_t n, ptrdiff_t count, double *to) {
    for (ptrdiff_t i = 0; i < m; i += LANES)
        for (ptrdiff_t j = 0; j < count; j++) {
            vec column;
            EACH(lane, LANES) column[lane] = from[(i + lane) * n + j];
            store(to + j * m + i, column);
        }
}

/* Lanes beyond the tile's last row repeat it, and get a weight of 0. */
INLINE ptrdiff_t row_at(const elm_tile *tile, ptrdiff_t at) {
    return tile->rows[at < tile->count ? at : tile->count - 1];
}

static void gather(const elm_columns *from, const elm_tile *tile, ptrdiff_t width, double *to) {
    const elm_columns c = *from;
    for (ptrdiff_t at = 0; at < width; at += LANES) {
        const double *rows[LANES];
        EACH(lane, LANES) rows[lane] = c.data + row_at(tile, at + lane) * c.stride;
        for (ptrdiff_t j = 0; j < c.columns; j++) {
            vec x;
            EACH(lane, LANES) x[lane] = rows[lane][j];
            store(to + j * width + at, (x - c.shift[j]) * c.factor[j]);
        }
    }
}

/* Shuffled rows are scattered over memory: ask for all of them before the first is needed. */
static void prefetch(const elm_columns *c, const elm_tile *tile) {
    for (ptrdiff_t at = 0; at < tile->count; at++)
        for (ptrdiff_t j = 0; j < c->columns && j < 64; j += 8)
            __builtin_prefetch(c->data + tile->rows[at] * c->stride + j);
}

INLINE void activate_as(int function, double *values, double *slopes, ptrdiff_t count) {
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
        case ELM_SINE:
            EACH(i, BATCH) slope[i] = x[i] + 1.5707963267948966;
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

static void activate(int function, double *values, double *slopes, ptrdiff_t count) {
    switch (function) {
    case ELM_SIGMOID: activate_as(ELM_SIGMOID, values, slopes, count); break;
    case ELM_TANH: activate_as(ELM_TANH, values, slopes, count); break;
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
static void drop(const elm_tile *tile, int layer, ptrdiff_t n_nodes, ptrdiff_t width, double *values, double *slopes) {
    const vec boost = splat(1 / (1 - tile->dropout)), threshold = splat(1 + tile->dropout);
    const uint64_t key = scramble(tile->seed + (uint64_t)layer);
    for (ptrdiff_t at = 0; at < width; at += LANES) {
        bits state;
        EACH(lane, LANES) state[lane] = scramble(key + 0x9e3779b97f4a7c15 * (uint64_t)row_at(tile, at + lane)) | 1;
        for (ptrdiff_t i = at; i < n_nodes * width; i += width) {
            state ^= state << 13;
            state ^= state >> 7;
            state ^= state << 17;
            vec uniform = (vec)((state >> 12) | (bits)splat(1)); /* in [1, 2) */
            vec mask = choose((bits)(uniform >= threshold), boost, splat(0));
            store(values + i, load(values + i) * mask);
            store(slopes + i, load(slopes + i) * mask);
        }
    }
}

/* Turns the outputs into the loss's slopes, and the targets into the losses. It writes nothing beyond `count`. */
static void compare(int cross_entropy, double *outputs, double *targets, ptrdiff_t count) {
    if (!cross_entropy) {
        for (ptrdiff_t at = 0; at < count; at += LANES) {
            vec error = load(outputs + at) - load(targets + at);
            store(outputs + at, error);
            store(targets + at, 0.5 * error * error);
        }
        return;
    }
    for (ptrdiff_t at = 0; at < count; at += BATCH * LANES) {
        vec decay[BATCH], logarithm[BATCH];
        EACH(i, BATCH) decay[i] = -vabs(load(outputs + at + i * LANES));
        vexp(decay, BATCH);
        EACH(i, BATCH) logarithm[i] = 1 + decay[i];
        vlog(logarithm, BATCH);
        EACH(i, BATCH) if (at + i * LANES < count) {
            vec z = load(outputs + at + i * LANES), target = load(targets + at + i * LANES);
            store(outputs + at + i * LANES, choose((bits)(z > 0), splat(1), decay[i]) / (1 + decay[i]) - target);
            store(targets + at + i * LANES, vmax(splat(0), z) - target * z + logarithm[i]);
        }
    }
}

static double score(const elm_problem *p, const elm_tile *tile, ptrdiff_t width, double *outputs, double *spare) {
    vec total = {0};
    for (const elm_term *term = p->terms; term < p->terms + p->n_terms; term++) {
        const ptrdiff_t count = term->targets.columns * width;
        gather(&term->targets, tile, width, spare);
        compare(term->cross_entropy, outputs, spare, count);
        for (ptrdiff_t at = 0; at < width; at += LANES) {
            vec weight, loss = {0};
            EACH(lane, LANES) {
                const double own = p->row_weights ? p->row_weights[row_at(tile, at + lane)] : 1;
                weight[lane] = at + lane < tile->count ? own : 0;
            }
            weight *= term->share;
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

static double propagate(const elm_problem *p, const elm_tile *tile) {
    const ptrdiff_t width = (tile->count + LANES - 1) / LANES * LANES;
    const elm_dense *first = p->layers, *last = first + p->n_layers - 1;
    double *scratch = tile->scratch, *spare = scratch + p->spare_at;

    prefetch(&p->inputs, tile);
    gather(&p->inputs, tile, width, scratch + first->inputs_at);
    for (const elm_dense *layer = first; layer <= last; layer++) {
        double *inputs = scratch + layer->inputs_at, *deltas = scratch + layer->deltas_at;
        double *outputs = layer == last ? deltas : scratch + layer[1].inputs_at;
        /* The bias's input, and the padding's. */
        const ptrdiff_t ones = layer->n_inputs * width;
        for (ptrdiff_t at = ones; at < layer->stride * width; at += LANES) store(inputs + at, splat(at < ones + width));
        const double *weights = p->parameters + layer->parameters_at;
        multiply((operands){weights, layer->stride, 1, inputs, outputs, layer->n_nodes, width, layer->n_inputs + 1},
                 OVERWRITE);
        if (layer == last) break;
        activate(p->activation, outputs, deltas, layer->n_nodes * width);
        if (tile->dropout > 0) drop(tile, (int)(layer - first), layer->n_nodes, width, outputs, deltas);
    }
    const double loss = score(p, tile, width, scratch + last->deltas_at, spare);
    if (!tile->gradient) return loss;

    for (const elm_dense *layer = last;; layer--) {
        const double *weights = p->parameters + layer->parameters_at, *deltas = scratch + layer->deltas_at;
        double *gradient = tile->gradient + layer->parameters_at;
        transpose(scratch + layer->inputs_at, layer->stride, width, tile->count, spare);
        multiply((operands){deltas, width, 1, spare, gradient, layer->n_nodes, layer->stride, tile->count},
                 tile->adds ? ADD : OVERWRITE);
        if (layer == first) return loss;
        double *slopes = scratch + layer[-1].deltas_at;
        multiply((operands){weights, 1, layer->stride, deltas, slopes, layer->n_inputs, width, layer->n_nodes},
                 MULTIPLY);
    }
}

static void update(const elm_step *step, ptrdiff_t start, ptrdiff_t stop) {
    const elm_step s = *step;
    for (ptrdiff_t at = start; at < stop; at += LANES) {
        vec sum = load(s.parts + at), value = load(s.parameters + at);
        for (ptrdiff_t part = 1; part < s.n_parts; part++) sum += load(s.parts + part * s.part_stride + at);
        vec direction = sum * s.scale + load(s.is_weight + at) * s.decay * value;
        if (s.mean) {
            vec mean = load(s.mean + at) * s.beta1 + direction * (1 - s.beta1);
            vec square = load(s.square + at) * s.beta2 + direction * direction * (1 - s.beta2);
            store(s.mean + at, mean);
            store(s.square + at, square);
            direction = mean / (vsqrt(square) + s.epsilon);
        }
        store(s.parameters + at, value - direction * s.rate);
    }
}

const elm_network TABLE(network) = {.lanes = LANES, .propagate = propagate, .update = update};
#endif
