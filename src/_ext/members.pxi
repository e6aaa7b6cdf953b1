# A network's parameters as network.c lays them out, and the forward pass of several networks at once.

cdef struct layout:
    const elm_network *table
    elm_problem problem
    ptrdiff_t item_size, n_parameters, scratch_bytes


cdef struct forecast:
    layout *members
    ptrdiff_t n_members, n_rows, n_outputs, task_rows
    elm_columns inputs
    char *scratch
    double *outputs


cdef void forecast_rows(void *context, ptrdiff_t index, int worker) noexcept nogil:
    """One member takes all the task's rows before the next one does, so that its weights stay in cache."""
    cdef forecast *f = <forecast *>context
    cdef ptrdiff_t[TILE_BYTES] rows
    cdef ptrdiff_t at, i, member, stop = min((index + 1) * f.task_rows, f.n_rows)
    cdef elm_tile tile = elm_tile(&rows[0], 0, f.scratch + worker * f.members.scratch_bytes, NULL, NULL, False, 0, 0)
    cdef elm_problem problem
    for member in range(f.n_members):
        problem = f.members[member].problem
        problem.inputs, at = f.inputs, index * f.task_rows
        while at < stop:
            tile.count, tile.outputs = min(TILE_BYTES // f.members.item_size, stop - at), f.outputs + at * f.n_outputs
            for i in range(tile.count):
                rows[i] = at + i
            f.members.table.propagate(&problem, &tile)
            at += tile.count


cdef cnp.ndarray aligned(room):
    """All but LINE of its values, from the start of a cache line."""
    cdef ptrdiff_t skip = (64 - <size_t>cnp.PyArray_DATA(room) % 64) % 64 // room.itemsize
    return room[skip:skip + len(room) - LINE]


cdef void *data_of(cnp.ndarray array) noexcept:
    return cnp.PyArray_DATA(array)


cdef class Network:
    cdef layout net
    cdef elm_dense *dense
    cdef list borrowed
    cdef object starts
    cdef readonly object dtype
    cdef readonly cnp.ndarray parameters, table

    def __init__(self, layers, str activation, embedding=None, dtype="float64"):
        if not layers or self.dense:
            raise ValueError("expected at least one layer, given once")
        self.dtype, self.borrowed = np.dtype(np.float32 if dtype == "float32" else np.float64), []
        self.net.item_size = self.dtype.itemsize
        self.net.table = network_tables[runtime.isa][<bint>(self.net.item_size == 4)]
        self.dense = <elm_dense *>PyMem_Calloc(len(layers), sizeof(elm_dense))
        if not self.dense:
            raise MemoryError
        cdef elm_problem *p = &self.net.problem
        p.layers, p.n_layers, p.activation = self.dense, len(layers), (ACTIVATIONS | {"silu": ELM_SILU})[activation]
        sizes = [len(layers[0][0]), *[len(bias) for _, bias in layers]]
        if min(sizes) < 1:
            raise ValueError("expected no empty layer")
        self.lay_out(sizes)
        p.inputs.columns = sizes[0]
        if embedding is not None:
            self.embed(embedding)
        self.parameters = self.zeros(self.net.n_parameters)
        p.parameters = data_of(self.parameters)
        for (weights, bias), block in zip(layers, self.blocks(self.parameters)):
            if weights.T.shape != block[:, 1:].shape:
                raise ValueError(f"expected weights of shape {block[:, 1:].T.shape}")
            block[:] = np.column_stack([weights.T, bias])
        if embedding is not None:
            steps, scales = self.embedding_in(self.parameters)
            steps[:], scales[:] = embedding[3:]
            self.net.table.tabulate(p)

    def __dealloc__(self):
        PyMem_Free(self.dense)

    cdef cnp.ndarray zeros(self, ptrdiff_t size):
        array = aligned(np.zeros(size + LINE, self.dtype))
        self.borrowed.append(array)
        return array

    cdef int lay_out(self, list sizes) except -1:
        cdef elm_dense *layer
        cdef ptrdiff_t at = 0, widest = 0, tile_rows = TILE_BYTES // self.net.item_size
        cdef int i
        for i in range(self.net.problem.n_layers):
            layer = &self.dense[i]
            layer.n_inputs, layer.n_nodes = sizes[i], sizes[i + 1]
            layer.stride = round_up(layer.n_inputs + 1, self.net.table.lanes)
            layer.parameters_at = self.net.n_parameters
            self.net.n_parameters += round_up(layer.n_nodes * layer.stride, LINE)
            widest = max(widest, layer.stride, layer.n_nodes)
            layer.inputs_at = at
            layer.deltas_at = layer.inputs_at + layer.stride * tile_rows + ELM_OVERRUN
            at = layer.deltas_at + layer.n_nodes * tile_rows + ELM_OVERRUN
        self.net.problem.spare_at = at
        self.net.problem.codes_at = at + widest * tile_rows + ELM_OVERRUN
        self.net.scratch_bytes = (self.net.problem.codes_at + self.dense.stride * tile_rows) * self.net.item_size
        return 0

    cdef int embed(self, embedding) except -1:
        starts, is_number, base = np.array(embedding[0], np.intp), np.array(embedding[1], np.uint8), embedding[2]
        n_knots, size = base.shape
        if (size not in (1, 2, 4) or is_number.shape != (self.dense.n_inputs / <double>size,) or starts[0] != 0
                or starts.shape != (len(is_number) + 1,) or starts[len(is_number)] != n_knots
                or np.diff(starts).min() < 1):
            raise ValueError("expected 1, 2 or 4 codes and at least one row of the table for each input")
        cdef elm_embedding *e = &self.net.problem.embedding
        self.starts, self.net.problem.inputs.columns = starts, len(is_number)
        self.borrowed.append(is_number)
        own_base, table = self.zeros(base.size), self.zeros(base.size + size)
        own_base[:], self.table = base.ravel(), table[:base.size].reshape(base.shape)
        e.size, e.starts, e.is_number = size, <ptrdiff_t *>data_of(starts), <uint8_t *>data_of(is_number)
        e.base, e.table, e.unscaled = data_of(own_base), data_of(table), data_of(self.zeros(base.size))
        e.steps_at = self.net.n_parameters
        e.scales_at = e.steps_at + round_up(base.size + size, LINE)
        self.net.n_parameters = e.scales_at + round_up(len(is_number), LINE)
        return 0

    def blocks(self, flat):
        cdef elm_dense layer
        views = []
        for layer in self.dense[:self.net.problem.n_layers]:
            block = flat[..., layer.parameters_at:layer.parameters_at + layer.n_nodes * layer.stride]
            views.append(block.reshape(*flat.shape[:flat.ndim - 1], layer.n_nodes, -1)[..., :layer.n_inputs + 1])
        return views

    def embedding_in(self, flat):
        cdef elm_embedding e = self.net.problem.embedding
        return flat[e.steps_at:][:self.table.size].reshape(-1, e.size), flat[e.scales_at:][:len(self.starts) - 1]

    def layers(self):
        columns = [np.array(block.T, np.float64, order="C") for block in self.blocks(self.parameters)]
        return [(each[:len(each) - 1], each[len(each) - 1]) for each in columns]


cdef class Members:
    cdef tuple networks
    cdef layout *nets

    def __cinit__(self, networks):
        self.networks = tuple(networks)
        self.nets = <layout *>PyMem_Calloc(len(self.networks), sizeof(layout))
        if not self.nets:
            raise MemoryError
        cdef Network each, first = self.networks[0]
        for i, each in enumerate(self.networks):
            self.nets[i] = each.net
            if (each.table is None or each.net.table != first.net.table or not np.array_equal(each.starts, first.starts)
                    or each.net.scratch_bytes != first.net.scratch_bytes
                    or n_outputs_of(&each.net) != n_outputs_of(&first.net)):
                raise ValueError("expected networks of one shape, with embeddings")

    def __dealloc__(self):
        PyMem_Free(self.nets)

    def __call__(self, cnp.ndarray positions not None):
        cdef forecast f
        cdef matrix m = doubles_of(positions, self.nets.problem.inputs.columns)
        f.inputs = elm_columns(<double *>m.data, NULL, NULL, m.stride, m.columns)
        f.members, f.n_members, f.n_rows = self.nets, len(self.networks), len(positions)
        f.n_outputs, f.task_rows = n_outputs_of(self.nets), 256 if f.n_rows > 4096 else 64
        cdef ptrdiff_t n_tasks = count_blocks(f.n_rows, f.task_rows)
        cdef int threads = min(threads_for(2.0 * f.n_rows * f.n_members * self.nets.n_parameters), max(n_tasks, 1))
        scratch = aligned(np.empty(threads * self.nets.scratch_bytes // 4 + LINE, np.float32))
        outputs = np.zeros((f.n_rows, f.n_outputs))
        f.scratch, f.outputs = <char *>data_of(scratch), <double *>data_of(outputs)
        run(forecast_rows, &f, n_tasks, threads)
        return outputs


cdef ptrdiff_t n_outputs_of(layout *net) noexcept:
    return net.problem.layers[net.problem.n_layers - 1].n_nodes
