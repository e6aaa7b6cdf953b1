"""Minibatch training of a chain of dense layers: a whole epoch in one call, without the GIL or any allocation.

A large batch is cut into shards, each with its own gradient. The cut depends on the sizes alone and the shards are
added in order, so the weights are the same to the last bit on any number of threads.
"""

include "prelude.pxi"

from libc.math cimport pow, sqrt
from libc.stdint cimport uint8_t, uint64_t

from network cimport *
from tiles cimport ELM_RELU, ELM_SIGMOID, ELM_SINE, ELM_TANH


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


cdef class Updating(Job):
    cdef const elm_network *kernels
    cdef elm_step step

    cdef void work(self, ptrdiff_t first, ptrdiff_t stop, int _worker) noexcept nogil:
        self.kernels.update(&self.step, first, stop)


cdef class Trainer(Network):
    """As a job, it propagates the shards of one batch."""

    cdef elm_tile batch  # its scratch and gradient are the first of several
    cdef double[MAX_SHARDS] losses
    cdef Updating update
    cdef ptrdiff_t n_rows, batch_size, n_shards, steps
    cdef int threads
    cdef void *spare
    cdef bint whole_updates  # with an embedding: one shard, and the last few gradients are kept
    cdef dict axes  # by layer and side
    cdef readonly cnp.ndarray gradients, moments, decays, rates

    def __init__(self, layers, str activation, inputs, terms, row_weights, ptrdiff_t batch_size, bint adam,
                 embedding=None, dtype="float64", double memory=0.999):
        Network.__init__(self, layers, activation, embedding, dtype)
        self.n_rows, self.whole_updates, self.axes = len(inputs[0]), embedding is not None, {}
        self.batch_size, p = min(batch_size, self.n_rows), &self.problem
        described = <elm_term *>self.allocate(len(terms) * sizeof(elm_term))
        p.terms, p.n_terms, p.inputs = described, len(terms), self.borrow(inputs, p.inputs.values.columns)
        p.row_weights = NULL if row_weights is None else self.hold(row_weights, self.n_rows)
        n_outputs = 0
        for i, (targets, share, cross_entropy) in enumerate(terms):
            described[i] = elm_term(self.borrow(targets, -1), share, cross_entropy)
            n_outputs += described[i].targets.values.columns
        require(self.n_outputs == n_outputs and batch_size > 0,
                "expected one output for each target column, and at least one row in a batch")
        self.make_room(adam or self.whole_updates, memory)

    cdef elm_columns borrow(self, columns, ptrdiff_t width) except *:
        values, shift, factor = columns
        m = doubles_of(values, width)
        if m.rows != self.n_rows or shift is None or factor is None:
            raise ValueError(f"expected {self.n_rows} rows, a shift and a factor")
        self.retain(values)
        return elm_columns(m, self.hold(shift, m.columns), self.hold(factor, m.columns))

    cdef int make_room(self, bint adam, double memory) except -1:
        cdef ptrdiff_t size = self.n_parameters, most_shards = 1 if self.whole_updates else MAX_SHARDS
        cdef ptrdiff_t fewest_rows = max(<ptrdiff_t>SHARD_ROWS, SHARD_OPERATIONS // (6 * size))
        self.n_shards, self.threads = 1, min(runtime.thread_limit(), MAX_SHARDS)
        while self.n_shards < most_shards and 2 * self.n_shards * fewest_rows <= self.batch_size:
            self.n_shards *= 2
        cdef ptrdiff_t n_gradients = KEPT_GRADIENTS if self.whole_updates else self.n_shards
        self.gradients = self.new_array(n_gradients * size).reshape(-1, size)
        self.moments = self.new_array(2 * size * adam).reshape(2, -1)
        self.decays, self.rates = self.new_array(size), self.new_array(size)
        self.rates[:] = 1
        for block in self.blocks(self.decays):
            block[:, :block.shape[1] - 1] = 1
        self.spare = self.cleared(2 * size * self.item_size * self.whole_updates)
        self.batch.scratch, self.update = self.cleared(self.threads * self.scratch_bytes), Updating()
        self.update.kernels, step = self.kernels, &self.update.step
        step.parameters, step.decays, step.rates = self.parameters.data, self.decays.data, self.rates.data
        step.part_stride, step.beta1, step.beta2 = size, BETA1, memory
        if adam:
            step.mean, step.square = self.moments.data, self.moments.data + size * self.item_size
        return 0

    def set_axes(self, int index, node_axes, input_axes):
        require(self.whole_updates and 0 <= index < self.problem.n_layers,
                "expected a layer of a network with an embedding")
        layer = self.dense + index
        if node_axes is not None:
            layer.node_axes = self.put_axes((index, "nodes"), [node_axes], layer.n_nodes, layer.n_nodes)
        if input_axes is not None:
            layer.input_axes = self.put_axes((index, "inputs"), [input_axes, input_axes.T], layer.n_inputs + 1,
                                             layer.stride)

    cdef void *put_axes(self, key, list matrices, ptrdiff_t used, ptrdiff_t padded) except NULL:
        if key not in self.axes:
            self.axes[key] = self.new_array(len(matrices) * padded * padded).reshape(-1, padded, padded)
        self.axes[key][:, :used, :used] = matrices
        return cnp.PyArray_DATA(self.axes[key])

    cdef void work(self, ptrdiff_t first, ptrdiff_t stop, int worker) noexcept nogil:
        cdef ptrdiff_t shard = first // self.block
        cdef double loss = 0
        tile = self.batch
        tile.scratch = <char *>tile.scratch + worker * self.scratch_bytes
        if tile.gradient:
            tile.gradient = <char *>tile.gradient + shard * self.n_parameters * self.item_size
        while first < stop:
            tile.rows, tile.count = self.batch.rows + first, min(TILE_BYTES // self.item_size, stop - first)
            loss += self.kernels.propagate(&self.problem, &tile)
            tile.adds = True
            first += tile.count
        self.losses[shard] = loss

    cdef int propagate(self, const ptrdiff_t *rows, ptrdiff_t count, ptrdiff_t shards, double *loss) except -1 nogil:
        """Returns the number of shards that had rows."""
        cdef ptrdiff_t shard
        self.batch.rows = rows
        self.run_without_gil(count, round_up(count_blocks(count, shards), 8),
                             min(self.threads, threads_for(6.0 * count * self.n_parameters)))
        shards = count_blocks(count, self.block)
        for shard in range(shards):
            loss[0] += self.losses[shard]
        return shards

    cdef cnp.ndarray checked(self, rows):
        require(len(rows) > 0 and np.ndim(rows) == 1, "expected at least one index")
        return positions_below(rows, self.n_rows)

    def loss(self, rows):
        chosen = self.checked(rows)
        cdef ptrdiff_t n = len(chosen)
        cdef double total = 0
        self.batch.gradient, self.batch.dropout = NULL, 0
        with nogil:
            self.propagate(<ptrdiff_t *>chosen.data, n, min(MAX_SHARDS, count_blocks(n, SHARD_ROWS)), &total)
        return total / n

    def epoch(self, rows, double rate, double decay=0, double dropout=0, uint64_t seed=0, double rate_change=0,
              double shrink=0):
        chosen, step = self.checked(rows), &self.update.step
        cdef ptrdiff_t n = len(chosen), at = 0, count, left, size = self.n_parameters
        cdef double total = 0, root
        # Sharing out the update moves the weights between caches, which pays only if they move anyway or are many.
        cdef int threads = self.threads if self.n_shards > 1 or size >= MANY_PARAMETERS else 1
        self.batch.dropout, step.decay, step.shrink, gradients = dropout, decay, shrink, matrix_of(self.gradients)
        with nogil:
            while at < n:
                count = min(self.batch_size, n - at)
                left = (n - at - 1) // self.batch_size if self.whole_updates else 0
                self.batch.gradient = step.parts = address(gradients, min(left, KEPT_GRADIENTS - 1))
                self.batch.seed = seed + (<uint64_t>at << 8)
                step.n_parts = self.propagate(<ptrdiff_t *>chosen.data + at, count, self.n_shards, &total)
                self.steps += 1
                step.scale, step.rate = 1.0 / count, rate + rate_change * at / n
                if step.mean:  # Adam's two bias corrections, moved out of the loop over the weights
                    root = sqrt(1 - pow(step.beta2, self.steps))
                    step.rate, step.epsilon = step.rate * root / (1 - pow(BETA1, self.steps)), EPSILON * root
                if self.whole_updates:
                    self.kernels.update_member(&self.problem, step, self.spare)
                else:
                    self.update.run_without_gil(size, UPDATE_CHUNK, threads)
                at += count
        return total / n
