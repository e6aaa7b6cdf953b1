# Part of layers.pyx: rows go down a tree, and each leaf that they reach applies its own small layer.

cdef enum:
    ROUTED_ROWS = 512  # by one task


# One row at one leaf, which has this share of its prediction.
cdef struct visit:
    ptrdiff_t row, leaf
    double share


cdef class Routing(Job):
    """It runs twice: to count each row's visits, and then to list them by row."""

    cdef matrix x, splits
    cdef ptrdiff_t *firsts  # of each row's visits
    cdef ptrdiff_t *last_leaves  # that each row has reached
    cdef visit *visits  # NULL while they are counted

    cdef void work(self, ptrdiff_t first, ptrdiff_t stop, int _worker) noexcept nogil:
        cdef ptrdiff_t row
        for row in range(first, stop):
            if not self.visits:
                self.firsts[row + 1] = descend(self, row, 0, 1, 0)
            elif self.firsts[row + 1] - self.firsts[row] == 1:
                self.visits[self.firsts[row]] = visit(row, self.last_leaves[row], 1)
            else:
                descend(self, row, 0, 1, self.firsts[row])


cdef ptrdiff_t descend(Routing r, ptrdiff_t row, ptrdiff_t node, double share, ptrdiff_t at) noexcept nogil:
    """Note the row's visits below this node from `at` on, and return where they end."""
    cdef ptrdiff_t d = r.x.columns, k
    cdef double even, odd
    x = row_of(r.x, row)
    while node < r.splits.rows:
        split = row_of(r.splits, node)
        even, odd = split[d], split[d - 1] * x[d - 1] if d % 2 else 0
        for k in range(0, d - 1, 2):
            even += split[k] * x[k]
            odd += split[k + 1] * x[k + 1]
        even += odd
        if fabs(even - 0.5) < 0.5:  # one test, which seldom holds and so is well predicted
            at = descend(r, row, 2 * node + 1, share * (1 - even), at)
            share, even = share * even, 1
        node = 2 * node + 1 + (even > 0.5)
    r.last_leaves[row] = node - r.splits.rows
    if r.visits:
        r.visits[at] = visit(row, node - r.splits.rows, share)
    return at + 1


cdef class Visiting(Sweep):
    cdef matrix leaves  # each row starts with a layer
    cdef matrix outputs  # a row for each visit
    cdef const visit *visits
    cdef ptrdiff_t *queue  # lists the visits by leaf
    cdef ptrdiff_t *tasks  # where each starts in the queue

    cdef ptrdiff_t queue_visits(self) except -1:
        """A counting sort. Returns the number of tasks."""
        cdef ptrdiff_t n_visits = self.outputs.rows, n_tasks = 0, start = 0, count, leaf, i
        ends = <ptrdiff_t *>self.cleared((self.leaves.rows + 2 * n_visits + 1) * sizeof(ptrdiff_t))
        self.queue = ends + self.leaves.rows
        self.tasks = self.queue + n_visits
        for i in range(n_visits):
            ends[self.visits[i].leaf] += 1
        for leaf in range(self.leaves.rows):
            count, ends[leaf] = ends[leaf], start
            for i in range(count_blocks(count, TILE_ROWS)):
                self.tasks[n_tasks] = start + i * TILE_ROWS
                n_tasks += 1
            start += count
        self.tasks[n_tasks] = n_visits
        for i in range(n_visits):
            self.queue[ends[self.visits[i].leaf]] = i
            ends[self.visits[i].leaf] += 1
        return n_tasks

    cdef void work(self, ptrdiff_t task, ptrdiff_t next_task, int worker) noexcept nogil:
        """At most one tile of the visits to one leaf."""
        queue = self.queue + self.tasks[task]
        x = self.room_for_inputs(self.tasks[next_task] - self.tasks[task], worker)
        cdef ptrdiff_t leaf = self.visits[queue[0]].leaf, i, t
        for i in range(x.rows):
            copy_row(self.x, self.visits[queue[i]].row, x, i)
        s = self.strip_through(<elm_layer *>address(self.leaves, leaf), x, worker)
        s.coefficients.data = address(s.coefficients, leaf * s.coefficients.rows)
        sums = outputs_of(s)
        for i in range(x.rows):
            for t in range(sums.columns):
                row_of(self.outputs, queue[i])[t] = self.visits[queue[i]].share * entry(sums, i, t)


