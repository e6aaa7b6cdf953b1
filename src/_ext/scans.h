/* Single passes over raw float64 values. Only the float64 tables are used. */
#ifndef ELM_SCANS_H
#define ELM_SCANS_H

#include "isa.h"
#include "matrix.h"

enum { ELM_SCAN_PADDING = 8 };

typedef struct {
    int (*all_finite)(const double *values, ptrdiff_t count);
    int (*all_within)(const double *values, const double *lows, const double *highs, ptrdiff_t count);
    /* Four rows: the sums of w(x - shift) and of w(x - shift)^2, the minimum and the maximum, over the rows of positive
     * weight. NULL weights are ones. `shift` and the rows of `out` are padded to a multiple of ELM_SCAN_PADDING. */
    void (*summarise)(matrix x, const double *weights, const double *shift, matrix out);
} elm_scans;

ELM_TABLES(elm_scans, scans);

#endif
