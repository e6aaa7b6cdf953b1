"""Minibatch training of a chain of dense layers: a whole epoch in one call, without the GIL or any allocation.

A large batch is cut into shards, each with its own gradient. The cut depends on the sizes alone and the shards are
added in order, so the weights are the same to the last bit on any number of threads.
"""

cimport numpy as cnp
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.math cimport pow, sqrt
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport uint64_t

from common cimport count_blocks, doubles_of, import_runtime, matrix, round_up, runtime, threads_for, vector_of
from tiles cimport ELM_RELU, ELM_SIGMOID, ELM_SINE, ELM_TANH

import numpy as np

cnp.import_array()
import_runtime()


cdef extern from "network.h" nogil:
    enum:
        ELM_OVERRUN

    ctypedef struct elm_dense:
        ptrdiff_t n_inputs, n_nodes, stride, parameters_at, inputs_at, deltas_at

    ctypedef struct elm_columns:
        const double *data
        const double *shift
        const double *factor
        ptrdiff_t stride, columns

    ctypedef struct elm_term:
        elm_columns targets
        double share
        int cross_entropy

    ctypedef struct elm_problem:
        const elm_dense *layers
        int n_layers, activation
        const double *parameters
        elm_columns inputs
        const elm_term *terms
        int n_terms
        const double *row_weights
        ptrdiff_t spare_at

    ctypedef struct elm_tile:
        const ptrdiff_t *rows
        ptrdiff_t count
        double *scratch
        double *gradient
        int adds
        double dropout
        uint64_t seed

    ctypedef struct elm_step:
        double *parameters
        double *mean
        double *square
        const double *is_weight
        const double *parts
        ptrdiff_t n_parts, part_stride
        double scale, decay, rate, beta1, beta2, epsilon

    ctypedef struct elm_network:
        ptrdiff_t lanes
        double propagate(const elm_problem *, const elm_tile *) noexcept nogil
        void update(const elm_step *, ptrdiff_t, ptrdiff_t) noexcept nogil

    const elm_network *network_tables[3][2]


cdef enum:
    LINE = 8  # values in a cache line
    MAX_SHARDS = 16
    SHARD_ROWS = 64  # fewer would not repay a gradient of their own
    SHARD_OPERATIONS = 400000
    TILE_ROWS = 32  # the activations stay in the first two caches
    MANY_PARAMETERS = 40000  # with their moments, they overflow a core's own caches
    UPDATE_CHUNK = 4096

cdef double BETA1 = 0.9, BETA2 = 0.999, EPSILON = 1e-8
ACTIVATIONS = {"sigmoid": ELM_SIGMOID, "tanh": ELM_TANH, "relu": ELM_RELU, "sine": ELM_SINE}


cdef struct batch:
    const elm_network *table
    elm_problem problem
    elm_tile whole  # its scratch and gradient are the first of several
    elm_step step
    ptrdiff_t shard_rows, scratch_size, n_parameters
    double[MAX_SHARDS] losses


cdef void propagate_shard(void *context, ptrdiff_t shard, int worker) noexcept nogil:
    cdef batch *b = <batch *>context
    cdef elm_tile tile = b.whole
    cdef ptrdiff_t at = shard * b.shard_rows, stop = min(at + b.shard_rows, b.whole.count)
    cdef double loss = 0
    tile.scratch += worker * b.scratch_size
    if tile.gradient:
        tile.gradient += shard * b.n_parameters
    while at < stop:
        tile.rows, tile.count = b.whole.rows + at, min(<ptrdiff_t>TILE_ROWS, stop - at)
        loss += b.table.propagate(&b.problem, &tile)
        tile.adds = True
        at += tile.count
    b.losses[shard] = loss


cdef void update_chunk(void *context, ptrdiff_t chunk, int _worker) noexcept nogil:
    cdef batch *b = <batch *>context
    b.table.update(&b.step, chunk * UPDATE_CHUNK, min((chunk + 1) * UPDATE_CHUNK, b.n_parameters))


