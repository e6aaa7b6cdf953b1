#include "tiles.h"

#include "profiles.h"

/* The product's accumulators fill the register file: 32 registers with AVX-512 and NEON, else 16. */
#if VECTOR_BYTES == 64 || defined(__aarch64__)
enum { TILE_ROWS = 6, PANEL_VECTORS = 4 };
#elif VECTOR_BYTES == 32
enum { TILE_ROWS = 6, PANEL_VECTORS = 2 };
#else
enum { TILE_ROWS = 4, PANEL_VECTORS = 2 };
#endif
enum { PANEL = PANEL_VECTORS * LANES };

typedef real as_many_reals __attribute__((vector_size(DOUBLES * REAL_BYTES)));
typedef float as_many_floats __attribute__((vector_size(DOUBLES * 4)));

INLINE doubles squarable(doubles x) {
    typedef int64_t mask __attribute__((vector_size(VECTOR_BYTES)));
    const mask sign = (mask)(-(doubles){0}), limit = (mask)((double)SQUARABLE - (doubles){0});
    mask small = (doubles)((mask)x & ~sign) < (doubles)limit;
    return (doubles)(((mask)x & (small | sign)) | (limit & ~small));
}

INLINE void prepare_all(const double *x, ptrdiff_t x_stride, ptrdiff_t rows, elm_inputs inputs, real *prepared,
                        ptrdiff_t row_stride) {
    const double *end = x + (rows - 1) * x_stride + inputs.count;
    for (ptrdiff_t i = 0; i < rows; i++)
        for (ptrdiff_t k = 0; k < inputs.count; k += DOUBLES) {
            doubles offsets = load_before(x + i * x_stride + k, end);
            if (inputs.shift) offsets = (offsets - load_doubles(inputs.shift + k)) * load_doubles(inputs.factor + k);
            if (inputs.origin) offsets -= load_doubles(inputs.origin + k);
            as_many_reals converted = __builtin_convertvector(squarable(offsets), as_many_reals);
            memcpy(prepared + i * row_stride + k, &converted, sizeof converted);
        }
}

INLINE void prepare_some(const double *x, ptrdiff_t x_stride, ptrdiff_t rows, elm_inputs inputs, real *prepared,
                         ptrdiff_t row_stride) {
    for (ptrdiff_t k = 0; k < inputs.count; k++) {
        const ptrdiff_t column = inputs.columns[k];
        const double shift = inputs.shift ? inputs.shift[column] : 0, factor = inputs.shift ? inputs.factor[column] : 1;
        const double origin = inputs.origin ? inputs.origin[k] : 0, stretch = inputs.origin ? inputs.stretch[k] : 1;
        for (ptrdiff_t i = 0; i < rows; i++) {
            double offset = ((x[i * x_stride + column] - shift) * factor - origin) * stretch;
            offset = offset < SQUARABLE ? offset : SQUARABLE;
            prepared[i * row_stride + k] = (real)(offset > -SQUARABLE ? offset : -SQUARABLE);
        }
    }
}

static void prepare(const double *x, ptrdiff_t x_stride, ptrdiff_t rows, elm_inputs inputs, void *prepared,
                    ptrdiff_t row_stride) {
    const ptrdiff_t n_inputs = inputs.count;
    if (inputs.columns) prepare_some(x, x_stride, rows, inputs, prepared, row_stride);
    else prepare_all(x, x_stride, rows, inputs, prepared, row_stride);
    for (ptrdiff_t i = 0; inputs.origin && i < rows; i++) {
        real *row = (real *)prepared + i * row_stride;
        vec squares = {0};
        ptrdiff_t k = 0;
        for (; k + LANES <= n_inputs; k += LANES) squares += load(row + k) * load(row + k);
        real norm = vsum(squares);
        for (; k < n_inputs; k++) norm += row[k] * row[k];
        row[n_inputs] = norm;
    }
}

