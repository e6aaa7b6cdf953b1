# The recent clean rows, and their averages over each lag: see _sensor/lags.py.

cdef class History(Holder):
    """A row of `table` is: its time, when its unbroken run of rows began, the values, and their integrals so far."""

    cdef ptrdiff_t width, stride, count, n_lags
    cdef double step, stale, horizon
    cdef const double *lags
    cdef cnp.ndarray table
    cdef double *rows
    cdef double *total
    cdef double *averages  # (lags, width)
    cdef double known  # how far back the run of rows reaches, for the last averages

    def __init__(self, timing, ptrdiff_t width, rows=None):
        self.width, self.stride, self.n_lags = width, 2 + 2 * width, len(timing.lags)
        self.step, self.stale, self.horizon = timing.step, timing.stale, timing.horizon
        self.lags = self.hold(timing.lags, self.n_lags)
        self.total, self.averages = self.zeros(width), self.zeros(self.n_lags * width)
        self.start_with(np.empty((0, self.stride)) if rows is None else rows)

    cdef int start_with(self, rows) except -1:
        self.count, self.table = len(rows), np.empty((3 * len(rows) + 256, self.stride))
        self.table[:self.count] = rows
        self.rows = <double *>cnp.PyArray_DATA(self.table)
        return 0

    cdef ptrdiff_t last_until(self, double time) noexcept:
        """The last row up to this time, or the first row."""
        cdef ptrdiff_t first = 0, length = self.count, half
        while length > 1:
            half = length >> 1
            first += half if self.rows[(first + half) * self.stride] <= time else 0
            length -= half
        return first

    def recent(self):
        """The rows that can still matter."""
        cdef double newest = self.rows[(self.count - 1) * self.stride] if self.count else 0
        return self.table[self.last_until(newest - self.horizon):self.count]

    cdef int append(self, double time, const double *values) except -1:
        cdef ptrdiff_t d = self.width
        if self.count == cnp.PyArray_DIM(self.table, 0):
            kept = self.recent()
            if 2 * len(kept) > self.count:
                self.start_with(kept)
            else:
                self.table[:len(kept)], self.count = kept, len(kept)
        cdef double *row = self.rows + self.count * self.stride
        cdef double *last = row - self.stride
        row[0] = row[1] = time
        memcpy(row + 2, values, d * 8)
        memset(row + 2 + d, 0, d * 8)
        if self.count and time - last[0] <= self.stale:
            row[1] = last[1]
            memset(self.total, 0, d * 8)
            passes().average(self.total, last + 2 + d, last + 2, (time - last[0]) / self.step, -1, d, row + 2 + d)
        self.count += 1
        return 0

    cdef bint look_back(self, double time) noexcept:
        """Fill `averages`. False, and they are 0, if no row is recent enough."""
        cdef ptrdiff_t k, d = self.width
        cdef const double *now = self.rows + self.last_until(time) * self.stride
        cdef const double *then
        cdef double start
        if self.count == 0 or not 0 <= time - now[0] <= self.stale:
            memset(self.averages, 0, self.n_lags * d * 8)
            return False
        self.known = time - now[1]
        memset(self.averages, 0, d * 8)
        passes().average(self.averages, now + 2 + d, now + 2, (time - now[0]) / self.step + 1, -1, d, self.total)
        memcpy(self.averages, now + 2, d * 8)
        for k in range(1, self.n_lags):
            start = time - self.lags[k]
            then = self.rows + self.last_until(max(start, now[1])) * self.stride
            passes().average(self.total, then + 2 + d, then + 2, (start - then[0]) / self.step,
                             1 / (self.lags[k] / self.step + 1), d, self.averages + k * d)
        return True
