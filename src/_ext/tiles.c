#include "activations.h"
#include "profiles.h"

enum { PANEL = BLOCK_VECTORS * LANES };

typedef real as_many_reals __attribute__((vector_size(DOUBLES * REAL_BYTES)));
typedef float as_many_floats __attribute__((vector_size(DOUBLES * 4)));

INLINE doubles squarable(doubles x) {
    typedef int64_t mask __attribute__((vector_size(VECTOR_BYTES)));
    const mask sign = (mask)(-(doubles){0}), limit = (mask)((double)SQUARABLE - (doubles){0});
    mask small = (doubles)((mask)x & ~sign) < (doubles)limit;
    return (doubles)(((mask)x & (small | sign)) | (limit & ~small));
}

typedef struct {
    matrix x;
    const double *shift, *factor;
} scaled_rows;

INLINE void prepare_all(scaled_rows s, elm_inputs inputs, real *prepared, ptrdiff_t row_stride) {
    const double *end = doubles_in(s.x, s.x.rows - 1) + inputs.count;
    for (ptrdiff_t i = 0; i < s.x.rows; i++)
        for (ptrdiff_t k = 0; k < inputs.count; k += DOUBLES) {
            doubles offsets = load_before(doubles_in(s.x, i) + k, end);
            if (s.shift) offsets = (offsets - load_doubles(s.shift + k)) * load_doubles(s.factor + k);
            if (inputs.origin) offsets -= load_doubles(inputs.origin + k);
            as_many_reals converted = __builtin_convertvector(squarable(offsets), as_many_reals);
            memcpy(prepared + i * row_stride + k, &converted, sizeof converted);
        }
}

INLINE void prepare_some(scaled_rows s, elm_inputs inputs, real *prepared, ptrdiff_t row_stride) {
    for (ptrdiff_t k = 0; k < inputs.count; k++) {
        const ptrdiff_t column = inputs.columns[k];
        const double shift = s.shift ? s.shift[column] : 0, factor = s.shift ? s.factor[column] : 1;
        const double origin = inputs.origin ? inputs.origin[k] : 0, stretch = inputs.origin ? inputs.stretch[k] : 1;
        for (ptrdiff_t i = 0; i < s.x.rows; i++) {
            double offset = ((doubles_in(s.x, i)[column] - shift) * factor - origin) * stretch;
            offset = offset < SQUARABLE ? offset : SQUARABLE;
            prepared[i * row_stride + k] = (real)(offset > -SQUARABLE ? offset : -SQUARABLE);
        }
    }
}

/* After a prepared row and its norm: the cosines, then the sines, of its phases, for each scale. */
static void prepare_waves(elm_layer_term t, real *x) {
    const ptrdiff_t n_inputs = t.numbers.count;
    real *phases = x + n_inputs + 1;
    for (int r = 0; r < t.n_scales; r++) {
        real frequency = (real)(ELM_WAVELET_FREQUENCY * __builtin_sqrt(2 * t.scales[r].gamma));
        for (ptrdiff_t k = 0; k < n_inputs; k++) {
            phases[2 * r * n_inputs + k] = frequency * x[k] + (real)1.5707963267948966;
            phases[(2 * r + 1) * n_inputs + k] = frequency * x[k];
        }
    }
    activate_batches(ELM_SINE, phases, 2 * t.n_scales * n_inputs);
}

static void prepare(elm_layer layer, matrix x, const double *shift, const double *factor, void *prepared) {
    const scaled_rows rows = {x, shift, factor};
    for (ptrdiff_t index = 0; index < layer.n_terms; index++) {
        const elm_layer_term t = layer.terms[index];
        const ptrdiff_t n_inputs = t.numbers.count;
        real *row = (real *)prepared + t.row_offset;
        prepare_some(rows, t.codes, row - t.codes.count, layer.row_stride);
        if (t.numbers.columns) prepare_some(rows, t.numbers, row, layer.row_stride);
        else prepare_all(rows, t.numbers, row, layer.row_stride);
        for (ptrdiff_t i = 0; t.numbers.origin && i < x.rows; i++, row += layer.row_stride) {
            row[n_inputs] = dot(row, row, n_inputs);
            if (t.function == ELM_WAVELETS) prepare_waves(t, row);
        }
    }
}

/* One term's stretch of the prepared rows and of the panels, and where its sums go. */
typedef struct {
    const real *x, *panel;
    real *tile;
    ptrdiff_t rows, width, row_stride, panel_stride, depth, n_codes;
} operands;