typedef struct {
    const real *x, *panel;
    real *tile;
    ptrdiff_t row_stride, depth, n_codes, width;
} operands;

INLINE void measure_block(int gap, int rows, int vectors, ptrdiff_t first_row, operands o) {
    const real *x = o.x + first_row * o.row_stride;
    vec sum[TILE_ROWS][PANEL_VECTORS];
    EACH(i, rows) EACH(v, vectors) sum[i][v] = gap == ELM_PRODUCTS ? load(o.panel + v * LANES) : splat(0);
    _Pragma("GCC unroll 2") for (ptrdiff_t k = 0; k < o.depth; k++) {
        vec nodes[PANEL_VECTORS];
        EACH(v, vectors) nodes[v] = load(o.panel + (k + 1) * PANEL + v * LANES);
        EACH(i, rows) EACH(v, vectors) sum[i][v] += gap_between(gap, splat(x[i * o.row_stride + k]), nodes[v]);
    }
    if (gap != ELM_PRODUCTS) EACH(i, rows) EACH(v, vectors) sum[i][v] *= load(o.panel + v * LANES);
    for (ptrdiff_t k = -o.n_codes; k < 0; k++) EACH(v, vectors) {
        const real *codes = o.panel + 2 * k * PANEL + v * LANES;
        EACH(i, rows)
            sum[i][v] += gap_between(ELM_MISMATCHES, splat(x[i * o.row_stride + k]), load(codes)) * load(codes + PANEL);
    }
    EACH(i, rows) EACH(v, vectors) store(o.tile + (first_row + i) * o.width + v * LANES, sum[i][v]);
}

INLINE void measure_panel(int gap, ptrdiff_t rows, int vectors, operands o) {
    ptrdiff_t i = 0;
    for (; i + TILE_ROWS <= rows; i += TILE_ROWS) measure_block(gap, TILE_ROWS, vectors, i, o);
    for (; i < rows; i++) measure_block(gap, 1, vectors, i, o);
}

INLINE void measure_as(int gap, ptrdiff_t rows, ptrdiff_t panel_stride, operands o) {
    for (ptrdiff_t left = o.width; left > 0; left -= PANEL, o.panel += panel_stride, o.tile += PANEL) {
        if (left >= PANEL) measure_panel(gap, rows, PANEL_VECTORS, o);
        else EACH(v, PANEL_VECTORS - 1) if (left == (v + 1) * LANES) measure_panel(gap, rows, v + 1, o);
    }
}

static void measure(elm_metric metric, const void *prepared, ptrdiff_t row_stride, ptrdiff_t rows, const void *panels,
                    ptrdiff_t panel_stride, ptrdiff_t width, void *tile) {
    operands o = {prepared, panels, tile, row_stride, metric.depth, metric.n_codes, width};
    switch (metric.gap) {
    case ELM_PRODUCTS: measure_as(ELM_PRODUCTS, rows, panel_stride, o); break;
    case ELM_SQUARES: measure_as(ELM_SQUARES, rows, panel_stride, o); break;
    case ELM_ABSOLUTES: measure_as(ELM_ABSOLUTES, rows, panel_stride, o); break;
    }
}

INLINE void activate_as(int function, real *values, ptrdiff_t count) {
    for (ptrdiff_t at = 0; at < count; at += BATCH * LANES) {
        vec x[BATCH];
        EACH(i, BATCH) x[i] = load(values + at + i * LANES);
        switch (function) {
        case ELM_SIGMOID: vsigmoid(x, BATCH); break;
        case ELM_TANH: vtanh(x, BATCH); break;
        case ELM_RELU: EACH(i, BATCH) x[i] = vmax(splat(0), x[i]); break;
        case ELM_SINE: vsin(x, BATCH); break;
        case ELM_LOG: vlog(x, BATCH); break;
        case ELM_ASINH: vasinh(x, BATCH); break;
        case ELM_DECAY:
            EACH(i, BATCH) x[i] = vmin(splat(0), x[i]);
            vexp(x, BATCH);
        }
        EACH(i, BATCH) store(values + at + i * LANES, x[i]);
    }
}

