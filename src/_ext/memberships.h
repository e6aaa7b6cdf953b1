/* The steps of a pass of fuzzy c-regression or of its gate, on one tile of rows.
 *
 * A tile is stored by lines: each line is one column's values, ELM_LINE apart, so that the vectors run along the rows
 * however few the columns are. Edge rule: `length` is a multiple of ELM_LINE_STEP, the rows beyond the data have weight
 * zero, and two more readable lines follow the last.
 */
#ifndef ELM_MEMBERSHIPS_H
#define ELM_MEMBERSHIPS_H

#include <stddef.h>

#include "isa.h"

enum { ELM_LINE = 224, ELM_LINE_STEP = 32 };

typedef struct {
    /* Rows into lines, padded with zeros. */
    void (*gather)(const double *x, ptrdiff_t stride, ptrdiff_t rows, ptrdiff_t columns, ptrdiff_t length, double *lines);
    /* Each model's squared residual. The targets' lines follow the `width` lines that the coefficients multiply. */
    void (*errors)(const double *lines, ptrdiff_t width, const double *coefficients, ptrdiff_t n_models,
                   ptrdiff_t n_targets, ptrdiff_t length, double *errors);
    /* Turns errors E into memberships u, or into u^m if `raised`. A row's cost is the sum of u^m E. */
    void (*share)(double *errors, ptrdiff_t n_models, double fuzziness, int raised, ptrdiff_t length, double *costs);
    /* Returns the weighted loss of the costs. With a bandwidth that is correntropy's, which also lowers the weights. */
    double (*loss)(const double *costs, double bandwidth, ptrdiff_t length, double *weights);
    /* The lower triangle of `sums` += the lines' products, weighted by weights * shares. */
    void (*add_moments)(const double *lines, ptrdiff_t width, const double *weights, const double *shares,
                        ptrdiff_t length, double *sums);
    /* Writes the softmax of the scores to `priors`, turns the likelihoods that follow the `width` lines into posteriors,
     * adds to the gradient, and returns the weighted negative log-likelihood. */
    double (*gate)(double *lines, ptrdiff_t width, const double *coefficients, ptrdiff_t n_models, const double *weights,
                   ptrdiff_t length, double *priors, double *gradient);
    /* out = max(0, priors[i] priors[j] - posteriors[i] posteriors[j]) */
    void (*curvature)(const double *priors, const double *posteriors, ptrdiff_t i, ptrdiff_t j, ptrdiff_t length,
                      double *out);
} elm_memberships;

ELM_TABLES(elm_memberships, memberships);

#endif
