/* The steps of a pass of fuzzy c-regression or of its gate, on one tile of rows.
 *
 * A tile is stored by lines: each line is one column's values, ELM_LINE apart, so that the vectors run along the rows
 * however few the columns are. Edge rule: `length` is a multiple of ELM_LINE_STEP, the rows beyond the data have weight
 * zero, and two more readable lines follow the last.
 */
#ifndef ELM_MEMBERSHIPS_H
#define ELM_MEMBERSHIPS_H

#include "isa.h"
#include "matrix.h"

enum { ELM_LINE = 224, ELM_LINE_STEP = 32 };

typedef struct {
    ptrdiff_t length, width, n_targets, n_models;
    double *lines;   /* `width` lines that the coefficients multiply, and then the targets' */
    double *models;  /* a line for each model */
    double *weights, *spare;
    const double *coefficients;
} elm_lines;

typedef struct {
    /* Rows into lines, padded with zeros. */
    void (*gather)(matrix x, ptrdiff_t length, double *lines);
    /* Each model's line becomes its squared residuals E. */
    void (*errors)(elm_lines t);
    /* Turns those into memberships u, or into u^m if `raised`. The spare line gets the costs: the sums of u^m E. */
    void (*share)(elm_lines t, double fuzziness, int raised);
    /* Returns the weighted loss of the costs. With a bandwidth that is correntropy's, which also lowers the weights. */
    double (*loss)(elm_lines t, double bandwidth);
    /* The lower triangle of `sums` += the products of the first `size` lines, weighted by weights * shares. */
    void (*add_moments)(elm_lines t, ptrdiff_t size, const double *shares, double *sums);
    /* The targets are the models' likelihoods, and are overwritten. It adds to the negative log-likelihood, to its
     * gradient, and to the moments under each pair's curvature, which lie in `sums` in that order. */
    void (*gate)(elm_lines t, double *sums);
} elm_memberships;

ELM_TABLES(elm_memberships, memberships);

#endif