static void activate(int function, void *values, ptrdiff_t count) {
    switch (function) {
    case ELM_SIGMOID: activate_as(ELM_SIGMOID, values, count); break;
    case ELM_TANH: activate_as(ELM_TANH, values, count); break;
    case ELM_RELU: activate_as(ELM_RELU, values, count); break;
    case ELM_SINE: activate_as(ELM_SINE, values, count); break;
    case ELM_LOG: activate_as(ELM_LOG, values, count); break;
    case ELM_ASINH: activate_as(ELM_ASINH, values, count); break;
    case ELM_DECAY: activate_as(ELM_DECAY, values, count); break;
    }
}

static void decays(const void *z, void *tile, ptrdiff_t count, const elm_scale *scales, int n_scales) {
    add_decays(z != tile, z, count, scales, n_scales, tile);
}

static void prepare_waves(void *prepared, ptrdiff_t n_inputs, const elm_scale *scales, int n_scales) {
    real *x = prepared, *phases = x + n_inputs + 1;
    for (int r = 0; r < n_scales; r++) {
        real frequency = (real)(ELM_WAVELET_FREQUENCY * __builtin_sqrt(2 * scales[r].gamma));
        for (ptrdiff_t k = 0; k < n_inputs; k++) {
            phases[2 * r * n_inputs + k] = frequency * x[k] + (real)1.5707963267948966;
            phases[(2 * r + 1) * n_inputs + k] = frequency * x[k];
        }
    }
    activate(ELM_SINE, phases, 2 * n_scales * n_inputs);
}

/* cos(a - b) = cos a cos b + sin a sin b, so no entry needs a cosine of its own. */
INLINE void wavelet_vectors(int rows, const real *z, real *tile, ptrdiff_t width, const real *row_waves,
                            ptrdiff_t row_stride, const real *waves, ptrdiff_t n_inputs, const elm_scale *scales,
                            int n_scales) {
    vec term[BATCH], sum[BATCH];
    EACH(i, rows) sum[i] = z == tile ? splat(0) : load(tile + i * width);
    for (int r = 0; r < n_scales; r++, row_waves += 2 * n_inputs, waves += 2 * n_inputs * PANEL) {
        EACH(i, rows) term[i] = vmin(splat(0), load(z + i * width)) * (real)scales[r].gamma;
        vexp(term, rows);
        for (ptrdiff_t k = 0; k < n_inputs; k++) {
            vec cosine = load(waves + k * PANEL), sine = load(waves + (n_inputs + k) * PANEL);
            EACH(i, rows) {
                const real *row = row_waves + i * row_stride + k;
                term[i] *= row[0] * cosine + row[n_inputs] * sine;
            }
        }
        EACH(i, rows) sum[i] += term[i] * (real)scales[r].weight;
    }
    EACH(i, rows) store(tile + i * width, sum[i]);
}

static void wavelets(const void *z, void *tile, const void *prepared, ptrdiff_t row_stride, ptrdiff_t rows,
                     ptrdiff_t n_inputs, const void *panels, ptrdiff_t panel_stride, ptrdiff_t width,
                     const elm_scale *scales, int n_scales) {
    const real *row_waves = (const real *)prepared + n_inputs + 1;
    for (ptrdiff_t j = 0; j < width; j += LANES) {
        const real *waves = (const real *)panels + j / PANEL * panel_stride + (n_inputs + 2) * PANEL + j % PANEL;
        const real *in = (const real *)z + j;
        real *out = (real *)tile + j;
        ptrdiff_t i = 0;
        for (; i + BATCH <= rows; i += BATCH)
            wavelet_vectors(BATCH, in + i * width, out + i * width, width, row_waves + i * row_stride, row_stride,
                            waves, n_inputs, scales, n_scales);
        for (; i < rows; i++)
            wavelet_vectors(1, in + i * width, out + i * width, width, row_waves + i * row_stride, row_stride, waves,
                            n_inputs, scales, n_scales);
    }
}