cdef cnp.ndarray aligned_zeros(ptrdiff_t size):
    cdef cnp.ndarray room = np.zeros(size + LINE)
    cdef ptrdiff_t skip = (LINE - <size_t>cnp.PyArray_DATA(room) // 8 % LINE) % LINE
    return room[skip:skip + size]


cdef double *data_of(cnp.ndarray array) noexcept:
    return <double *>cnp.PyArray_DATA(array)


cdef class Trainer:
    cdef batch b
    cdef elm_dense *dense
    cdef elm_term *terms
    cdef ptrdiff_t n_rows, batch_size, n_shards
    cdef int threads
    cdef double steps
    cdef list borrowed
    cdef cnp.ndarray gradients
    cdef readonly cnp.ndarray parameters

    def __cinit__(self, layers, str activation, inputs, terms, row_weights, ptrdiff_t batch_size, bint adam):
        if not layers or batch_size < 1:
            raise ValueError("expected at least one layer, and one row in a batch")
        self.borrowed = [row_weights]
        self.b.table = network_tables[runtime.isa][0]
        self.n_rows = len(inputs[0])
        self.batch_size = min(batch_size, self.n_rows)
        self.dense = <elm_dense *>PyMem_Calloc(len(layers), sizeof(elm_dense))
        self.terms = <elm_term *>PyMem_Calloc(len(terms), sizeof(elm_term))
        if not (self.dense and self.terms):
            raise MemoryError
        cdef elm_problem *p = &self.b.problem
        p.layers, p.n_layers, p.activation = self.dense, len(layers), ACTIVATIONS[activation]
        p.terms, p.n_terms = self.terms, len(terms)
        p.inputs, p.row_weights = self.borrow(inputs), vector_of(row_weights, self.n_rows)
        n_outputs = 0
        for i, (targets, share, cross_entropy) in enumerate(terms):
            self.terms[i] = elm_term(self.borrow(targets), share, cross_entropy)
            n_outputs += self.terms[i].targets.columns
        sizes = [p.inputs.columns, *[len(bias) for _, bias in layers]]
        if sizes[len(layers)] != n_outputs or min(sizes) < 1:
            raise ValueError("expected one output for each target column, and no empty layer")
        self.lay_out(sizes)
        self.allocate(layers, adam)

    def __dealloc__(self):
        PyMem_Free(self.dense)
        PyMem_Free(self.terms)

    cdef elm_columns borrow(self, columns) except *:
        values, shift, factor = columns
        cdef matrix m = doubles_of(values)
        if m.rows != self.n_rows or shift is None or factor is None:
            raise ValueError(f"expected {self.n_rows} rows, a shift and a factor")
        self.borrowed += [values, shift, factor]
        return elm_columns(<double *>m.data, vector_of(shift, m.columns), vector_of(factor, m.columns),
                           m.stride, m.columns)

    cdef int lay_out(self, list sizes) except -1:
        cdef elm_dense *layer
        cdef ptrdiff_t at = 0, widest = 0
        cdef int i
        for i in range(self.b.problem.n_layers):
            layer = &self.dense[i]
            layer.n_inputs, layer.n_nodes = sizes[i], sizes[i + 1]
            layer.stride = round_up(layer.n_inputs + 1, self.b.table.lanes)
            layer.parameters_at = self.b.n_parameters
            self.b.n_parameters += round_up(layer.n_nodes * layer.stride, LINE)
            widest = max(widest, layer.stride, layer.n_nodes)
            layer.inputs_at = at
            layer.deltas_at = layer.inputs_at + layer.stride * TILE_ROWS + ELM_OVERRUN
            at = layer.deltas_at + layer.n_nodes * TILE_ROWS + ELM_OVERRUN
        self.b.problem.spare_at = at
        self.b.scratch_size = at + widest * TILE_ROWS + ELM_OVERRUN
        cdef ptrdiff_t fewest_rows = max(<ptrdiff_t>SHARD_ROWS, SHARD_OPERATIONS // (6 * self.b.n_parameters))
        self.n_shards = 1
        while self.n_shards < MAX_SHARDS and 2 * self.n_shards * fewest_rows <= self.batch_size:
            self.n_shards *= 2
        return 0

    cdef int allocate(self, layers, bint adam) except -1:
        cdef ptrdiff_t size = self.b.n_parameters
        self.threads = min(runtime.thread_limit(), MAX_SHARDS)
        self.parameters, self.gradients = aligned_zeros(size), aligned_zeros(self.n_shards * size)
        is_weight, moments = aligned_zeros(size), aligned_zeros(2 * size * adam)
        scratch = aligned_zeros(self.threads * self.b.scratch_size)
        self.borrowed += [is_weight, moments, scratch]
        for (weights, bias), (own_weights, own_bias) in zip(layers, self.views(self.parameters)):
            if weights.shape != own_weights.shape:
                raise ValueError(f"expected weights of shape {own_weights.shape}")
            own_weights[:], own_bias[:] = weights, bias
        for weights, _ in self.views(is_weight):
            weights[:] = 1
        cdef elm_step *step = &self.b.step
        self.b.problem.parameters = step.parameters = data_of(self.parameters)
        self.b.whole.scratch = data_of(scratch)
        step.is_weight, step.parts, step.part_stride = data_of(is_weight), data_of(self.gradients), size
        step.beta1, step.beta2 = BETA1, BETA2
        if adam:
            step.mean, step.square = data_of(moments), data_of(moments) + size
        return 0

    cdef list views(self, cnp.ndarray flat):
        cdef elm_dense layer
        pairs = []
        for layer in self.dense[:self.b.problem.n_layers]:
            block = flat[layer.parameters_at:][:layer.n_nodes * layer.stride].reshape(layer.n_nodes, layer.stride)
            pairs.append((block[:, :layer.n_inputs].T, block[:, layer.n_inputs]))
        return pairs

    def layers(self):
        return [(weights.copy(), bias.copy()) for weights, bias in self.views(self.parameters)]

    cdef const ptrdiff_t *checked(self, const Py_ssize_t[::1] rows) except NULL:
        cdef ptrdiff_t i
        cdef bint valid = rows.shape[0] > 0
        for i in range(rows.shape[0]):
            valid &= 0 <= rows[i] < self.n_rows
        if not valid:
            raise ValueError(f"expected at least one index, and all below {self.n_rows}")
        return <const ptrdiff_t *>&rows[0]

    cdef int propagate(self, const ptrdiff_t *rows, ptrdiff_t count, ptrdiff_t shards, double *loss) except -1 nogil:
        self.b.whole.rows, self.b.whole.count = rows, count
        self.b.shard_rows = round_up(count_blocks(count, shards), LINE)
        self.b.step.n_parts = count_blocks(count, self.b.shard_rows)
        runtime.run(propagate_shard, &self.b, self.b.step.n_parts,
                    min(self.threads, threads_for(6.0 * count * self.b.n_parameters)))
        for shard in range(self.b.step.n_parts):
            loss[0] += self.b.losses[shard]
        return 0

    def loss(self, const Py_ssize_t[::1] rows):
        cdef const ptrdiff_t *first = self.checked(rows)
        cdef double total = 0
        self.b.whole.gradient, self.b.whole.dropout = NULL, 0
        with nogil:
            self.propagate(first, rows.shape[0], min(MAX_SHARDS, count_blocks(rows.shape[0], SHARD_ROWS)), &total)
        return total / rows.shape[0]

    def epoch(self, const Py_ssize_t[::1] rows, double rate, double decay=0, double dropout=0, uint64_t seed=0):
        cdef const ptrdiff_t *first = self.checked(rows)
        cdef elm_step *step = &self.b.step
        cdef ptrdiff_t at = 0, count, chunks = count_blocks(self.b.n_parameters, UPDATE_CHUNK)
        cdef double total = 0, root
        # Sharing out the update moves the weights between caches, which pays only if they move anyway or are many.
        cdef int threads = self.threads if self.n_shards > 1 or self.b.n_parameters >= MANY_PARAMETERS else 1
        self.b.whole.gradient, self.b.whole.dropout, self.b.whole.seed = data_of(self.gradients), dropout, seed
        step.rate, step.decay = rate, decay
        with nogil:
            while at < rows.shape[0]:
                count = min(self.batch_size, rows.shape[0] - at)
                self.propagate(first + at, count, self.n_shards, &total)
                self.steps += 1
                step.scale = 1.0 / count
                if step.mean:  # Adam's two bias corrections, moved out of the loop over the weights
                    root = sqrt(1 - pow(BETA2, self.steps))
                    step.rate, step.epsilon = rate * root / (1 - pow(BETA1, self.steps)), EPSILON * root
                runtime.run(update_chunk, &self.b, chunks, threads)
                at += count
        return total / rows.shape[0]
