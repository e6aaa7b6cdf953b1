/* The steps that turn rows into a cache-sized tile of a layer's columns, and use the tile while it is hot.
 *
 * A layer's weights are packed in panels of `panel_width` columns: first the bias row, then one row per depth.
 * Edge rule: panels are padded with zero columns, tiles are whole vectors wide, and scratch buffers have
 * ELM_SLACK bytes to spare. So only the products (odd rows) and `store` (odd columns) ever see an edge.
 * Tiles and `void *` data are in the table's precision.
 */
#ifndef ELM_TILES_H
#define ELM_TILES_H

#include "isa.h"
#include "matrix.h"

enum { ELM_SLACK = 256 };
/* ELM_DECAY is exp(min(x, 0)). The two negative ones are a kernel's sums over several scales. */
enum { ELM_WAVELETS = -2, ELM_DECAYS, ELM_IDENTITY, ELM_SIGMOID, ELM_TANH, ELM_RELU, ELM_SINE, ELM_DECAY,
       ELM_LOG, ELM_ASINH };
/* What is summed over the columns of a row x and a node c: xc, (x - c)^2, |x - c|, or 1 where they differ. */
enum { ELM_PRODUCTS, ELM_SQUARES, ELM_ABSOLUTES, ELM_MISMATCHES };

#define ELM_WAVELET_FREQUENCY 1.75

/* One scale of a kernel's term. With `squarings` >= 0 it is the previous scale, squared that often. */
typedef struct {
    double gamma, weight;
    int squarings;
} elm_scale;

/* A term sees x - origin, or x itself if the origin is NULL. The origin has slack.
 * With `columns` it sees only those, each times its `stretch`. `origin` and `stretch` then count among them. */
typedef struct {
    ptrdiff_t count;
    double *origin, *stretch;
    ptrdiff_t *columns;
} elm_inputs;

/* A dense layer is one term, and a kernel is the sum of several. A term is a function of bias + the sum of products,
 * or of bias * the sum of other gaps. Each has its own stretch of a prepared row and of a panel.
 * Categories lie in front: a prepared row follows its codes, and a panel follows two rows for each, which hold the
 * nodes' codes and what a mismatch adds. */
typedef struct {
    int gap, function, n_scales;
    int expanded; /* squares are taken as products, with the row's squared norm as one more input */
    elm_inputs numbers, codes;
    ptrdiff_t row_offset, panel_row;
    elm_scale *scales;
    double factor, *mismatches; /* for placing centres: the factor on every distance, and each category's weight */
} elm_layer_term;

typedef struct {
    const struct elm_tiles *tiles;
    elm_layer_term *terms;
    ptrdiff_t n_terms, n_inputs, n_nodes, row_stride, panel_stride;
    char *panels;
} elm_layer;

/* out[i][j] = (value - shift[j]) * row_scale[i] * column_scale[j]; a NULL array is left out. The next tile goes to
 * `row` and `column`. With a `panel_stride`, the output is cut into panels like `out`, which lie so many items apart. */
typedef struct {
    matrix out;
    const double *shift, *row_scale, *column_scale;
    ptrdiff_t panel_stride, row, column;
} elm_destination;

typedef struct elm_tiles {
    ptrdiff_t item_size, lanes, panel_width;
    /* The float64 rows (x - shift) * factor, or x if those are NULL, as each term sees them. All but x have slack. */
    void (*prepare)(elm_layer layer, matrix x, const double *shift, const double *factor, void *prepared);
    /* The layer's values from `column` on. The `spare` tile takes a kernel's distances. */
    void (*make)(elm_layer layer, const void *prepared, ptrdiff_t column, matrix tile, void *spare);
    void (*activate)(int function, void *values, ptrdiff_t count);
    /* out[i * out_stride] += tile[i] . coefficients */
    void (*reduce)(matrix tile, const void *coefficients, void *out, ptrdiff_t out_stride);
    /* out += sum over i of factors[i * factor_stride] * tile[i] */
    void (*spread)(matrix tile, const void *factors, ptrdiff_t factor_stride, void *out);
    /* For scattered rows, whose count is a multiple of 4: out[i][j] -= rows[i][start:end] . rows[j][start:end] in the
     * lower triangle of a float64 matrix, and out = sum over i of factors[i] * rows[i]. */
    void (*subtract_gram)(const void *const *rows, ptrdiff_t start, ptrdiff_t end, matrix out);
    void (*combine)(const void *const *rows, ptrdiff_t count, const double *factors, ptrdiff_t length, void *out);
    /* out[i] = max(out[i], tile[i]) */
    void (*largest)(matrix tile, double *out);
    /* It takes any matrix, and moves the destination on by its columns. */
    void (*store)(matrix tile, elm_destination *to);
} elm_tiles;

ELM_TABLES(elm_tiles, tiles);

#endif
