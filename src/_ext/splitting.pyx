"""Cut rows in two, across the direction in which they vary most, again and again. See _solvers/tree.py."""

include "prelude.pxi"

from libc.math cimport fabs, sqrt
from libc.stdint cimport int32_t, uint32_t, uint64_t

cimport blas


cdef extern from *:
    void prefetch "__builtin_prefetch"(const void *) noexcept nogil


cdef enum:
    AHEAD = 16  # rows
    POWER_STEPS = 8
    SAMPLED_ROWS = 512

cdef double[SAMPLED_ROWS] MIXTURE = np.sin(np.arange(SAMPLED_ROWS) ** 2.0)  # of rows, which no pattern cancels


cdef void find_direction(matrix rows, double *direction) noexcept nogil:
    """It centres the rows, of which there are at most SAMPLED_ROWS."""
    cdef double[SAMPLED_ROWS] along
    cdef ptrdiff_t i, k, _step
    cdef double length
    for i in range(rows.rows):
        along[i] = 1.0 / rows.rows
    blas.gemv(1, rows, True, along, 0, direction)
    for i in range(rows.rows):
        for k in range(rows.columns):
            row_of(rows, i)[k] -= direction[k]
    blas.gemv(1, rows, True, MIXTURE, 0, direction)
    for _step in range(POWER_STEPS):
        blas.gemv(1, rows, False, direction, 0, along)
        blas.gemv(1, rows, True, along, 0, direction)
        length = 0
        for k in range(rows.columns):
            length += direction[k] * direction[k]
        for k in range(rows.columns):
            direction[k] /= sqrt(length) or 1


def leading_direction(rows):
    some = np.array(rows[:SAMPLED_ROWS], np.float64, order="C")
    direction = np.zeros(some.shape[1])
    find_direction(doubles_of(some), numbers_of(direction, some.shape[1]))
    return direction


cdef inline uint64_t key_of(float value, ptrdiff_t place) noexcept nogil:
    """Keys are in the order of their values, and of their places where those tie."""
    cdef uint32_t bits = 0
    value += 0
    memcpy(&bits, &value, 4)
    return <uint64_t>(bits ^ (<uint32_t>(<int32_t>bits >> 31) | 0x80000000u)) << 32 | <uint64_t>place


cdef void arrange(uint64_t *keys, ptrdiff_t low, ptrdiff_t high, ptrdiff_t first, ptrdiff_t last) noexcept nogil:
    """Quicksort of distinct keys, only as far as puts those from `first` to `last` in their places."""
    cdef ptrdiff_t i, below
    cdef uint64_t pivot, key
    while high - low > 1 and first < high and last >= low:
        i = low + <ptrdiff_t>((keys[low] * 0x9E3779B97F4A7C15u >> 32) * <uint64_t>(high - low) >> 32)
        pivot, keys[i], below = keys[i], keys[high - 1], low
        for i in range(low, high - 1):
            key, keys[i] = keys[i], keys[below]
            keys[below] = key
            below += key < pivot
        keys[high - 1], keys[below] = keys[below], pivot
        arrange(keys, low, below, first, last)
        low = below + 1


cdef struct member:
    int32_t row
    float distance  # squared, from the node


# A node's members are its halo and then its own rows. They lie at `start`, among those of its level.
cdef struct node:
    ptrdiff_t start, count, n_own, n_leaves


cdef class Growing(Job):
    """Splits the nodes of one level."""

    cdef matrix x, splits, samples
    cdef const double *stretch
    cdef const double *is_code
    cdef node *nodes
    cdef member *members
    cdef member *below  # the next level's
    cdef float *positions
    cdef uint64_t *keys
    cdef int32_t *leaves
    cdef ptrdiff_t first, n_members
    cdef double blended, tie

    cdef void work(self, ptrdiff_t task, ptrdiff_t _stop, int worker) noexcept nogil:
        split_node(self, self.first + task, contiguous(row_of(self.samples, worker), SAMPLED_ROWS, self.x.columns))


