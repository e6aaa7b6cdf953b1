"""Minibatch training of a chain of dense layers: a whole epoch in one call, without the GIL or any allocation.

A large batch is cut into shards, each with its own gradient. The cut depends on the sizes alone and the shards are
added in order, so the weights are the same to the last bit on any number of threads.
"""

cimport numpy as cnp
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.math cimport pow, sqrt
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport uint8_t, uint64_t

from common cimport count_blocks, doubles_of, import_runtime, matrix, round_up, run, runtime, threads_for, vector_of
from network cimport (ELM_OVERRUN, ELM_SILU, elm_columns, elm_dense, elm_embedding, elm_network, elm_problem, elm_step,
                      elm_term, elm_tile, network_tables)
from tiles cimport ELM_RELU, ELM_SIGMOID, ELM_SINE, ELM_TANH

import numpy as np

cnp.import_array()
import_runtime()


cdef enum:
    LINE = 16  # values in a cache line, or in two
    MAX_SHARDS = 16
    SHARD_ROWS = 64  # fewer would not repay a gradient of their own
    SHARD_OPERATIONS = 400000
    TILE_BYTES = 256  # of one node's activations: they all stay in the first two caches
    MANY_PARAMETERS = 40000  # with their moments, they overflow a core's own caches
    UPDATE_CHUNK = 4096
    KEPT_GRADIENTS = 8

cdef double BETA1 = 0.9, EPSILON = 1e-8
ACTIVATIONS = {"sigmoid": ELM_SIGMOID, "tanh": ELM_TANH, "relu": ELM_RELU, "sine": ELM_SINE}

include "members.pxi"


cdef struct batch:
    layout *net
    elm_tile whole  # its scratch and gradient are the first of several
    elm_step step
    ptrdiff_t shard_rows
    double[MAX_SHARDS] losses


