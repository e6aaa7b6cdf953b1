# A network's parameters as network.c lays them out, and the forward pass of several networks at once.

cdef class Network(Job):
    cdef const elm_network *kernels
    cdef elm_problem problem
    cdef elm_dense *dense
    cdef ptrdiff_t item_size, n_parameters, n_outputs, scratch_bytes
    cdef object starts
    cdef readonly object dtype
    cdef readonly cnp.ndarray parameters, table

    def __init__(self, layers, str activation, embedding=None, dtype="float64"):
        require(len(layers) > 0 and self.dense == NULL, "expected at least one layer, given once")
        self.dtype = np.dtype(np.float32 if dtype == "float32" else np.float64)
        self.item_size = self.dtype.itemsize
        self.kernels, p = network_tables[runtime.isa][self.item_size == 4], &self.problem
        p.layers = self.dense = <elm_dense *>self.cleared(len(layers) * sizeof(elm_dense))
        p.n_layers, p.activation = len(layers), (ACTIVATIONS | {"silu": ELM_SILU})[activation]
        sizes = [len(layers[0][0]), *[len(bias) for _, bias in layers]]
        require(min(sizes) > 0, "expected no empty layer")
        self.lay_out(sizes)
        p.inputs.values.columns, self.n_outputs = sizes[0], sizes[p.n_layers]
        if embedding is not None:
            self.embed(embedding)
        self.parameters = self.new_array(self.n_parameters)
        p.parameters = self.parameters.data
        for (weights, bias), block in zip(layers, self.blocks(self.parameters)):
            if weights.T.shape != block[:, 1:].shape:
                raise ValueError(f"expected weights of shape {block[:, 1:].T.shape}")
            block[:] = np.column_stack([weights.T, bias])
        if embedding is not None:
            steps, scales = self.embedding_in(self.parameters)
            steps[:], scales[:] = embedding[3:]
            self.kernels.tabulate(p)

    cdef cnp.ndarray new_array(self, ptrdiff_t size):
        """Zeros of the network's precision, from the start of a cache line. They last as long as the network."""
        room = np.zeros(size + LINE, self.dtype)
        start = <char *>self.keep(room)
        return room[(aligned(start) - start) // self.item_size:][:size]

    cdef int lay_out(self, list sizes) except -1:
        cdef ptrdiff_t at = 0, widest = 0, tile_rows = TILE_BYTES // self.item_size, i
        for i in range(self.problem.n_layers):
            layer = self.dense + i
            layer.n_inputs, layer.n_nodes = sizes[i], sizes[i + 1]
            layer.stride = round_up(layer.n_inputs + 1, self.kernels.lanes)
            layer.parameters_at = self.n_parameters
            self.n_parameters += round_up(layer.n_nodes * layer.stride, LINE)
            widest = max(widest, layer.stride, layer.n_nodes)
            layer.inputs_at = at
            layer.deltas_at = layer.inputs_at + layer.stride * tile_rows + ELM_OVERRUN
            at = layer.deltas_at + layer.n_nodes * tile_rows + ELM_OVERRUN
        self.problem.spare_at = at
        self.problem.codes_at = at + widest * tile_rows + ELM_OVERRUN
        self.scratch_bytes = (self.problem.codes_at + self.dense.stride * tile_rows) * self.item_size
        return 0

    cdef int embed(self, embedding) except -1:
        starts, is_number, base = np.array(embedding[0], np.intp), np.array(embedding[1], np.uint8), embedding[2]
        n_knots, size = base.shape
        require(size in (1, 2, 4) and is_number.shape == (self.dense.n_inputs / <double>size,) and starts[0] == 0
                and starts.shape == (len(is_number) + 1,) and starts[len(is_number)] == n_knots
                and np.diff(starts).min() > 0,
                "expected 1, 2 or 4 codes and at least one row of the table for each input")
        self.starts, self.problem.inputs.values.columns = starts, len(is_number)
        own_base, table = self.new_array(base.size), self.new_array(base.size + size)
        own_base[:], self.table = base.ravel(), table[:base.size].reshape(base.shape)
        cdef ptrdiff_t scales_at = self.n_parameters + round_up(base.size + size, LINE)
        self.problem.embedding = elm_embedding(
            size, <ptrdiff_t *>self.keep(starts), <uint8_t *>self.keep(is_number), own_base.data, table.data,
            self.cleared(own_base.nbytes), self.n_parameters, scales_at)
        self.n_parameters = scales_at + round_up(len(is_number), LINE)
        return 0

    def blocks(self, flat):
        views = []
        for layer in self.dense[:self.problem.n_layers]:
            block = flat[..., layer.parameters_at:layer.parameters_at + layer.n_nodes * layer.stride]
            views.append(block.reshape(*flat.shape[:flat.ndim - 1], layer.n_nodes, -1)[..., :layer.n_inputs + 1])
        return views

    def embedding_in(self, flat):
        e = self.problem.embedding
        return flat[e.steps_at:][:self.table.size].reshape(-1, e.size), flat[e.scales_at:][:len(self.starts) - 1]

    def layers(self):
        columns = [np.array(block.T, np.float64, order="C") for block in self.blocks(self.parameters)]
        return [(each[:len(each) - 1], each[len(each) - 1]) for each in columns]


cdef class Forecasting(Job):
    cdef Members members
    cdef matrix x, scratch, outputs

    cdef void work(self, ptrdiff_t first, ptrdiff_t stop, int worker) noexcept nogil:
        """One member takes all the task's rows before the next one does, so that its weights stay in cache."""
        cdef ptrdiff_t[TILE_BYTES] rows
        cdef ptrdiff_t most_rows = TILE_BYTES // self.members.first.item_size, at, i
        cdef elm_problem problem
        tile = elm_tile(&rows[0], 0, address(self.scratch, worker), NULL, NULL, False, 0, 0)
        for problem in self.members.problems[:self.members.count]:
            problem.inputs.values, at = self.x, first
            while at < stop:
                tile.count, tile.outputs = min(most_rows, stop - at), row_of(self.outputs, at)
                for i in range(tile.count):
                    rows[i] = at + i
                self.members.first.kernels.propagate(&problem, &tile)
                at += tile.count


cdef class Members(Holder):
    cdef Network first
    cdef elm_problem *problems
    cdef ptrdiff_t count

    def __cinit__(self, networks):
        cdef Network each, first = networks[0]
        self.first, self.problems = first, <elm_problem *>self.allocate(len(networks) * sizeof(elm_problem))
        for each in networks:
            require(each.table is not None and each.kernels == first.kernels and each.n_outputs == first.n_outputs
                    and each.scratch_bytes == first.scratch_bytes and np.array_equal(each.starts, first.starts),
                    "expected networks of one shape, with embeddings")
            self.retain(each)
            self.problems[self.count] = each.problem
            self.count += 1

    def __call__(self, cnp.ndarray positions):
        job, x = Forecasting(), doubles_of(positions, self.problems.inputs.values.columns)
        cdef ptrdiff_t block = 256 if x.rows > 4096 else 64
        cdef int threads = min(threads_for(2.0 * x.rows * self.count * self.first.n_parameters), x.rows // block + 1)
        outputs = np.zeros((x.rows, self.first.n_outputs))
        job.members, job.x, job.outputs = self, x, matrix_of(outputs)
        job.scratch = job.rooms(threads, self.first.scratch_bytes)
        job.run(x.rows, block, threads)
        return outputs
