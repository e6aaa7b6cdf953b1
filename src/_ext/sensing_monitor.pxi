# Raw readings to a clean, standardised row: see _sensor/checks.py.

cpdef enum:
    SENTINEL = -9999  # what historians write for a bad reading
    MONITOR_ROWS = 9
    # In training ranges, beyond the training range.
    LEAP = 2
    WILD = 10

cdef double SUDDEN = 30  # as evidence, a sudden move weighs as much as this many rows as far from the usual level


cdef class Monitor(Holder):
    cdef ptrdiff_t width, padded, n_failed, n_witnessed, n_curved, n_knots
    cdef double stale
    cdef readonly double clock
    cdef readonly cnp.ndarray state
    cdef const double *center
    cdef const double *factor
    cdef const double *low
    cdef const double *high
    cdef const double *code
    cdef const double *patience
    cdef const double *still
    cdef const double *rests
    cdef const double *precision
    cdef const double *limit
    cdef const double *fading
    cdef const double *effect
    cdef const double *stakes
    cdef const double *lost_since
    cdef const cnp.intp_t *curved
    cdef const double *curves
    cdef const cnp.intp_t *witnessed
    cdef const float *relations  # give the residuals of those sensors; in padded rows
    # The rows of the state.
    cdef double *raw  # the last row, as it was given
    cdef double *reading  # each sensor's last reading
    cdef double *seen
    cdef double *changed
    cdef double *leapt  # whether it came to that reading by a leap
    cdef double *row  # the last row, standardised and with the failed sensors rebuilt
    cdef double *contradicted  # the evidence that it, and not a witness, is wrong; 0 if they agree
    cdef double *carry  # a failed sensor's last residual, fading
    cdef double *failed
    # Scratch.
    cdef double *scaled
    cdef double *absent
    cdef double *wanted
    cdef double *rebuilt
    cdef double *clean  # the row as the model takes it, and then 1, whose total is a batch's age
    cdef float *single_row
    cdef double *residuals
    cdef double *solved
    cdef double *cholesky
    cdef cnp.intp_t *which
    cdef double doubt  # the variance that the failed sensors add to the estimate
    cdef double lost  # and their part of its own variance
    cdef double excess  # how far the estimate would move if the model extrapolated without end

    def __init__(self, checks, double stale, double clock=-INFINITY, state=None):
        cdef ptrdiff_t d = len(checks.center)
        self.width, self.stale, self.clock = d, stale, clock
        self.center, self.factor = self.hold(checks.center, d), self.hold(checks.factor, d)
        self.low, self.high, self.code = self.hold(checks.low, d), self.hold(checks.high, d), self.hold(checks.code, d)
        self.patience, self.effect = self.hold(checks.patience, d), self.hold(checks.effect, d)
        self.still, self.rests = self.hold(checks.still, d), self.hold(checks.rests.astype(float), d)
        self.lost_since = self.hold(checks.lost_since, d)
        self.precision, self.stakes = self.hold(checks.precision, d * d), self.hold(checks.stakes, d)
        self.limit, self.fading = self.hold(checks.limit, d), self.hold(checks.fading, d)
        self.n_curved, self.n_knots = checks.curves.shape
        if self.n_knots < 2 or len(checks.curved) != self.n_curved:
            raise ValueError("the curves do not fit their sensors")
        self.curved, self.curves = self.positions(checks.curved, d), self.hold(checks.curves, checks.curves.size)
        witnessed = np.flatnonzero(checks.limit < INFINITY)
        self.witnessed, self.n_witnessed, self.padded = self.positions(witnessed, d), len(witnessed), round_up(d, 16)
        relations = np.zeros((d, self.padded))
        relations[:, :d] = checks.precision / checks.precision.diagonal()[:, None]
        self.relations, self.single_row = self.singles(relations[witnessed]), self.singles(np.zeros(self.padded))
        self.state = np.zeros((MONITOR_ROWS, d)) if state is None else state.copy()
        if state is None:
            self.state[:2] = NAN
        cdef double *rows = numbers_of(self.state, MONITOR_ROWS * d)
        self.raw, self.reading, self.seen, self.changed = rows, rows + d, rows + 2 * d, rows + 3 * d
        self.leapt, self.row, self.contradicted = rows + 4 * d, rows + 5 * d, rows + 6 * d
        self.carry, self.failed = rows + 7 * d, rows + 8 * d
        self.scaled, self.absent, self.wanted = self.zeros(d), self.zeros(d), self.zeros(d)
        self.clean = self.hold(np.ones(d + 1), d + 1)
        self.rebuilt, self.residuals, self.solved = self.zeros(d), self.zeros(d), self.zeros(d)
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
        """`rebuilt` becomes the source, with each failed sensor at its mean given the others."""
        cdef ptrdiff_t a, d = self.width
        memcpy(self.rebuilt, source, d * 8)
        if self.n_failed == 0:
            return
        for a in range(self.n_failed):
            self.rebuilt[self.which[a]] = 0
        for a in range(self.n_failed):
            passes().product(self.precision + self.which[a] * d, 1, d, self.rebuilt, self.solved + a)
        trsv(self.solved, self.factor_of_failed(), True)
        trsv(self.solved, self.factor_of_failed(), False)
        for a in range(self.n_failed):
            self.rebuilt[self.which[a]] = -self.solved[a]

    cdef int set_aside(self) except -1:
        """Rebuild the sensors that are absent or contradicted."""
        cdef ptrdiff_t j, d = self.width
        for j in range(d):
            self.wanted[j] = (self.absent[j] != 0) | (self.contradicted[j] != 0)
        if memcmp(self.wanted, self.failed, d * 8):
            memcpy(self.failed, self.wanted, d * 8)
            self.factorise()
            self.reconstruct(self.row)
            for j in range(d):
                self.carry[j] = 0 if self.contradicted[j] else self.row[j] - self.rebuilt[j]
        self.reconstruct(self.scaled)
        return 0

    cdef inline double beyond(self, ptrdiff_t j, double value) noexcept:
        """How far a value lies outside the training range. It is negative inside."""
        return max(self.low[j] - value, value - self.high[j])

    cdef inline bint stands_still(self, ptrdiff_t j) noexcept:
        """At either end of its range, a pump is off or a valve is at its limit."""
        return self.seen[j] - self.changed[j] > self.still[j] and self.beyond(j, self.scaled[j]) < 0

    cdef void take_readings(self, double time, const double *raw) noexcept:
        """Mark those as absent that fail by themselves."""
        cdef ptrdiff_t j, n_still = 0
        cdef double value, scaled, span
        cdef bint is_new, any_moved = False
        for j in range(self.width):
            value = raw[j]
            scaled = (value - self.center[j]) * self.factor[j]
            is_new = (value != self.reading[j]) & (value != self.code[j]) & (value != <int>SENTINEL)
            if is_new & (self.low[j] <= scaled) & (scaled <= self.high[j]):  # as nearly every reading is
                self.reading[j], self.scaled[j], self.leapt[j], self.absent[j] = value, scaled, False, False
                self.seen[j], self.changed[j], any_moved = time, time, True
                continue
            span = self.high[j] - self.low[j]
            if value != value or value == <int>SENTINEL:
                value = self.reading[j] if time - self.seen[j] <= self.patience[j] else NAN
            elif value == self.reading[j]:
                self.seen[j] = time
            else:
                self.leapt[j] = not fabs(value - self.reading[j]) * self.factor[j] <= LEAP * span
                self.reading[j], self.seen[j], self.changed[j], any_moved = value, time, time, True
            self.scaled[j] = (value - self.center[j]) * self.factor[j]
            span *= LEAP if self.leapt[j] and self.still[j] < INFINITY else WILD
            self.absent[j] = (not self.beyond(j, self.scaled[j]) <= span or value == self.code[j]
                              or self.stands_still(j) and not self.rests[j])
            n_still += self.stands_still(j) or self.absent[j] and self.seen[j] - self.changed[j] > self.still[j]
        if n_still > 1 and not any_moved:  # the whole export stands still
            for j in range(self.width):
                self.absent[j] = True

    cdef inline bint disagrees(self, ptrdiff_t j, double residual) noexcept:
        """The limit is lower for a sensor that stands still while its witnesses move."""
        return 3 * fabs(residual) > self.limit[j] and (fabs(residual) > self.limit[j] or self.stands_still(j))

    cdef ptrdiff_t most_discordant(self) noexcept:
        """Of the sound sensors that disagree with their witnesses, the likeliest to blame, or -1."""
        cdef ptrdiff_t a, j, blamed = -1
        cdef double evidence, most = 0
        for j in range(self.width):
            self.single_row[j] = self.rebuilt[j]
        passes(True).product(self.relations, self.n_witnessed, self.padded, self.single_row, self.residuals)
        for a in range(self.n_witnessed):
            j = self.witnessed[a]
            if self.disagrees(j, self.residuals[a]) and not self.failed[j]:
                # Twins disagree equally. The one to blame stands still, has just moved, or is far from its usual level.
                evidence = self.residuals[a] ** 2 * self.precision[j * self.width + j] + self.rebuilt[j] ** 2
                evidence += INFINITY if self.stands_still(j) else SUDDEN * (self.rebuilt[j] - self.row[j]) ** 2
                if evidence > most:
                    blamed, most = j, evidence
        return blamed

    cdef int hear_witnesses(self) except -1:
        """One sensor is to blame if the others agree without it. Otherwise it is the plant that has moved."""
        cdef double further
        cdef ptrdiff_t a, j
        for a in range(self.n_failed):
            j = self.which[a]
            if self.absent[j] or self.stands_still(j):
                continue
            # Nothing tells at first which twin creeps. In time it is the one that lies further from its usual level.
            further = self.scaled[j] ** 2 - self.rebuilt[j] ** 2
            self.contradicted[j] += further / SUDDEN
            if max(self.contradicted[j], further) < 0 or not self.disagrees(j, 2 * (self.scaled[j] - self.rebuilt[j])):
                self.contradicted[j], self.row[j] = 0, self.scaled[j]
        if self.n_failed:
            self.set_aside()
        if self.n_witnessed and (j := self.most_discordant()) >= 0:
            self.contradicted[j] = 1 + SUDDEN * (self.rebuilt[j] - self.row[j]) ** 2
            self.set_aside()
            if self.most_discordant() >= 0:
                self.contradicted[j] = 0
                self.set_aside()
        return 0

    cdef inline double within_margins(self, ptrdiff_t j) noexcept:
        """The model extrapolates by half of the range, and further along a long tail, such as that of showers."""
        cdef double margin = (self.high[j] - self.low[j]) / 2, tail = self.high[j] + self.low[j]
        return min(max(self.row[j], self.low[j] - max(margin, -tail)), self.high[j] + max(margin, tail))

    cdef void confine(self) noexcept:
        """Fill `clean`: the row within the margins, and through the curves."""
        cdef ptrdiff_t a, j, knot
        cdef double position
        cdef const double *piece
        self.excess = 0
        memcpy(self.clean, self.row, self.width * 8)
        for j in range(self.width):
            if (self.row[j] < self.low[j]) | (self.row[j] > self.high[j]):
                self.clean[j] = self.within_margins(j)
                self.excess += fabs(self.effect[j] * (self.row[j] - self.clean[j]))
        for a in range(self.n_curved):
            j = self.curved[a]
            position = (self.clean[j] - self.low[j]) / (self.high[j] - self.low[j]) * (self.n_knots - 1)
            knot = <ptrdiff_t>min(position, self.n_knots - 2) if position > 0 else 0
            piece = self.curves + a * self.n_knots + knot
            self.clean[j] = piece[0] + (position - knot) * (piece[1] - piece[0])

    cdef int start_afresh(self) except -1:
        memset(self.row, 0, 4 * self.width * 8)
        return self.factorise()

    cdef int pass_over(self, double time, const double *raw) except -1:
        """A row that is not judged. A sensor that is stored on change will not repeat its reading, so that is kept."""
        cdef ptrdiff_t j
        self.clock = time
        for j in range(self.width):
            self.raw[j] = raw[j]
            if self.patience[j] == INFINITY and raw[j] == raw[j] and raw[j] != <int>SENTINEL:
                self.reading[j] = raw[j]
        return self.start_afresh()

    cdef int read(self, double time, const double *raw) except -1:
        cdef ptrdiff_t a, j, d = self.width
        cdef double elapsed = time - self.clock
        if elapsed > self.stale:
            self.start_afresh()
        self.clock = time
        memcpy(self.raw, raw, d * 8)
        self.take_readings(time, raw)
        self.set_aside()
        self.hear_witnesses()
        memcpy(self.row, self.rebuilt, d * 8)
        for a in range(self.n_failed):
            j = self.which[a]
            self.carry[j] *= exp(-elapsed / self.fading[j])
            self.row[j] += self.carry[j]
        self.confine()
        return 0

    def failing_since(self):
        """When each failed sensor last moved. It is infinite for the others."""
        return np.array([self.changed[j] if self.failed[j] else INFINITY for j in range(self.width)])

    cdef ptrdiff_t suspect(self, double deviation, bint is_far) noexcept:
        """The sensor most to blame, or -1. A failure counts if it matters beside the estimate's deviation."""
        cdef ptrdiff_t j, blamed = -1
        cdef double trouble, most = 0
        for j in range(self.width if self.n_failed or is_far else 0):
            if not self.failed[j]:
                trouble = fabs(self.effect[j] * (self.row[j] - self.within_margins(j))) * is_far
            elif self.reading[j] == INFINITY:  # a category's new level, of whose effect nothing is known
                trouble = INFINITY
            else:
                trouble = self.stakes[j] * (3 * self.stakes[j] > deviation and self.changed[j] != self.lost_since[j])
            if trouble > most:
                blamed, most = j, trouble
        return blamed