cdef void propagate_shard(void *context, ptrdiff_t shard, int worker) noexcept nogil:
    cdef batch *b = <batch *>context
    cdef layout *net = b.net
    cdef elm_tile tile = b.whole
    cdef ptrdiff_t at = shard * b.shard_rows, stop = min(at + b.shard_rows, b.whole.count)
    cdef double loss = 0
    tile.scratch = <char *>tile.scratch + worker * net.scratch_bytes
    if tile.gradient:
        tile.gradient = <char *>tile.gradient + shard * net.n_parameters * net.item_size
    while at < stop:
        tile.rows, tile.count = b.whole.rows + at, min(TILE_BYTES // net.item_size, stop - at)
        loss += net.table.propagate(&net.problem, &tile)
        tile.adds = True
        at += tile.count
    b.losses[shard] = loss


cdef void update_chunk(void *context, ptrdiff_t chunk, int _worker) noexcept nogil:
    cdef batch *b = <batch *>context
    b.net.table.update(&b.step, chunk * UPDATE_CHUNK, min((chunk + 1) * UPDATE_CHUNK, b.net.n_parameters))


cdef class Trainer(Network):
    cdef batch b
    cdef elm_term *terms
    cdef ptrdiff_t n_rows, batch_size, n_shards, steps
    cdef int threads
    cdef void *spare
    cdef bint whole_updates  # with an embedding: one shard, and the last few gradients are kept
    cdef readonly cnp.ndarray gradients, moments, decays, rates

    def __init__(self, layers, str activation, inputs, terms, row_weights, ptrdiff_t batch_size, bint adam,
                 embedding=None, dtype="float64", double memory=0.999):
        Network.__init__(self, layers, activation, embedding, dtype)
        self.borrowed.append(row_weights)
        self.n_rows = len(inputs[0])
        self.batch_size = min(batch_size, self.n_rows)
        self.terms = <elm_term *>PyMem_Calloc(len(terms), sizeof(elm_term))
        if not self.terms:
            raise MemoryError
        cdef elm_problem *p = &self.net.problem
        doubles_of(inputs[0], p.inputs.columns)
        p.terms, p.n_terms = self.terms, len(terms)
        p.inputs, p.row_weights = self.borrow(inputs), vector_of(row_weights, self.n_rows)
        n_outputs = 0
        for i, (targets, share, cross_entropy) in enumerate(terms):
            self.terms[i] = elm_term(self.borrow(targets), share, cross_entropy)
            n_outputs += self.terms[i].targets.columns
        if n_outputs_of(&self.net) != n_outputs or batch_size < 1:
            raise ValueError("expected one output for each target column, and at least one row in a batch")
        self.whole_updates = embedding is not None
        self.allocate(adam or self.whole_updates)
        self.b.step.beta1, self.b.step.beta2 = BETA1, memory

    def __dealloc__(self):
        PyMem_Free(self.terms)

    cdef elm_columns borrow(self, columns) except *:
        values, shift, factor = columns
        cdef matrix m = doubles_of(values)
        if m.rows != self.n_rows or shift is None or factor is None:
            raise ValueError(f"expected {self.n_rows} rows, a shift and a factor")
        self.borrowed += [values, shift, factor]
        return elm_columns(<double *>m.data, vector_of(shift, m.columns), vector_of(factor, m.columns),
                           m.stride, m.columns)

    cdef int allocate(self, bint adam) except -1:
        cdef ptrdiff_t size = self.net.n_parameters
        cdef ptrdiff_t fewest_rows = max(<ptrdiff_t>SHARD_ROWS, SHARD_OPERATIONS // (6 * size))
        self.n_shards = 1
        cdef ptrdiff_t most_shards = 1 if self.whole_updates else MAX_SHARDS
        while self.n_shards < most_shards and 2 * self.n_shards * fewest_rows <= self.batch_size:
            self.n_shards *= 2
        self.threads = min(runtime.thread_limit(), MAX_SHARDS)
        self.gradients = self.zeros((KEPT_GRADIENTS if self.whole_updates else self.n_shards) * size).reshape(-1, size)
        self.moments = self.zeros(2 * size * adam).reshape(2, -1)
        self.decays, self.rates = self.zeros(size), self.zeros(size)
        self.rates[:] = 1
        for block in self.blocks(self.decays):
            block[:, :block.shape[1] - 1] = 1
        self.spare = data_of(self.zeros(2 * size * self.whole_updates))
        self.b.net = &self.net
        self.b.whole.scratch = data_of(self.zeros(self.threads * self.net.scratch_bytes // self.net.item_size))
        cdef elm_step *step = &self.b.step
        step.parameters, step.part_stride = data_of(self.parameters), size
        step.decays, step.rates = data_of(self.decays), data_of(self.rates)
        if adam:
            step.mean, step.square = data_of(self.moments[0]), data_of(self.moments[1])
        return 0

    def set_axes(self, int index, node_axes, input_axes):
        if not (self.whole_updates and 0 <= index < self.net.problem.n_layers):
            raise ValueError("expected a layer of a network with an embedding")
        cdef elm_dense *layer = &self.dense[index]
        cdef ptrdiff_t m = layer.n_nodes, n = layer.stride, used = layer.n_inputs + 1
        if node_axes is not None:
            if not layer.node_axes:
                layer.node_axes = data_of(self.zeros(m * m))
            self.view(layer.node_axes, m * m).reshape(m, m)[:] = node_axes
        if input_axes is not None:
            if not layer.input_axes:
                layer.input_axes = data_of(self.zeros(2 * n * n))
            self.view(layer.input_axes, 2 * n * n).reshape(2, n, n)[:, :used, :used] = input_axes, input_axes.T

    cdef view(self, const void *data, cnp.npy_intp size):
        return cnp.PyArray_SimpleNewFromData(1, &size, self.dtype.num, <void *>data)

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
        self.b.shard_rows = round_up(count_blocks(count, shards), 8)
        self.b.step.n_parts = count_blocks(count, self.b.shard_rows)
        runtime.run(propagate_shard, &self.b, self.b.step.n_parts,
                    min(self.threads, threads_for(6.0 * count * self.net.n_parameters)))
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

    def epoch(self, const Py_ssize_t[::1] rows, double rate, double decay=0, double dropout=0, uint64_t seed=0,
              double rate_change=0, double shrink=0):
        cdef const ptrdiff_t *first = self.checked(rows)
        cdef elm_step *step = &self.b.step
        cdef ptrdiff_t at = 0, count, left, size = self.net.n_parameters, chunks = count_blocks(size, UPDATE_CHUNK)
        cdef char *gradients = <char *>data_of(self.gradients)
        cdef double total = 0, root
        # Sharing out the update moves the weights between caches, which pays only if they move anyway or are many.
        cdef int threads = self.threads if self.n_shards > 1 or size >= MANY_PARAMETERS else 1
        self.b.whole.dropout, step.decay, step.shrink = dropout, decay, shrink
        with nogil:
            while at < rows.shape[0]:
                count = min(self.batch_size, rows.shape[0] - at)
                left = (rows.shape[0] - at - 1) // self.batch_size if self.whole_updates else 0
                step.parts = gradients + min(left, KEPT_GRADIENTS - 1) * size * self.net.item_size
                self.b.whole.gradient, self.b.whole.seed = step.parts, seed + (<uint64_t>at << 8)
                self.propagate(first + at, count, self.n_shards, &total)
                self.steps += 1
                step.scale, step.rate = 1.0 / count, rate + rate_change * at / rows.shape[0]
                if step.mean:  # Adam's two bias corrections, moved out of the loop over the weights
                    root = sqrt(1 - pow(step.beta2, self.steps))
                    step.rate, step.epsilon = step.rate * root / (1 - pow(BETA1, self.steps)), EPSILON * root
                if self.whole_updates:
                    self.net.table.update_member(&self.net.problem, step, self.spare)
                else:
                    runtime.run(update_chunk, &self.b, chunks, threads)
                at += count
        return total / rows.shape[0]