cdef void choose_direction(Growing g, const member *own, ptrdiff_t n_own, matrix sample, double *out) noexcept nogil:
    """The weights w for which w·x is the position along the first principal direction of the stretched rows."""
    cdef ptrdiff_t i, k, d = sample.columns, n = min(n_own, <ptrdiff_t>SAMPLED_ROWS)
    stretch = row_of(sample, SAMPLED_ROWS)
    cdef double differing, squares, gap
    for i in range(n):
        copy_row(g.x, own[(2 * i + 1) * n_own // (2 * n)].row, sample, i)
    for k in range(d):
        differing = squares = 0
        for i in range(n if g.is_code[k] else 0):  # any two codes are 1 apart, however far apart their numbers are
            gap = row_of(sample, i)[k] - row_of(sample, (i + 1 + i * i % (n - 1 or 1)) % n)[k]
            differing += gap != 0
            squares += gap * gap
        stretch[k] = g.stretch[k] * (sqrt(differing / squares) if squares else 1)
    for i in reversed(range(n)):
        x = row_of(sample, i)
        for k in range(d):
            x[k] = min(max((x[k] - row_of(sample, 0)[k]) * stretch[k], -1e6), 1e6)
    find_direction(rows_of(sample, 0, n), out)
    for k in range(d):
        out[k] *= stretch[k]


cdef inline float position_of(const double *x, const double *direction, ptrdiff_t d) noexcept nogil:
    cdef double[4] sums = [0, 0, 0, 0]
    cdef ptrdiff_t k, j
    for k in range(0, d - 3, 4):
        for j in range(4):
            sums[j] += x[k + j] * direction[k + j]
    for k in range(d - d % 4, d):
        sums[0] += x[k] * direction[k]
    return <float>min(max((sums[0] + sums[1]) + (sums[2] + sums[3]), -1e18), 1e18)


cdef void pass_down(Growing g, node parent, ptrdiff_t index, uint64_t cut, double border) noexcept nogil:
    """A child gets its side of the own rows, and the nearest of the others."""
    child = g.nodes[index]
    members, positions, keys = g.members + parent.start, g.positions + parent.start, g.keys + parent.start
    out = g.below + child.start
    cdef ptrdiff_t i, n_outside = 0, n_halo = child.count - child.n_own, at = n_halo
    cdef bint is_first = index % 2, is_own
    cdef double beyond, side = 1 if is_first else -1
    for i in range(parent.count):
        is_own = (i >= parent.count - parent.n_own) & ((key_of(positions[i], i) < cut) == is_first)
        beyond = max(side * (positions[i] - border), 0)
        keys[n_outside] = key_of(members[i].distance + beyond * beyond, i)
        n_outside += not is_own
        if at < child.count:
            out[at] = member(members[i].row, 0)
            at += is_own
    arrange(keys, 0, n_outside, 0 if child.n_leaves == 1 else n_halo, n_halo)
    for at in range(n_halo):
        i = <uint32_t>keys[n_halo - 1 - at]
        beyond = max(side * (positions[i] - border), 0)
        out[at] = member(members[i].row, members[i].distance + beyond * beyond)
    for i in range(child.count if child.n_leaves == 1 else 0):
        g.leaves[(index - g.splits.rows) * g.n_members + i] = out[i].row


cdef void split_node(Growing g, ptrdiff_t index, matrix sample) noexcept nogil:
    own, split = g.nodes[index], row_of(g.splits, index)
    members, positions, keys = g.members + own.start, g.positions + own.start, g.keys + own.start
    cdef ptrdiff_t d = g.x.columns, n_halo = own.count - own.n_own, n_first = g.nodes[2 * index + 1].n_own, i, k
    choose_direction(g, members + n_halo, own.n_own, sample, split)
    for i in range(own.count):
        for k in range(0, d + 7, 8):
            prefetch(row_of(g.x, members[min(i + AHEAD, own.count - 1)].row) + k)
        positions[i] = position_of(row_of(g.x, members[i].row), split, d)
    for i in range(own.n_own):
        keys[i] = key_of(positions[n_halo + i], n_halo + i)
    arrange(keys, 0, own.n_own, n_first - 1, n_first)
    cdef uint64_t cut = keys[n_first]
    cdef double border = (<double>positions[<uint32_t>keys[n_first - 1]] + positions[<uint32_t>cut]) / 2
    for i in range(own.n_own):
        keys[i] = key_of(fabs(positions[n_halo + i] - border), n_halo + i)
    k = <ptrdiff_t>(g.blended * own.n_own)
    arrange(keys, 0, own.n_own, k, k)
    # Many rows that tie on the border all go one way. If they went both, some would reach every leaf below.
    cdef double width = 2 * fabs(positions[<uint32_t>keys[k]] - border), tie = g.tie * (1 + fabs(border))
    for k in range(d):
        split[k] /= max(width, tie)
    split[d] = (0.5 if width > tie else -0.5) - border / max(width, tie)
    pass_down(g, own, 2 * index + 1, cut, border)
    pass_down(g, own, 2 * index + 2, cut, border)


def split_rows(cnp.ndarray X, stretch, is_code, ptrdiff_t n_leaves, ptrdiff_t n_members, double blended, double tie):
    g = Growing()
    g.x = doubles_of(X)
    cdef ptrdiff_t n = g.x.rows, d = g.x.columns, i, room = n_leaves * n_members
    require(1 < n_leaves <= n <= room and n_members <= n < 2 ** 31 and 0 <= blended < 1,
            "expected two or more leaves, with a row for each and room for all")
    nodes, leaves = np.ones((2 * n_leaves - 1, 4), np.intp), np.empty((n_leaves, n_members), np.int32)
    splits, g.samples = new_matrix(n_leaves - 1, d + 1), g.new_table(runtime.thread_limit(), (SAMPLED_ROWS + 1) * d)
    g.splits, g.nodes, g.leaves = doubles_of(splits), <node *>g.keep(nodes), <int32_t *>g.keep(leaves)
    g.stretch, g.is_code = numbers_of(stretch, d), numbers_of(is_code, d)
    g.members, g.n_members, g.blended, g.tie = <member *>g.allocate(28 * room), n_members, blended, tie
    g.below, g.keys, g.positions = g.members + room, <uint64_t *>g.members + 2 * room, <float *>g.members + 6 * room
    for i in reversed(range(n_leaves - 1)):
        g.nodes[i].n_leaves = g.nodes[2 * i + 1].n_leaves + g.nodes[2 * i + 2].n_leaves
    g.nodes[0] = node(0, n, n, n_leaves)
    for i in range(n_leaves - 1):
        parent, first, second = g.nodes[i], g.nodes + 2 * i + 1, g.nodes + 2 * i + 2
        first.start, second.start = parent.start, parent.start + first.n_leaves * n_members
        first.n_own = parent.n_own * first.n_leaves // parent.n_leaves
        second.n_own = parent.n_own - first.n_own
        first.count = min(n_members * first.n_leaves, parent.count)
        second.count = min(n_members * second.n_leaves, parent.count)
    for i in range(n):
        g.members[i] = member(i, 0)
    while g.first < n_leaves - 1:
        g.run(min(2 * g.first + 1, n_leaves - 1) - g.first, 1, runtime.thread_limit())
        g.first, g.members, g.below = 2 * g.first + 1, g.below, g.members
    return splits, leaves, n_members - nodes[n_leaves - 1:, 2]
