/* The marginal likelihood of one patch of rows, with all its derivatives, in one call. _tuning/likelihood.py has the
 * mathematics and the names.
 *
 * Only lower triangles are made, a strip of a few rows at a time. Edge rule: a patch is padded with rows whose
 * precision and duals are zero. The caller's arrays are float64, whatever the table's precision.
 */
#ifndef ELM_LIKELIHOOD_H
#define ELM_LIKELIHOOD_H

#include "tiles.h"

/* The gap 2(x - c)(x' - c'), which is the derivative of (x - c)^2 when a column moves along the one before it. */
enum { ELM_BENDS = ELM_MISMATCHES + 1 };

/* `weight` multiplies the gap. A bend follows the column that it moves, and is no part of the distance. */
typedef struct {
    int gap;
    double weight;
    const double *values;
} elm_column;

/* Without scales, a term is the sum of its gaps itself. Its parameters are the log weight of each column (or of all
 * at once, if `tied`), each bend, and the log weight of each scale. */
typedef struct {
    const elm_column *columns;
    const elm_scale *scales;
    int n_columns, n_scales, tied;
} elm_term;

typedef struct {
    const elm_term *terms;
    int n_terms, n_targets, fit_intercept;
    ptrdiff_t n_parameters; /* 0 leaves the derivatives out */
    ptrdiff_t n_rows;       /* of every column */
    const double *targets;  /* (targets, rows) */
    const double *noise;
    double *duals, *precision; /* out, at the patch's rows: (targets, rows), and P's diagonal unless NULL */
} elm_process;

typedef struct {
    const ptrdiff_t *rows;
    ptrdiff_t count;
    double *traces;   /* out: (1 + parameters), the log determinant first */
    double *whitened; /* out: (targets, 1 + parameters, count); the inner products of its rows are those under P */
} elm_patch;

typedef struct {
    ptrdiff_t (*scratch_bytes)(const elm_process *process, ptrdiff_t count);
    /* 0 if the covariance is not positive definite. `scratch` is aligned to 64 bytes. */
    int (*evaluate)(const elm_process *process, elm_patch patch, void *scratch);
} elm_likelihood;

ELM_TABLES(elm_likelihood, likelihood);

#endif
