# Raw readings to a clean, standardised row: see _sensor/checks.py.

cpdef enum:
    SENTINEL = -9999  # what historians write for a bad reading
    MONITOR_ROWS = 9
    # In training ranges, beyond the training range.
    LEAP = 2
    WILD = 10

cdef double SUDDEN = 30  # as evidence, a sudden move weighs as much as this many rows as far from the usual level


# All that the monitor has on one sensor.
cdef struct sensor:
    # The rows of the monitor's state, which has a column for each sensor.
    double raw  # in the last row, as it was given
    double reading, seen, changed  # the last reading, and when it was last given and last new
    double leapt  # whether it came to that reading by a leap
    double value  # in the last row, standardised, and rebuilt if the sensor has failed
    double contradicted  # the evidence that it, and not a witness, is wrong; 0 if they agree
    double carry  # a failed sensor's last residual, fading
    double failed
    # Its fields of the `Checks`.
    double center, factor, low, high, code, patience, still, rests, limit, fading, effect, stakes, lost_since
    double absent  # whether it fails by itself in the present row


cdef inline double beyond(const sensor *s, double scaled) noexcept:
    """How far a value lies outside the training range. It is negative inside."""
    return max(s.low - scaled, scaled - s.high)


cdef inline double within_margins(const sensor *s) noexcept:
    """The model extrapolates by half of the range, and further along a long tail, such as that of showers."""
    cdef double margin = (s.high - s.low) / 2, tail = s.high + s.low
    return min(max(s.value, s.low - max(margin, -tail)), s.high + max(margin, tail))