static void reduce(const void *tile, ptrdiff_t rows, ptrdiff_t width, const void *coefficients, void *out,
                   ptrdiff_t out_stride) {
    const real *row = tile, *c = coefficients;
    for (ptrdiff_t i = 0; i < rows; i++, row += width) {
        vec even = {0}, odd = {0};
        ptrdiff_t j = 0;
        for (; j + LANES < width; j += 2 * LANES) {
            even += load(row + j) * load(c + j);
            odd += load(row + j + LANES) * load(c + j + LANES);
        }
        if (j < width) even += load(row + j) * load(c + j);
        ((real *)out)[i * out_stride] += vsum(even + odd);
    }
}

INLINE void spread_vectors(int vectors, const real *tile, ptrdiff_t rows, ptrdiff_t width, const real *factors,
                           ptrdiff_t factor_stride, real *out) {
    vec sum[8] = {0};
    for (ptrdiff_t i = 0; i < rows; i++)
        EACH(v, vectors) sum[v] += factors[i * factor_stride] * load(tile + i * width + v * LANES);
    EACH(v, vectors) store(out + v * LANES, load(out + v * LANES) + sum[v]);
}

static void spread(const void *tile, ptrdiff_t rows, ptrdiff_t width, const void *factors, ptrdiff_t factor_stride,
                   void *out) {
    ptrdiff_t j = 0;
    for (; j + 8 * LANES <= width; j += 8 * LANES)
        spread_vectors(8, (const real *)tile + j, rows, width, factors, factor_stride, (real *)out + j);
    for (; j + 2 * LANES <= width; j += 2 * LANES)
        spread_vectors(2, (const real *)tile + j, rows, width, factors, factor_stride, (real *)out + j);
    if (j < width) spread_vectors(1, (const real *)tile + j, rows, width, factors, factor_stride, (real *)out + j);
}

INLINE void dot_products(const real *const *down, const real *const *across, ptrdiff_t start, ptrdiff_t end,
                         double *out, ptrdiff_t out_stride) {
    vec sum[4][2] = {0};
    ptrdiff_t k = start;
    for (; k + LANES <= end; k += LANES)
        EACH(i, 4) EACH(j, 2) sum[i][j] += load(down[i] + k) * load(across[j] + k);
    EACH(i, 4) EACH(j, 2) {
        real total = vsum(sum[i][j]);
        for (ptrdiff_t rest = k; rest < end; rest++) total += down[i][rest] * across[j][rest];
        out[i * out_stride + j] -= total;
    }
}

static void subtract_gram(const void *const *rows, ptrdiff_t count, ptrdiff_t start, ptrdiff_t end, double *out,
                          ptrdiff_t out_stride) {
    for (ptrdiff_t i = 0; i < count; i += 4)
        for (ptrdiff_t j = 0; j < i + 4; j += 2) {
            const real *down[] = {rows[i], rows[i + 1], rows[i + 2], rows[i + 3]}, *across[] = {rows[j], rows[j + 1]};
            dot_products(down, across, start, end, out + i * out_stride + j, out_stride);
        }
}

static void combine(const void *const *rows, ptrdiff_t count, const double *factors, ptrdiff_t length, void *out) {
    real *restrict sum = memset(out, 0, length * sizeof(real));
    for (ptrdiff_t i = 0; i < count; i += 4) {
        const real *row[] = {rows[i], rows[i + 1], rows[i + 2], rows[i + 3]};
        const real factor[] = {(real)factors[i], (real)factors[i + 1], (real)factors[i + 2], (real)factors[i + 3]};
        for (ptrdiff_t k = 0; k < length; k++) EACH(r, 4) sum[k] += factor[r] * row[r][k];
    }
}