cdef cnp.ndarray listed_members(members, ptrdiff_t n_centers):
    listed = np.ascontiguousarray(members, np.int32)
    require(listed.ndim == 2 and 0 <= listed.min() <= listed.max() < n_centers,
            "expected a row of members for each leaf, among the centres")
    return listed


cdef ptrdiff_t head_bytes(elm_layer *nodes) noexcept nogil:
    """A leaf's layer, its terms and their origins lie in front of its panels."""
    return round_up(sizeof(elm_layer) + nodes.n_terms * (sizeof(elm_layer_term) + 8 * nodes.n_inputs) + ELM_SLACK, 64)


cdef class Planting(Job):
    cdef elm_layer pattern
    cdef matrix centers, leaves, gathered
    cdef const cnp.int32_t *members

    cdef void work(self, ptrdiff_t leaf, ptrdiff_t _stop, int worker) noexcept nogil:
        cdef ptrdiff_t n = self.pattern.n_nodes, index
        nodes, centers = <elm_layer *>address(self.leaves, leaf), rows_of(self.gathered, worker * n, (worker + 1) * n)
        nodes[0] = self.pattern
        nodes.terms, nodes.panels = <elm_layer_term *>(nodes + 1), <char *>nodes + head_bytes(nodes)
        for index in range(nodes.n_terms):
            nodes.terms[index] = self.pattern.terms[index]
            nodes.terms[index].numbers.origin = <double *>(nodes.terms + nodes.n_terms) + index * nodes.n_inputs
        for index in range(n):
            copy_row(self.centers, self.members[leaf * n + index], centers, index)
        place_nodes(nodes, centers, NULL)


cdef class LeafLayers(Holder):
    cdef cnp.ndarray splits
    cdef cnp.ndarray packed  # the first leaf's coefficients, which the other leaves' follow
    cdef matrix leaves
    cdef Layer pattern

    def __cinit__(self, cnp.ndarray splits not None, nodes, members, coefficients):
        job, centers = Planting(), np.require(nodes.centers, np.float64, ["C", "A"])
        listed = listed_members(members, len(centers))
        cdef ptrdiff_t n_leaves = len(splits) + 1, n = listed.shape[1]
        job.centers, job.members = doubles_of(centers, doubles_of(splits).columns - 1), <cnp.int32_t *>listed.data
        require(len(listed) == n_leaves and coefficients.shape[:2] == (n_leaves, n),
                "expected one leaf more than there are splits, and coefficients for each member")
        self.splits, self.pattern = splits, radial_layer(centers[listed[0]], nodes.kernel, None, nodes.dtype)
        job.pattern, job.gathered = self.pattern.nodes, job.new_table(runtime.thread_limit() * n, job.centers.columns)
        cdef ptrdiff_t size = round_up(head_bytes(&job.pattern) + panels_bytes(&job.pattern), 64)
        self.leaves = job.leaves = contiguous(self.cleared(n_leaves * size), n_leaves, size, 1)
        job.run(n_leaves, 1, runtime.thread_limit())
        packed = self.pattern.pack_coefficients(coefficients.transpose(0, 2, 1).reshape(-1, n).T)
        self.packed = packed[:coefficients.shape[2]]

    def apply(self, cnp.ndarray X):
        routing, job = Routing(), Visiting()
        job.begin(self.pattern, X, self.packed)
        cdef ptrdiff_t n_rows = job.x.rows, n_targets = job.coefficients.rows, i, t
        routing.x, routing.splits = job.x, matrix_of(self.splits)
        routing.firsts = <ptrdiff_t *>job.cleared((2 * n_rows + 1) * sizeof(ptrdiff_t))
        routing.last_leaves = routing.firsts + n_rows + 1
        routing.run(n_rows, ROUTED_ROWS, job.threads)
        for i in range(n_rows):
            routing.firsts[i + 1] += routing.firsts[i]
        job.leaves, job.outputs = self.leaves, job.new_table(routing.firsts[n_rows], n_targets)
        job.visits = routing.visits = <visit *>job.allocate(job.outputs.rows * sizeof(visit))
        routing.run(n_rows, ROUTED_ROWS, job.threads)
        job.run(job.queue_visits(), 1, job.threads)
        out = np.zeros((n_rows, n_targets))
        totals = matrix_of(out)
        for i in range(job.outputs.rows):
            for t in range(n_targets):
                row_of(totals, job.visits[i].row)[t] += row_of(job.outputs, i)[t]
        return out