cdef class Monitor(Holder):
    cdef ptrdiff_t width, n_failed, n_witnessed, padded
    cdef double stale
    cdef readonly double clock
    cdef readonly object state  # a view of the sensors
    cdef sensor *sensors
    cdef const double *precision
    cdef const ptrdiff_t *curved
    cdef matrix curves
    cdef const ptrdiff_t *witnessed
    cdef const float *relations  # give the residuals of those sensors; in padded rows
    # Scratch.
    cdef double *scaled
    cdef double *rebuilt
    cdef double *clean  # the row as the model takes it, and then 1, whose total is a batch's age
    cdef float *single_row
    cdef double *residuals
    cdef double *solved
    cdef double *cholesky
    cdef ptrdiff_t *which  # the failed sensors
    cdef double doubt  # the variance that the failed sensors add to the estimate
    cdef double lost  # and their part of its own variance
    cdef double excess  # how far the estimate would move if the model extrapolated without end

    def __init__(self, checks, double stale, double clock=-INFINITY, state=None):
        cdef ptrdiff_t d = len(checks.center)
        self.width, self.stale, self.clock, self.padded = d, stale, clock, round_up(d, 16)
        if state is None:
            state = np.zeros((MONITOR_ROWS, d))
            state[:2] = NAN
        table = np.vstack([state, checks.center, checks.factor, checks.low, checks.high, checks.code, checks.patience,
                           checks.still, checks.rests, checks.limit, checks.fading, checks.effect, checks.stakes,
                           checks.lost_since, np.zeros(d)]).T.copy()
        self.sensors, self.state = <sensor *>self.hold(table, d * sizeof(sensor) // 8), table.T[:MONITOR_ROWS]
        self.precision, self.curves = self.hold(checks.precision, d * d), doubles_of(checks.curves)
        self.retain(checks.curves)
        require(self.curves.columns > 1 and len(checks.curved) == self.curves.rows,
                "the curves do not fit their sensors")
        witnessed = np.flatnonzero(checks.limit < INFINITY)
        self.curved, self.witnessed = self.positions(checks.curved, d), self.positions(witnessed, d)
        self.n_witnessed, relations = len(witnessed), np.zeros((d, self.padded), np.float32)
        relations[:, :d] = checks.precision / checks.precision.diagonal()[:, None]
        relations = relations[witnessed]
        self.relations = <float *>memcpy(self.allocate(relations.nbytes), self.keep(relations), relations.nbytes)
        self.single_row, self.clean = <float *>self.zeros(self.padded), self.hold(np.ones(d + 1), d + 1)
        self.scaled, self.rebuilt, self.residuals = self.zeros(d), self.zeros(d), self.zeros(d)
        self.solved, self.cholesky, self.which = self.zeros(d), self.zeros(d * d), <ptrdiff_t *>self.zeros(d)
        self.factorise()

    cdef int factorise(self) except -1:
        cdef ptrdiff_t n = 0, a, b
        for a in range(self.width):
            if self.sensors[a].failed:
                self.which[n] = a
                n += 1
        self.n_failed, self.doubt, self.lost = n, 0, 0
        if n == 0:
            return 0
        for a in range(n):
            self.solved[a] = self.sensors[self.which[a]].effect
            for b in range(a + 1):
                self.cholesky[a * n + b] = self.precision[self.which[a] * self.width + self.which[b]]
        require(potrf(contiguous(self.cholesky, n, n)), "the sensors' precision matrix is not positive definite")
        self.lost = dot(self.solved, self.solved, n)
        trsv(self.solved, contiguous(self.cholesky, n, n), True)
        self.doubt = dot(self.solved, self.solved, n)
        return 0

    cdef void reconstruct(self) noexcept:
        """In `rebuilt`, put each failed sensor at its mean given the others."""
        cdef ptrdiff_t a, d = self.width, n = self.n_failed
        if n == 0:
            return
        for a in range(n):
            self.rebuilt[self.which[a]] = 0
        for a in range(n):
            self.solved[a] = dot(self.precision + self.which[a] * d, self.rebuilt, d)
        trsv(self.solved, contiguous(self.cholesky, n, n), True)
        trsv(self.solved, contiguous(self.cholesky, n, n), False)
        for a in range(n):
            self.rebuilt[self.which[a]] = -self.solved[a]

    cdef int set_aside(self) except -1:
        """Rebuild the sensors that are absent or contradicted."""
        cdef ptrdiff_t j, d = self.width
        cdef bint any_new = False
        for j in range(d):
            s = self.sensors + j
            if s.failed != (s.absent != 0 or s.contradicted != 0):
                s.failed, any_new = s.absent != 0 or s.contradicted != 0, True
        if any_new:
            self.factorise()
            for j in range(d):
                self.rebuilt[j] = self.sensors[j].value
            self.reconstruct()
            for j in range(d):
                s = self.sensors + j
                s.carry = 0 if s.contradicted else s.value - self.rebuilt[j]
        memcpy(self.rebuilt, self.scaled, d * 8)
        self.reconstruct()
        return 0

    cdef inline bint stands_still(self, ptrdiff_t j) noexcept:
        """At either end of its range, a pump is off or a valve is at its limit."""
        s = self.sensors + j
        return s.seen - s.changed > s.still and beyond(s, self.scaled[j]) < 0

    cdef void take_readings(self, double time, const double *raw) noexcept:
        """Mark those as absent that fail by themselves."""
        cdef ptrdiff_t j, n_still = 0
        cdef double value, scaled, span
        cdef bint is_new, any_moved = False
        for j in range(self.width):
            s = self.sensors + j
            s.raw = value = raw[j]
            scaled = (value - s.center) * s.factor
            is_new = (value != s.reading) & (value != s.code) & (value != <int>SENTINEL)
            if is_new & (s.low <= scaled) & (scaled <= s.high):  # as nearly every reading is
                s.reading, self.scaled[j], s.leapt, s.absent = value, scaled, False, False
                s.seen, s.changed, any_moved = time, time, True
                continue
            span = s.high - s.low
            if value != value or value == <int>SENTINEL:
                value = s.reading if time - s.seen <= s.patience else NAN
            elif value == s.reading:
                s.seen = time
            else:
                s.leapt = not fabs(value - s.reading) * s.factor <= LEAP * span
                s.reading, s.seen, s.changed, any_moved = value, time, time, True
            self.scaled[j] = scaled = (value - s.center) * s.factor
            span *= LEAP if s.leapt and s.still < INFINITY else WILD
            s.absent = not beyond(s, scaled) <= span or value == s.code or self.stands_still(j) and not s.rests
            n_still += self.stands_still(j) or s.absent and s.seen - s.changed > s.still
        if n_still > 1 and not any_moved:  # the whole export stands still
            for j in range(self.width):
                self.sensors[j].absent = True

    cdef inline bint disagrees(self, ptrdiff_t j, double residual) noexcept:
        """The limit is lower for a sensor that stands still while its witnesses move."""
        limit = self.sensors[j].limit
        return 3 * fabs(residual) > limit and (fabs(residual) > limit or self.stands_still(j))

    cdef ptrdiff_t most_discordant(self) noexcept:
        """Of the sound sensors that disagree with their witnesses, the likeliest to blame, or -1."""
        cdef ptrdiff_t a, j, blamed = -1
        cdef double evidence, most = 0
        for j in range(self.width):
            self.single_row[j] = self.rebuilt[j]
        passes(True).product(self.relations, self.n_witnessed, self.padded, self.single_row, self.residuals)
        for a in range(self.n_witnessed):
            j = self.witnessed[a]
            s = self.sensors + j
            if self.disagrees(j, self.residuals[a]) and not s.failed:
                # Twins disagree equally. The one to blame stands still, has just moved, or is far from its usual level.
                evidence = self.residuals[a] ** 2 * self.precision[j * self.width + j] + self.rebuilt[j] ** 2
                evidence += INFINITY if self.stands_still(j) else SUDDEN * (self.rebuilt[j] - s.value) ** 2
                if evidence > most:
                    blamed, most = j, evidence
        return blamed

    cdef int hear_witnesses(self) except -1:
        """One sensor is to blame if the others agree without it. Otherwise it is the plant that has moved."""
        cdef ptrdiff_t j
        for j in self.which[:self.n_failed]:
            s, scaled, rebuilt = self.sensors + j, self.scaled[j], self.rebuilt[j]
            if s.absent or self.stands_still(j):
                continue
            # Nothing tells at first which twin creeps. In time it is the one that lies further from its usual level.
            further = scaled * scaled - rebuilt * rebuilt
            s.contradicted += further / SUDDEN
            if max(s.contradicted, further) < 0 or not self.disagrees(j, 2 * (scaled - rebuilt)):
                s.contradicted, s.value = 0, scaled
        if self.n_failed:
            self.set_aside()
        if self.n_witnessed and (j := self.most_discordant()) >= 0:
            s = self.sensors + j
            s.contradicted = 1 + SUDDEN * (self.rebuilt[j] - s.value) ** 2
            self.set_aside()
            if self.most_discordant() >= 0:
                s.contradicted = 0
                self.set_aside()
        return 0

    cdef void confine(self) noexcept:
        """Fill `clean`: the rebuilt row within the margins, and through the curves."""
        cdef ptrdiff_t a, j, knot, last = self.curves.columns - 1
        self.excess = 0
        for j in range(self.width):
            s = self.sensors + j
            s.value = self.clean[j] = self.rebuilt[j]
            if (s.value < s.low) | (s.value > s.high):
                self.clean[j] = within_margins(s)
                self.excess += fabs(s.effect * (s.value - self.clean[j]))
        for a in range(self.curves.rows):
            j = self.curved[a]
            s = self.sensors + j
            position = (self.clean[j] - s.low) / (s.high - s.low) * last
            knot = <ptrdiff_t>min(position, last - 1) if position > 0 else 0
            piece = row_of(self.curves, a) + knot
            self.clean[j] = piece[0] + (position - knot) * (piece[1] - piece[0])

    cdef int start_afresh(self) except -1:
        cdef ptrdiff_t j
        for j in range(self.width):
            s = self.sensors + j
            s.value = s.contradicted = s.carry = s.failed = 0
        return self.factorise()

    cdef int pass_over(self, double time, const double *raw) except -1:
        """A row that is not judged. A sensor that is stored on change will not repeat its reading, so that is kept."""
        cdef ptrdiff_t j
        self.clock = time
        for j in range(self.width):
            s = self.sensors + j
            s.raw = raw[j]
            if s.patience == INFINITY and s.raw == s.raw and s.raw != <int>SENTINEL:
                s.reading = s.raw
        return self.start_afresh()

    cdef int read(self, double time, const double *raw) except -1:
        cdef ptrdiff_t j
        cdef double elapsed = time - self.clock
        if elapsed > self.stale:
            self.start_afresh()
        self.clock = time
        self.take_readings(time, raw)
        self.set_aside()
        self.hear_witnesses()
        for j in self.which[:self.n_failed]:
            s = self.sensors + j
            s.carry *= exp(-elapsed / s.fading)
            self.rebuilt[j] += s.carry
        self.confine()
        return 0

    def failing_since(self):
        """When each failed sensor last moved. It is infinite for the others."""
        cdef sensor s
        return np.array([s.changed if s.failed else INFINITY for s in self.sensors[:self.width]])

    cdef ptrdiff_t suspect(self, double deviation, bint is_far) noexcept:
        """The sensor most to blame, or -1. A failure counts if it matters beside the estimate's deviation."""
        cdef ptrdiff_t j, blamed = -1
        cdef double trouble, most = 0
        for j in range(self.width if self.n_failed or is_far else 0):
            s = self.sensors + j
            if not s.failed:
                trouble = fabs(s.effect * (s.value - within_margins(s))) * is_far
            elif s.reading == INFINITY:  # a category's new level, of whose effect nothing is known
                trouble = INFINITY
            else:
                trouble = s.stakes * (3 * s.stakes > deviation and s.changed != s.lost_since)
            if trouble > most:
                blamed, most = j, trouble
        return blamed
