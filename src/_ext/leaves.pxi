# Part of layers.pyx: rows go down a tree, and each leaf that they reach applies its own small layer.

cdef enum:
    ROUTED_ROWS = 512  # by one task


# A visit is one row at one leaf. They are stored by row, and `queue` lists them by leaf.
cdef struct visiting:
    sweep sweep
    matrix splits, gathered, outputs
    matrix leaves  # each row starts with a layer
    cnp.npy_intp *firsts  # of each row's visits
    cnp.npy_intp *last_leaves  # that each row has reached
    cnp.npy_intp *visits  # pairs of a row and a leaf; NULL while they are counted
    double *shares
    cnp.npy_intp *queue
    cnp.npy_intp *tasks  # where each starts in the queue


cdef ptrdiff_t descend(visiting *v, ptrdiff_t row, ptrdiff_t node, double share, ptrdiff_t at) noexcept nogil:
    """Note the row's visits below this node from `at` on, and return where they end."""
    cdef ptrdiff_t d = v.sweep.x.columns, k
    cdef const double *x = <double *>v.sweep.x.data + row * v.sweep.x.stride
    cdef const double *split
    cdef double even, odd
    while node < v.splits.rows:
        split = <double *>v.splits.data + node * v.splits.stride
        even, odd = split[d], split[d - 1] * x[d - 1] if d % 2 else 0
        for k in range(0, d - 1, 2):
            even += split[k] * x[k]
            odd += split[k + 1] * x[k + 1]
        even += odd
        if fabs(even - 0.5) < 0.5:  # one test, which seldom holds and so is well predicted
            at = descend(v, row, 2 * node + 1, share * (1 - even), at)
            share, even = share * even, 1
        node = 2 * node + 1 + (even > 0.5)
    v.last_leaves[row] = node - v.splits.rows
    if v.visits:
        v.visits[2 * at], v.visits[2 * at + 1], v.shares[at] = row, node - v.splits.rows, share
    return at + 1


cdef void route_rows(void *context, ptrdiff_t index, int _worker) noexcept nogil:
    cdef visiting *v = <visiting *>context
    cdef ptrdiff_t row
    for row in range(index * ROUTED_ROWS, min((index + 1) * ROUTED_ROWS, v.sweep.x.rows)):
        if v.visits:  # a row that reaches only one leaf starts there
            descend(v, row, (v.firsts[row + 1] - v.firsts[row] == 1) * (v.splits.rows + v.last_leaves[row]), 1,
                    v.firsts[row])
        else:
            v.firsts[row + 1] = descend(v, row, 0, 1, 0)


cdef void visit_leaf(void *context, ptrdiff_t index, int worker) noexcept nogil:
    """At most one tile of the visits to one leaf."""
    cdef visiting *v = <visiting *>context
    cdef sweep s = v.sweep
    cdef cnp.npy_intp *visits = v.queue + v.tasks[index]
    cdef ptrdiff_t count = v.tasks[index + 1] - v.tasks[index], leaf = v.visits[2 * visits[0] + 1], i, t
    cdef matrix x = matrix(part(v.gathered, worker, 1, 0, 1).data, count, s.x.columns, s.x.columns, 8)
    for i in range(count):
        copy_row(s.x, v.visits[2 * visits[i]], x, i)
    s.nodes = <layer *>part(v.leaves, leaf, 1, 0, 0).data
    s.coefficients = part(s.coefficients, leaf * v.outputs.columns, v.outputs.columns, 0, s.coefficients.columns)
    cdef matrix sums = outputs_of(&s, prepare_rows(&s, x, worker), count)
    for i in range(count):
        for t in range(sums.columns):
            (<double *>v.outputs.data)[visits[i] * sums.columns + t] = v.shares[visits[i]] * entry(sums, i, t)


cdef inline cnp.npy_intp *indices_of(cnp.ndarray array) noexcept:
    return <cnp.npy_intp *>cnp.PyArray_DATA(array)


cdef ptrdiff_t queue_visits(visiting *v, cnp.npy_intp *ends) noexcept nogil:
    """A counting sort, with zeros in `ends` for each leaf. Returns the number of tasks."""
    cdef ptrdiff_t n_visits = v.outputs.rows, n_tasks = 0, start = 0, count, leaf, i
    for i in range(n_visits):
        ends[v.visits[2 * i + 1]] += 1
    for leaf in range(v.splits.rows + 1):
        count, ends[leaf] = ends[leaf], start
        for i in range(count_blocks(count, TILE_ROWS)):
            v.tasks[n_tasks] = start + i * TILE_ROWS
            n_tasks += 1
        start += count
    v.tasks[n_tasks] = n_visits
    for i in range(n_visits):
        v.queue[ends[v.visits[2 * i + 1]]] = i
        ends[v.visits[2 * i + 1]] += 1
    return n_tasks


cdef cnp.ndarray listed_members(members, ptrdiff_t n_centers):
    listed = np.ascontiguousarray(members, np.int32)
    if listed.ndim != 2 or not 0 <= listed.min() <= listed.max() < n_centers:
        raise ValueError("expected a row of members for each leaf, among the centres")
    return listed


