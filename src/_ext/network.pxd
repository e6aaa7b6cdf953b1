from libc.stdint cimport uint8_t, uint64_t

from common cimport matrix


cdef extern from "network.h" nogil:
    enum:
        ELM_OVERRUN
        ELM_SILU

    ctypedef struct elm_dense:
        ptrdiff_t n_inputs, n_nodes, stride, parameters_at, inputs_at, deltas_at
        const void *node_axes
        const void *input_axes

    ctypedef struct elm_embedding:
        int size
        const ptrdiff_t *starts
        const uint8_t *is_number
        const void *base
        void *table
        void *unscaled
        ptrdiff_t steps_at, scales_at

    ctypedef struct elm_columns:
        matrix values
        const double *shift
        const double *factor

    ctypedef struct elm_term:
        elm_columns targets
        double share
        int cross_entropy

    ctypedef struct elm_problem:
        const elm_dense *layers
        int n_layers, activation
        const void *parameters
        elm_columns inputs
        elm_embedding embedding
        const elm_term *terms
        int n_terms
        const double *row_weights
        ptrdiff_t spare_at, codes_at

    ctypedef struct elm_tile:
        const ptrdiff_t *rows
        ptrdiff_t count
        void *scratch
        double *outputs
        void *gradient
        int adds
        double dropout
        uint64_t seed

    ctypedef struct elm_step:
        void *parameters
        void *mean
        void *square
        const void *decays
        const void *rates
        void *parts
        ptrdiff_t n_parts, part_stride
        double scale, decay, rate, shrink, beta1, beta2, epsilon

    ctypedef struct elm_network:
        ptrdiff_t lanes
        double propagate(const elm_problem *, const elm_tile *) nogil
        void update(const elm_step *, ptrdiff_t, ptrdiff_t) nogil
        void update_member(const elm_problem *, const elm_step *, void *) nogil
        void tabulate(const elm_problem *) nogil

    const elm_network *network_tables[3][2]