static void largest(const void *tile, ptrdiff_t rows, ptrdiff_t width, ptrdiff_t columns, double *out) {
    const real *row = tile;
    for (ptrdiff_t i = 0; i < rows; i++, row += width) {
        vec most = splat(row[0]);
        ptrdiff_t j = 0;
        for (; j + LANES <= columns; j += LANES) most = vmax(most, load(row + j));
        double best = out[i];
        EACH(lane, LANES) best = most[lane] > best ? most[lane] : best;
        for (; j < columns; j++) best = row[j] > best ? row[j] : best;
        out[i] = best;
    }
}

INLINE doubles finished(const real *row, ptrdiff_t j, double factor, const elm_destination *to) {
    as_many_reals stored;
    memcpy(&stored, row + j, sizeof stored);
    doubles values = __builtin_convertvector(stored, doubles);
    if (to->shift) values -= load_doubles(to->shift + j);
    return to->column_scale ? values * (factor * load_doubles(to->column_scale + j)) : values * factor;
}

INLINE void put(int as_float32, void *out, ptrdiff_t at, doubles values, int count) {
    as_many_floats floats = __builtin_convertvector(values, as_many_floats);
    if (as_float32) memcpy((float *)out + at, &floats, count * sizeof(float));
    else memcpy((double *)out + at, &values, count * sizeof(double));
}

INLINE void store_as(int as_float32, const real *tile, ptrdiff_t rows, ptrdiff_t width, ptrdiff_t columns,
                     elm_destination to) {
    for (ptrdiff_t i = 0, last = columns - DOUBLES; i < rows; i++, tile += width) {
        double factor = to.row_scale ? to.row_scale[i] : 1;
        if (last < 0) {
            for (ptrdiff_t j = 0; j < columns; j++) {
                double value = to.shift ? tile[j] - to.shift[j] : tile[j];
                value *= to.column_scale ? factor * to.column_scale[j] : factor;
                put(as_float32, to.data, i * to.stride + j, (doubles){value}, 1);
            }
            continue;
        }
        for (ptrdiff_t j = 0; j < last; j += DOUBLES)
            put(as_float32, to.data, i * to.stride + j, finished(tile, j, factor, &to), DOUBLES);
        /* The last vector overlaps the one before. */
        put(as_float32, to.data, i * to.stride + last, finished(tile, last, factor, &to), DOUBLES);
    }
}

static void store_tile(const void *tile, ptrdiff_t rows, ptrdiff_t width, ptrdiff_t columns, const elm_destination *to) {
    for (ptrdiff_t j = 0, count = columns; j < columns; j += count) {
        elm_destination piece = *to;
        if (to->panel_stride) {
            ptrdiff_t panel = (to->first_column + j) / to->stride, within = (to->first_column + j) % to->stride;
            count = to->stride - within < columns - j ? to->stride - within : columns - j;
            piece.data = (char *)to->data + (panel * to->panel_stride + within) * (to->is_float32 ? 4 : 8);
            if (piece.shift) piece.shift += j;
            if (piece.column_scale) piece.column_scale += j;
        }
        if (to->is_float32) store_as(1, (const real *)tile + j, rows, width, count, piece);
        else store_as(0, (const real *)tile + j, rows, width, count, piece);
    }
}

const elm_tiles TABLE(tiles) = {
    .item_size = sizeof(real),
    .lanes = LANES,
    .panel_width = PANEL,
    .prepare = prepare,
    .prepare_waves = prepare_waves,
    .measure = measure,
    .activate = activate,
    .decays = decays,
    .wavelets = wavelets,
    .reduce = reduce,
    .spread = spread,
    .subtract_gram = subtract_gram,
    .combine = combine,
    .largest = largest,
    .store = store_tile,
};