INLINE void measure_block(int gap, int rows, int vectors, ptrdiff_t first_row, operands o) {
    const real *x = o.x + first_row * o.row_stride;
    vec sum[BLOCK_ROWS][BLOCK_VECTORS];
    EACH(i, rows) EACH(v, vectors) sum[i][v] = gap == ELM_PRODUCTS ? load(o.panel + v * LANES) : splat(0);
    _Pragma("GCC unroll 2") for (ptrdiff_t k = 0; k < o.depth; k++) {
        vec nodes[BLOCK_VECTORS];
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

INLINE void measure_panel(int gap, int vectors, operands o) {
    ptrdiff_t i = 0;
    for (; i + BLOCK_ROWS <= o.rows; i += BLOCK_ROWS) measure_block(gap, BLOCK_ROWS, vectors, i, o);
    for (; i < o.rows; i++) measure_block(gap, 1, vectors, i, o);
}

INLINE void measure_as(int gap, operands o) {
    for (ptrdiff_t left = o.width; left > 0; left -= PANEL, o.panel += o.panel_stride, o.tile += PANEL) {
        if (left >= PANEL) measure_panel(gap, BLOCK_VECTORS, o);
        else EACH(v, BLOCK_VECTORS - 1) if (left == (v + 1) * LANES) measure_panel(gap, v + 1, o);
    }
}

OUT_OF_LINE void measure(int gap, operands o) {
    switch (gap) {
    case ELM_PRODUCTS: measure_as(ELM_PRODUCTS, o); break;
    case ELM_SQUARES: measure_as(ELM_SQUARES, o); break;
    case ELM_ABSOLUTES: measure_as(ELM_ABSOLUTES, o); break;
    }
}

/* cos(a - b) = cos a cos b + sin a sin b, so no entry needs a cosine of its own. */
INLINE void wavelet_vectors(int rows, int adds, elm_layer_term t, operands o, ptrdiff_t first_row, ptrdiff_t j,
                            real *out) {
    const ptrdiff_t n_inputs = t.numbers.count, at = first_row * o.width + j;
    const real *row_waves = o.x + first_row * o.row_stride + n_inputs + 1;
    const real *waves = o.panel + j / PANEL * o.panel_stride + (n_inputs + 2) * PANEL + j % PANEL;
    vec term[BATCH], sum[BATCH];
    EACH(i, rows) sum[i] = adds ? load(out + at + i * o.width) : splat(0);
    for (int r = 0; r < t.n_scales; r++, row_waves += 2 * n_inputs, waves += 2 * n_inputs * PANEL) {
        EACH(i, rows) term[i] = load(o.tile + at + i * o.width) * (real)t.scales[r].gamma;
        vdecay(term, rows);
        for (ptrdiff_t k = 0; k < n_inputs; k++) {
            vec cosine = load(waves + k * PANEL), sine = load(waves + (n_inputs + k) * PANEL);
            EACH(i, rows) {
                const real *row = row_waves + i * o.row_stride + k;
                term[i] *= row[0] * cosine + row[n_inputs] * sine;
            }
        }
        EACH(i, rows) sum[i] += term[i] * (real)t.scales[r].weight;
    }
    EACH(i, rows) store(out + at + i * o.width, sum[i]);
}

/* out = the term at the negated distances, or out += it. */
OUT_OF_LINE void add_wavelets(int adds, elm_layer_term t, operands o, real *out) {
    for (ptrdiff_t j = 0; j < o.width; j += LANES) {
        ptrdiff_t i = 0;
        for (; i + BATCH <= o.rows; i += BATCH) wavelet_vectors(BATCH, adds, t, o, i, j, out);
        for (; i < o.rows; i++) wavelet_vectors(1, adds, t, o, i, j, out);
    }
}

static void make(elm_layer layer, const void *prepared, ptrdiff_t column, matrix tile, void *spare) {
    const real *panels = (real *)layer.panels + column / PANEL * layer.panel_stride;
    const ptrdiff_t count = tile.rows * tile.stride;
    real *values = row_of(tile, 0);
    for (ptrdiff_t index = 0; index < layer.n_terms; index++) {
        const elm_layer_term t = layer.terms[index];
        const operands o = {(const real *)prepared + t.row_offset, panels + t.panel_row * PANEL,
                            t.function < 0 ? spare : values, tile.rows, tile.stride, layer.row_stride,
                            layer.panel_stride, t.numbers.count + t.expanded, t.codes.count};
        measure(t.expanded ? ELM_PRODUCTS : t.gap, o);
        if (t.function == ELM_DECAYS) add_decays(index > 0, o.tile, count, t.scales, t.n_scales, values);
        else if (t.function == ELM_WAVELETS) add_wavelets(index > 0, t, o, values);
        else activate_batches(t.function, values, count);
    }
}

static void reduce(matrix tile, const void *coefficients, void *out, ptrdiff_t out_stride) {
    for (ptrdiff_t i = 0; i < tile.rows; i++)
        ((real *)out)[i * out_stride] += dot(row_of(tile, i), coefficients, tile.stride);
}

INLINE void spread_vectors(int vectors, matrix tile, ptrdiff_t j, const real *factors, ptrdiff_t factor_stride,
                           real *out) {
    vec sum[8] = {0};
    for (ptrdiff_t i = 0; i < tile.rows; i++)
        EACH(v, vectors) sum[v] += factors[i * factor_stride] * load(row_of(tile, i) + j + v * LANES);
    EACH(v, vectors) store(out + j + v * LANES, load(out + j + v * LANES) + sum[v]);
}

static void spread(matrix tile, const void *factors, ptrdiff_t factor_stride, void *out) {
    ptrdiff_t j = 0;
    for (; j + 8 * LANES <= tile.stride; j += 8 * LANES) spread_vectors(8, tile, j, factors, factor_stride, out);
    for (; j + 2 * LANES <= tile.stride; j += 2 * LANES) spread_vectors(2, tile, j, factors, factor_stride, out);
    if (j < tile.stride) spread_vectors(1, tile, j, factors, factor_stride, out);
}

static void subtract_gram(const void *const *rows, ptrdiff_t start, ptrdiff_t end, matrix out) {
    for (ptrdiff_t i = 0; i < out.rows; i += 4)
        for (ptrdiff_t j = 0; j < i + 4; j += 2) {
            const real *down[] = {rows[i], rows[i + 1], rows[i + 2], rows[i + 3]}, *across[] = {rows[j], rows[j + 1]};
            vec sum[4][2] = {0};
            ptrdiff_t k = start;
            for (; k + LANES <= end; k += LANES)
                EACH(a, 4) EACH(b, 2) sum[a][b] += load(down[a] + k) * load(across[b] + k);
            EACH(a, 4) EACH(b, 2) doubles_in(out, i + a)[j + b] -= finish_dot(sum[a][b], down[a], across[b], k, end);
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

static void largest(matrix tile, double *out) {
    for (ptrdiff_t i = 0; i < tile.rows; i++) {
        const real *row = row_of(tile, i);
        vec most = splat(row[0]);
        ptrdiff_t j = 0;
        for (; j + LANES <= tile.columns; j += LANES) most = vmax(most, load(row + j));
        double best = out[i];
        EACH(lane, LANES) best = most[lane] > best ? most[lane] : best;
        for (; j < tile.columns; j++) best = row[j] > best ? row[j] : best;
        out[i] = best;
    }
}

INLINE doubles finished(const real *row, ptrdiff_t j, double factor, elm_destination to) {
    as_many_reals stored;
    memcpy(&stored, row + j, sizeof stored);
    doubles values = __builtin_convertvector(stored, doubles);
    if (to.shift) values -= load_doubles(to.shift + j);
    return to.column_scale ? values * (factor * load_doubles(to.column_scale + j)) : values * factor;
}

INLINE void put(int as_float32, void *out, ptrdiff_t at, doubles values, int count) {
    as_many_floats floats = __builtin_convertvector(values, as_many_floats);
    if (as_float32) memcpy((float *)out + at, &floats, count * sizeof(float));
    else memcpy((double *)out + at, &values, count * sizeof(double));
}

/* Into one panel, at whose first column the destination's arrays start. */
INLINE void store_as(int as_float32, const real *row, matrix tile, ptrdiff_t columns, elm_destination to) {
    for (ptrdiff_t i = to.row, last = columns - DOUBLES; i < to.row + tile.rows; i++, row += tile.stride) {
        const double factor = to.row_scale ? to.row_scale[i] : 1;
        const ptrdiff_t at = i * to.out.stride;
        if (last < 0) {
            /* As a loop this would become masked vector loads, which are very slow from a NULL array. */
            EACH(j, DOUBLES - 1) {
                if (j == columns) break;
                double value = to.shift ? row[j] - to.shift[j] : row[j];
                value *= to.column_scale ? factor * to.column_scale[j] : factor;
                put(as_float32, to.out.data, at + j, (doubles){value}, 1);
            }
            continue;
        }
        for (ptrdiff_t j = 0; j < last; j += DOUBLES)
            put(as_float32, to.out.data, at + j, finished(row, j, factor, to), DOUBLES);
        /* The last vector overlaps the one before. */
        put(as_float32, to.out.data, at + last, finished(row, last, factor, to), DOUBLES);
    }
}

static void store_tile(matrix tile, elm_destination *destination) {
    for (ptrdiff_t j = 0, count; j < tile.columns; j += count, destination->column += count) {
        elm_destination to = *destination;
        const ptrdiff_t panel = to.panel_stride ? to.column / to.out.columns : 0;
        const ptrdiff_t within = to.column - panel * to.out.columns;
        count = least(tile.columns - j, to.out.columns - within);
        to.out.data += (panel * to.panel_stride + within) * to.out.item_size;
        if (to.shift) to.shift += to.column;
        if (to.column_scale) to.column_scale += to.column;
        if (to.out.item_size == 4) store_as(1, row_of(tile, 0) + j, tile, count, to);
        else store_as(0, row_of(tile, 0) + j, tile, count, to);
    }
}

const elm_tiles TABLE(tiles) = {
    .item_size = sizeof(real),
    .lanes = LANES,
    .panel_width = PANEL,
    .prepare = prepare,
    .make = make,
    .activate = activate,
    .reduce = reduce,
    .spread = spread,
    .subtract_gram = subtract_gram,
    .combine = combine,
    .largest = largest,
    .store = store_tile,
};
