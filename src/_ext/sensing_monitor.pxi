# Raw readings to a clean, standardised row: see _sensor/checks.py.

cpdef enum:
    SENTINEL = -9999  # what historians write for a bad reading
    MONITOR_ROWS = 11

cdef double LASTING_ROWS = 30  # an offset is over once its average over about so many rows has faded


cdef class Monitor(Holder):
    cdef ptrdiff_t width, padded, n_failed
    cdef double stale
    cdef readonly double clock
    cdef readonly cnp.ndarray state
    cdef const double *center
    cdef const double *factor
    cdef const double *low
    cdef const double *high
    cdef const double *fence
    cdef const double *patience
    cdef const double *still_rows
    cdef const double *still_time
    cdef const double *precision
    cdef const double *variance
    cdef const float *relations  # give the residuals, which are only compared with limits; in padded rows
    cdef const double *limit
    cdef const double *jump_limit
    cdef const double *leap
    cdef const double *fading
    cdef const double *effect
    # The rows of the state.
    cdef double *raw  # the last row, as it was given
    cdef double *reading  # each sensor's last reading
    cdef double *seen
    cdef double *changed
    cdef double *repeats
    cdef double *clean
    cdef double *residual  # the reading less what the other sensors say
    cdef double *offset  # its size when it began, or 0
    cdef double *lasting
    cdef double *carry  # a failed sensor's last residual, fading
    cdef double *failed
    # Scratch.
    cdef double *scaled
    cdef double *absent
    cdef double *wanted
    cdef double *row
    cdef float *single_row
    cdef double *pull
    cdef double *solved
    cdef double *cholesky
    cdef cnp.intp_t *which
    cdef double doubt  # the variance that the failed sensors add to the estimate
    cdef double lost  # and their part of its own variance

    def __init__(self, checks, double stale, double clock=-INFINITY, state=None):
        cdef ptrdiff_t d = len(checks.center)
        self.width, self.stale, self.clock = d, stale, clock
        self.center, self.factor = self.hold(checks.center, d), self.hold(checks.factor, d)
        self.low, self.high = self.hold(checks.low, d), self.hold(checks.high, d)
        self.fence = self.hold(checks.fence, d)
        self.patience, self.effect = self.hold(checks.patience, d), self.hold(checks.effect, d)
        self.still_rows, self.still_time = self.hold(checks.still_rows, d), self.hold(checks.still_time, d)
        self.precision = self.hold(checks.precision, d * d)
        self.variance = self.hold(1 / checks.precision.diagonal(), d)
        self.padded = round_up(d, 16)
        relations = np.zeros((d, self.padded))
        relations[:, :d] = checks.precision / checks.precision.diagonal()[:, None]
        self.relations, self.single_row = self.singles(relations), self.singles(np.zeros(self.padded))
        self.limit, self.jump_limit = self.hold(checks.limit, d), self.hold(checks.jump_limit, d)
        self.leap, self.fading = self.hold(checks.leap, d), self.hold(checks.fading, d)
        self.state = np.zeros((MONITOR_ROWS, d)) if state is None else state.copy()
        if state is None:
            self.state[:2] = NAN
        cdef double *rows = numbers_of(self.state, MONITOR_ROWS * d)
        self.raw, self.reading, self.seen, self.changed = rows, rows + d, rows + 2 * d, rows + 3 * d
        self.repeats, self.clean, self.residual, self.offset = rows + 4 * d, rows + 5 * d, rows + 6 * d, rows + 7 * d
        self.lasting, self.carry, self.failed = rows + 8 * d, rows + 9 * d, rows + 10 * d
        self.scaled, self.absent, self.wanted = self.zeros(d), self.zeros(d), self.zeros(d)
        self.row, self.pull, self.solved = self.zeros(d), self.zeros(d), self.zeros(d)
        self.cholesky, self.which = self.zeros(d * d), self.positions(np.zeros(d), d)
        self.factorise()

    cdef inline matrix factor_of_failed(self) noexcept:
        return matrix(<char *>self.cholesky, self.n_failed, self.n_failed, self.n_failed, 8)

    cdef int factorise(self) except -1:
        cdef ptrdiff_t n = 0, a, b
        for a in range(self.width):
            if self.failed[a]:
                self.which[n] = a
                n += 1
        self.n_failed, self.doubt, self.lost = n, 0, 0
        if n == 0:
            return 0
        for a in range(n):
            self.solved[a] = self.effect[self.which[a]]
            self.lost += self.solved[a] ** 2
            for b in range(a + 1):
                self.cholesky[a * n + b] = self.precision[self.which[a] * self.width + self.which[b]]
        if not potrf(self.factor_of_failed()):
            raise ValueError("the sensors' precision matrix is not positive definite")
        trsv(self.solved, self.factor_of_failed(), True)
        passes().product(self.solved, 1, n, self.solved, &self.doubt)
        return 0

    cdef void reconstruct(self, const double *source) noexcept:
        """`row` becomes the source, with each failed sensor at its mean given the others."""
        cdef ptrdiff_t a, d = self.width
        memcpy(self.row, source, d * 8)
        if self.n_failed == 0:
            return
        for a in range(self.n_failed):
            self.row[self.which[a]] = 0
        for a in range(self.n_failed):
            passes().product(self.precision + self.which[a] * d, 1, d, self.row, self.solved + a)
        trsv(self.solved, self.factor_of_failed(), True)
        trsv(self.solved, self.factor_of_failed(), False)
        for a in range(self.n_failed):
            self.row[self.which[a]] = -self.solved[a]

    cdef int set_aside(self) except -1:
        """Reconstruct the sensors that are absent or offset. Return whether they are others than before."""
        cdef ptrdiff_t j, d = self.width
        for j in range(d):
            self.wanted[j] = (self.absent[j] != 0) | (self.offset[j] != 0)
        cdef bint others = memcmp(self.wanted, self.failed, d * 8) != 0
        if others:
            memcpy(self.failed, self.wanted, d * 8)
            self.factorise()
            self.reconstruct(self.clean)
            for j in range(d):
                self.carry[j] = self.clean[j] - self.row[j]
        self.reconstruct(self.scaled)
        return others

    cdef void take_readings(self, double time, const double *raw) noexcept:
        cdef ptrdiff_t j
        cdef double value
        for j in range(self.width):
            value = raw[j]
            if value != value or value == <int>SENTINEL:
                value = self.reading[j] if time - self.seen[j] <= self.patience[j] else NAN
            elif value == self.reading[j]:
                self.seen[j] = time
                self.repeats[j] += 1
            else:
                self.reading[j], self.seen[j], self.changed[j], self.repeats[j] = value, time, time, 0
            self.scaled[j] = (value - self.center[j]) * self.factor[j]
            self.absent[j] = (not fabs(self.scaled[j]) <= self.fence[j]
                              or (self.repeats[j] > self.still_rows[j] and time - self.changed[j] > self.still_time[j]))

    cdef bint end_offsets(self) noexcept:
        """An offset ends when it jumps back, when it is plainly gone, or when it has faded on average."""
        cdef ptrdiff_t a, j
        cdef double residual, size
        cdef bint ended = False
        for a in range(self.n_failed):
            j = self.which[a]
            if self.absent[j]:
                continue
            residual, size = self.scaled[j] - self.row[j], self.offset[j]
            self.lasting[j] += (residual - self.lasting[j]) / LASTING_ROWS
            if ((self.residual[j] - residual) / size > 0.7 and residual / size < 0.5
                    or residual / size < 1 / 3.0 and fabs(size) > self.limit[j] or self.lasting[j] / size < 1 / 3.0):
                self.offset[j], ended = 0, True
            self.residual[j] = residual
        return ended

    cdef ptrdiff_t most_discordant(self, bint jumps_count, double *worst) noexcept:
        """Of the sound sensors that disagree with the others, the likeliest to blame, or -1. Fills `pull`."""
        cdef ptrdiff_t j, blamed = -1
        cdef double residual, jump, move, excess, evidence, most = 0
        for j in range(self.width):
            self.single_row[j] = self.row[j]
        passes(True).product(self.relations, self.width, self.padded, self.single_row, self.pull)
        worst[0] = 0
        for j in range(self.width):
            residual, jump, move = self.pull[j], self.pull[j] - self.residual[j], self.row[j] - self.clean[j]
            if (fabs(residual) <= self.limit[j]) & (fabs(jump) <= self.jump_limit[j]) & (fabs(move) <= self.leap[j]):
                continue
            excess = fabs(residual) / self.limit[j]
            if jumps_count and fabs(residual) > fabs(self.residual[j]):
                excess = max(excess, fabs(jump) / self.jump_limit[j])
                if jump / move > 0.5:  # the others did not move with it
                    excess = max(excess, fabs(move) / self.leap[j])
            if excess > 1 and not self.failed[j]:
                worst[0] = max(worst[0], excess)
                # Twins disagree equally: the one to blame has moved, or is far from its usual level.
                evidence = residual * residual / self.variance[j] + self.row[j] ** 2 + (6 * move / self.leap[j]) ** 2
                if evidence > most:
                    blamed, most = j, evidence
        return blamed

    cdef int find_offset(self, bint jumps_count) except -1:
        """One sensor is offset if the others agree without it. Otherwise it is the plant that has moved."""
        cdef double before, after
        cdef ptrdiff_t j, blamed = self.most_discordant(jumps_count, &before)
        if blamed >= 0:
            self.offset[blamed] = self.lasting[blamed] = self.residual[blamed] = self.pull[blamed]
            self.set_aside()
            if self.most_discordant(False, &after) >= 0 and after > before / 3:
                self.offset[blamed] = 0
                self.set_aside()
                self.most_discordant(False, &after)
        for j in range(self.width):
            if not self.failed[j]:
                self.residual[j] = self.pull[j]
        return 0

    cdef int read(self, double time, const double *raw) except -1:
        cdef ptrdiff_t a, j, d = self.width
        cdef double elapsed = time - self.clock
        cdef bint disturbed = elapsed > self.stale
        if disturbed:
            memset(self.repeats, 0, (MONITOR_ROWS - 4) * d * 8)
            self.n_failed, self.doubt, self.lost = 0, 0, 0
        self.clock = time
        memcpy(self.raw, raw, d * 8)
        self.take_readings(time, raw)
        disturbed |= self.set_aside()
        if self.end_offsets():
            disturbed |= self.set_aside()
        self.find_offset(not disturbed)
        for a in range(self.n_failed):
            j = self.which[a]
            self.carry[j] *= exp(-elapsed / self.fading[j])
            self.row[j] += self.carry[j]
        for j in range(d):
            self.clean[j] = min(max(self.row[j], self.low[j]), self.high[j])
        return 0

    cdef ptrdiff_t suspect(self) noexcept:
        """The failed or out-of-range sensor that matters most, or -1. A failed one goes first."""
        cdef ptrdiff_t j, blamed = -1
        for j in range(self.width):
            if self.failed[j] if self.n_failed else (self.clean[j] == self.low[j]) | (self.clean[j] == self.high[j]):
                if blamed < 0 or fabs(self.effect[j]) > fabs(self.effect[blamed]):
                    blamed = j
        return blamed
