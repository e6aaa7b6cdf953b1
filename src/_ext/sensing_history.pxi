# The recent clean rows, and their averages over each lag: see _sensor/lags.py.

cdef enum:  # in place of an excess, for a row that marks where the readings end
    STOPPED = -1
    BATCH_ENDED = -2


cdef class History(Holder):
    """A row of `table` is: its time, when its run of rows began, the values, their integrals so far, and its excess."""

    cdef ptrdiff_t width, stride, count, n_lags
    cdef double step, pause, stale, horizon
    cdef bint has_batches
    cdef const double *lags
    cdef cnp.ndarray table
    cdef double *rows
    cdef const ptrdiff_t *sensors  # whose averages are wanted, by lag
    cdef const ptrdiff_t *starts  # of each lag among those
    cdef ptrdiff_t *found
    cdef const double *nothing  # a row of zeros, which stands before each batch
    cdef double *averages  # (lags, width)
    cdef double known  # how far back the run of rows reaches, for the last averages; in a batch, its age
    cdef double excess  # of their last row
    cdef double batch  # when their batch began

    def __init__(self, timing, ptrdiff_t width, rows=None, taps=None):
        self.has_batches, self.batch = timing.has_batches, -INFINITY
        width += self.has_batches
        self.width, self.stride, self.n_lags = width, 3 + 2 * width, len(timing.lags)
        self.step, self.pause, self.stale, self.horizon = timing.step, timing.pause, timing.stale, timing.horizon
        self.lags, self.nothing = self.hold(timing.lags, self.n_lags), self.zeros(self.stride)
        self.averages, self.found = self.zeros(self.n_lags * width), self.positions(np.zeros(self.n_lags), 1)
        taps = np.arange(self.n_lags * width) if taps is None else np.sort(taps)
        self.sensors = self.positions(taps % width, width)
        self.starts = self.positions(np.searchsorted(taps, width * np.arange(self.n_lags + 1)), len(taps) + 1)
        self.start_with(np.empty((0, self.stride)) if rows is None else rows)

    cdef int start_with(self, rows) except -1:
        self.count, self.table = len(rows), np.empty((3 * len(rows) + 256, self.stride))
        self.table[:self.count] = rows
        self.rows = <double *>self.table.data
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

    cdef int append(self, double time, const double *values, double excess) except -1:
        cdef ptrdiff_t j, d = self.width
        cdef double held
        if self.count == cnp.PyArray_DIM(self.table, 0):
            kept = self.recent()
            if 2 * len(kept) > self.count:
                self.start_with(kept)
            else:
                self.table[:len(kept)], self.count = kept, len(kept)
        row = self.rows + self.count * self.stride
        last = row - self.stride
        row[0], row[1], row[self.stride - 1] = time, time, excess
        if values:
            memcpy(row + 2, values, d * 8)
        else:  # Over a stop the last readings hold, but a batch's totals rest.
            for j in range(2, 2 + d):
                row[j] = 0 if self.has_batches else last[j]
        if self.count and (last[self.stride - 1] != BATCH_ENDED if self.has_batches else time - last[0] <= self.stale):
            row[1], held = last[1], (time - last[0]) / self.step
            for j in range(2, 2 + d):
                row[j + d] = last[j + d] + held * last[j]
        else:
            memset(row + 2 + d, 0, d * 8)
        self.count += 1
        return 0

    cdef int end_readings(self, double time, double how) except -1:
        if self.count and self.rows[self.count * self.stride - 1] > how:
            self.append(time, NULL, how)
        return 0

    cdef inline const double *row_until(self, ptrdiff_t k, double time) noexcept:
        """From one row to the next, the answer for lag k usually moves on by one."""
        cdef ptrdiff_t guess = self.found[k] + 1
        row = self.rows + min(guess, self.count - 1) * self.stride
        if not (guess < self.count and row[0] <= time and (guess + 1 == self.count or time < row[self.stride])):
            guess = self.last_until(time)
        self.found[k] = guess
        return self.rows + guess * self.stride

    cdef bint look_back(self, double time) noexcept:
        """Fill the wanted `averages`. False, and they are 0, if no row is recent enough or the readings have ended."""
        cdef ptrdiff_t i, j, k, d = self.width
        cdef const double *now = self.row_until(0, time) if self.count else NULL
        cdef const double *then
        cdef double ahead, behind, factor
        self.excess = min(now[self.stride - 1], 0) if now and time >= now[0] else 0
        if self.has_batches:
            self.batch = time
        if now == NULL or self.excess < 0 or not 0 <= time - now[0] <= self.stale:
            memset(self.averages, 0, self.n_lags * d * 8)
            return False
        if self.has_batches:  # Once its rows have ended, a batch stays as it is.
            self.batch, time = now[1], min(time, now[0] + self.pause)
        self.known, self.excess, ahead = time - now[1], now[self.stride - 1], (time - now[0]) / self.step + 1
        if self.has_batches:
            self.known = now[self.stride - 2] * self.step
        memcpy(self.averages, now + 2, d * 8)
        for k in range(1, self.n_lags):
            then, out = self.row_until(k, max(time - self.lags[k], now[1])), self.averages + k * d
            behind, factor = (time - self.lags[k] - then[0]) / self.step, self.step / (self.lags[k] + self.step)
            if self.has_batches and (behind < 0 or k + 1 == self.n_lags):
                then, behind = self.nothing, 0
            for i in range(self.starts[k], self.starts[k + 1]):
                j = 2 + self.sensors[i]
                out[j - 2] = (now[j + d] - then[j + d] + ahead * now[j] - behind * then[j]) * factor
        return True