cdef struct planting:
    layer *pattern
    matrix centers, leaves, gathered
    const cnp.int32_t *members


cdef ptrdiff_t head_bytes(layer *nodes) noexcept nogil:
    """A leaf's layer, its terms and their origins lie in front of its panels."""
    return round_up(sizeof(layer) + nodes.n_terms * (sizeof(term) + 8 * nodes.n_inputs) + ELM_SLACK, 64)


cdef void plant_leaf(void *context, ptrdiff_t leaf, int worker) noexcept nogil:
    cdef planting *p = <planting *>context
    cdef layer *nodes = <layer *>part(p.leaves, leaf, 1, 0, 0).data
    cdef ptrdiff_t n = p.pattern.n_nodes, index
    cdef matrix centers = part(p.gathered, worker * n, n, 0, p.centers.columns)
    nodes[0] = p.pattern[0]
    nodes.terms, nodes.panels = <term *>(nodes + 1), <char *>nodes + head_bytes(nodes)
    for index in range(nodes.n_terms):
        nodes.terms[index] = p.pattern.terms[index]
        nodes.terms[index].numbers.origin = <double *>(nodes.terms + nodes.n_terms) + index * nodes.n_inputs
    for index in range(n):
        copy_row(p.centers, p.members[leaf * n + index], centers, index)
    place_nodes(nodes, centers, NULL)


cdef class LeafLayers:
    cdef cnp.ndarray splits, packed, memory
    cdef matrix leaves
    cdef Layer pattern

    def __cinit__(self, cnp.ndarray splits not None, nodes, members, coefficients):
        cdef planting p
        cdef cnp.ndarray centers = np.require(nodes.centers, np.float64, "CA")
        cdef cnp.ndarray listed = listed_members(members, len(centers))
        cdef ptrdiff_t n_leaves = len(splits) + 1, n = listed.shape[1]
        p.centers, p.members = doubles_of(centers, doubles_of(splits).columns - 1), <cnp.int32_t *>listed.data
        if len(listed) != n_leaves or coefficients.shape[:2] != (n_leaves, n):
            raise ValueError("expected one leaf more than there are splits, and coefficients for each member")
        self.splits, self.pattern = splits, radial_layer(centers[listed[0]], nodes.kernel, None, nodes.dtype)
        p.pattern = &self.pattern.nodes
        cdef ptrdiff_t n_panels = count_blocks(n, p.pattern.tiles.panel_width)
        cdef ptrdiff_t size = round_up(head_bytes(p.pattern) + n_panels * p.pattern.panel_stride
                                       * p.pattern.tiles.item_size, 64)
        self.memory = np.zeros(n_leaves * size + 64, np.uint8)
        gathered = new_matrix(runtime.thread_limit() * n, p.centers.columns)
        self.leaves = p.leaves = matrix(aligned(self.memory), n_leaves, size, size, 1)
        p.gathered = matrix_of(gathered)
        run(plant_leaf, &p, n_leaves, runtime.thread_limit())
        self.packed = self.pattern.pack_coefficients(coefficients.transpose(0, 2, 1).reshape(-1, n).T)

    def apply(self, cnp.ndarray X):
        cdef visiting v
        cdef int threads
        v.sweep.coefficients, v.splits = matrix_of(self.packed), matrix_of(self.splits)
        cdef ptrdiff_t n_leaves = v.splits.rows + 1, n_targets = v.sweep.coefficients.rows // n_leaves, i, t
        _scratch = self.pattern.begin(&v.sweep, X, n_targets, &threads)
        cdef ptrdiff_t n_rows = v.sweep.x.rows
        firsts = np.zeros(2 * n_rows + 1, np.intp)
        v.last_leaves = indices_of(firsts) + n_rows + 1
        v.leaves, v.firsts, v.visits = self.leaves, indices_of(firsts), NULL
        run(route_rows, &v, count_blocks(n_rows, ROUTED_ROWS), threads)
        for i in range(n_rows):
            v.firsts[i + 1] += v.firsts[i]
        cdef ptrdiff_t n_visits = v.firsts[n_rows]
        lists = np.zeros(4 * n_visits + 1 + n_leaves, np.intp)
        shares, outputs = new_matrix(1, n_visits), new_matrix(n_visits, n_targets)
        gathered = new_matrix(threads, min(n_rows, TILE_ROWS) * v.sweep.x.columns + ELM_SLACK // 8)
        v.visits, v.shares = indices_of(lists), vector_of(shares, n_visits)
        v.queue, v.tasks = v.visits + 2 * n_visits, v.visits + 3 * n_visits
        v.outputs, v.gathered = matrix_of(outputs), matrix_of(gathered)
        run(route_rows, &v, count_blocks(n_rows, ROUTED_ROWS), threads)
        run(visit_leaf, &v, queue_visits(&v, v.tasks + n_visits + 1), threads)
        out = np.zeros((n_rows, n_targets))
        cdef double *total = vector_of(out, n_rows * n_targets)
        for i in range(n_visits):
            for t in range(n_targets):
                total[v.visits[2 * i] * n_targets + t] += (<double *>v.outputs.data)[i * n_targets + t]
        return out
