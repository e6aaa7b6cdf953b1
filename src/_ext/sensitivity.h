/* The fused pass behind the gradient of the marginal likelihood. Only the float64 tables are used. */
#ifndef ELM_SENSITIVITY_H
#define ELM_SENSITIVITY_H

#include "tiles.h"

enum { ELM_ROW_PADDING = 32 };

/* One row of the kernel K = sum_r weight_r E_r, where E_r = exp(gamma_r z) and z is the negated squared distance.
 * Rows are `width` long, a multiple of ELM_ROW_PADDING, and `precision` and `duals` are padded with zeros. */
typedef struct {
    ptrdiff_t width, n_targets;
    const elm_scale *scales;
    int n_scales;
    const void *precision; /* P */
    const void *duals;     /* (targets, width) */
    void *slope;           /* z in, dK/dz out */
    void *weighted_slope;  /* out: P * dK/dz */
    void *terms;           /* scratch, (scales, width) */
    void *sums;            /* out, (scales, 1 + targets): E_r . P, then E_r . duals */
} elm_kernel_row;

typedef struct {
    void (*differentiate)(const elm_kernel_row *row);
} elm_sensitivity;

ELM_TABLES(elm_sensitivity, sensitivity);

#endif
