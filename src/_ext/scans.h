/* Single passes over raw float64 values. Only the float64 tables are used. */
#ifndef ELM_SCANS_H
#define ELM_SCANS_H

#include <stddef.h>

#include "isa.h"

enum { ELM_SCAN_PADDING = 8 };

/* Each array holds `width` numbers: the columns, padded to a multiple of ELM_SCAN_PADDING. */
typedef struct {
    ptrdiff_t columns, width;
    const double *shift;
    double *out; /* four rows: the sums of w(x - shift) and of w(x - shift)^2, the minimum and the maximum */
} elm_summary;

typedef struct {
    int (*all_finite)(const double *values, ptrdiff_t count);
    int (*all_within)(const double *values, const double *lows, const double *highs, ptrdiff_t count);
    /* Over the rows of positive weight. NULL weights are ones. */
    void (*summarise)(const double *x, ptrdiff_t rows, ptrdiff_t stride, const double *weights, elm_summary to);
} elm_scans;

ELM_TABLES(elm_scans, scans);

#endif
