# The members' Kalman filters, and the blend of their estimates: see _sensor/members.py and _sensor/blend.py.

cdef enum:
    MOST_MEMBERS = 16

cdef double NORMAL_90 = 1.6448536269514722
cdef double SHARING = 0.7  # how far the members' errors are taken to be independent
cdef double MEMORY = 60  # lab values, for the members' recent errors
cdef double PRIOR_SHARE = 0.3  # of the training errors beside the recent ones
cdef double SCALE_RATE = 0.08  # the step of the interval's log scale
cdef double BELIEVED = 6  # deviations: beyond this a lab value counts for less, unless those before it agree
cdef double OTHER_BATCH_AGE = 1e30  # a lab value from an earlier batch counts as this many times as old
OTHER_BATCH = OTHER_BATCH_AGE
# A squared error, in variances, is evidence of a change as far as it is above the first and below the second.
cdef double TOLERATED = 2, MOST_EVIDENCE = 12

cpdef enum:
    ALARM = 28  # so much evidence comes by chance on about one plant in thirty, over 500 results


cdef void stack_members(const double *scatter, ptrdiff_t n, double *weights) noexcept nogil:
    """Coordinate descent on ½vᵀHv - Σv for v ≥ 0, which is proportional to the best weights that sum to 1."""
    cdef ptrdiff_t a, b
    cdef double rest, total = 0
    memset(weights, 0, n * 8)
    for _ in range(24):
        for a in range(n):
            rest, weights[a] = 1, 0
            for b in range(n):
                rest -= scatter[a * n + b] * weights[b]
            weights[a] = max(rest, 0) / ((1 + SHARING) * scatter[a * n + a] + 1e-100)
    for a in range(n):
        total += weights[a]
    for a in range(n):
        weights[a] /= total


def stack(scatter):
    cdef ptrdiff_t n = len(scatter)
    weights = np.empty(n)
    stack_members(numbers_of(scatter, n * n), n, numbers_of(weights, n))
    return weights


cdef struct warp:
    double bend, floor, top, smear


cdef inline double straighten(double value, warp by) noexcept nogil:
    return log(max(1 + by.bend * value, by.floor)) / by.bend if by.bend else value


cdef inline double bend_back(double value, warp by) noexcept nogil:
    """The exponential goes on as a straight line beyond the top, which lies past the training range."""
    if not by.bend:
        return value
    value *= by.bend
    return (by.smear * exp(min(value, by.top)) * (1 + max(value - by.top, 0)) - 1) / by.bend


cdef class Filters(Holder):
    """`recent` is a ring of past states: a time, then each member's drift and gains. Its row `newest` is the last."""

    cdef ptrdiff_t n_members, n_features, n_gains, stride, n_recent
    cdef readonly ptrdiff_t newest
    cdef readonly cnp.ndarray recent, covariances
    cdef double longest
    cdef const ptrdiff_t *ranks
    cdef const double *projection
    cdef const double *drifts
    cdef const double *wander
    cdef const warp *warps
    cdef double *ring
    cdef double *observed
    cdef double *gain

    def __init__(self, members, recent, covariances, ptrdiff_t newest=0):
        self.n_members, (self.n_gains, self.n_features) = len(members.ranks), members.projection.shape
        cdef ptrdiff_t n = self.n_members
        self.stride, self.n_recent = 1 + self.n_gains + DRIFT_STATES * n, len(recent)
        if n > MOST_MEMBERS or members.ranks.sum() != self.n_gains or not 0 <= newest < self.n_recent:
            raise ValueError("the members do not fit their state")
        self.ranks, self.longest, self.newest = self.positions(members.ranks, self.n_gains + 1), members.longest, newest
        self.projection = self.hold(members.projection, self.n_gains * self.n_features)
        self.drifts, self.wander = self.hold(members.drifts, 6 * n), self.hold(members.wander, n)
        self.warps = <warp *>self.hold(members.warps, 4 * n)
        self.recent, self.covariances = recent.copy(), covariances.copy()
        self.ring = numbers_of(self.recent, self.n_recent * self.stride)
        numbers_of(self.covariances, np.square(members.ranks + DRIFT_STATES).sum())
        self.observed, self.gain = self.zeros(self.stride), self.zeros(self.stride)

    cdef void forecast(self, ptrdiff_t slot, moment now, const double *reduced, double *estimates) noexcept nogil:
        """Each member's estimate, from one of the recent states."""
        cdef ptrdiff_t m
        states = self.ring + slot * self.stride + 1
        for m in range(self.n_members):
            estimates[m] = dot(states + DRIFT_STATES, reduced, self.ranks[m])
            states, reduced = states + DRIFT_STATES + self.ranks[m], reduced + self.ranks[m]
        self.add_drift(slot, now, estimates)

    cdef void add_drift(self, ptrdiff_t slot, moment now, double *estimates) noexcept nogil:
        cdef ptrdiff_t m
        states = self.ring + slot * self.stride + 1
        cdef double last = self.ring[slot * self.stride]
        for m in range(self.n_members):
            if self.drifts[6 * m]:
                estimates[m] += drift_after(transition_over(self.drifts + 6 * m, now.time - last, last < now.batch),
                                            states)
            estimates[m] = bend_back(estimates[m], self.warps[m])
            states += DRIFT_STATES + self.ranks[m]

    cdef void update(self, moment now, const double *reduced, double value, double weight) noexcept nogil:
        cdef ptrdiff_t m, k, size, slot = (self.newest + 1) % self.n_recent
        states = self.ring + slot * self.stride
        covariance = <double *>self.covariances.data
        cdef double last = self.ring[self.newest * self.stride], elapsed = now.time - last, root, error
        if slot != self.newest:
            memcpy(states, self.ring + self.newest * self.stride, self.stride * 8)
        states[0], self.newest = now.time, slot
        states += 1
        self.observed[0] = self.observed[2] = self.observed[3] = 1
        for m in range(self.n_members):
            size = DRIFT_STATES + self.ranks[m]
            if self.drifts[6 * m]:
                by = transition_over(self.drifts + 6 * m, elapsed, last < now.batch)
                move_states(by, states, 1)
                move_covariance(self.drifts + 6 * m, by, covariance, size)
            for k in range(DRIFT_STATES + 1, size):  # the first gain is the intercept, which the drift moves
                covariance[k * size + k] += self.wander[m] * min(elapsed, self.longest)
            memcpy(self.observed + DRIFT_STATES, reduced, self.ranks[m] * 8)
            passes().product(covariance, size, size, self.observed, self.gain)
            root = sqrt(weight / (1 + max(dot(self.gain, self.observed, size), 0)))
            error = straighten(value, self.warps[m]) - dot(states, self.observed, size)
            for k in range(size):
                self.gain[k] *= root
                states[k] += self.gain[k] * root * error
            passes().add_outer(covariance, size, size, -1, self.gain, self.gain)
            states, reduced, covariance = states + size, reduced + self.ranks[m], covariance + size * size

    def replay(self, clocks, reduced, values, sources):
        """Learn the values in turn. Return (ages, values, members): each estimate from the first `sources` values."""
        cdef ptrdiff_t n = len(clocks), i, count = sources.size
        estimates = np.empty((*sources.shape, self.n_members))
        t = <moment *>numbers_of(clocks, 2 * n)
        z = numbers_of(reduced, n * self.n_gains)
        y = numbers_of(values, n)
        slots = self.positions(sources, self.n_recent)
        out = numbers_of(estimates, count * self.n_members)
        for i in range(n):
            self.update(t[i], z + i * self.n_gains, y[i], 1)
        for i in range(count):
            self.forecast(slots[i], t[i % n], z + i % n * self.n_gains, out + i * self.n_members)
        return estimates


cdef inline double between(const double *column, ptrdiff_t stride, ptrdiff_t row, double share) noexcept:
    """This share of the way from a row of a table's column to the next."""
    return (1 - share) * column[row * stride] + share * column[(row + 1) * stride]


cdef struct verdict:
    double estimate, weight, missed


cdef class Tracker(Filters):
    cdef ptrdiff_t n_ages
    cdef readonly double scale, streak, excess, least, alarm
    cdef readonly cnp.ndarray scatter
    cdef const double *log_ages
    cdef const double *widths  # (ages, 2): for an estimate at the lowest and at the highest lab value
    cdef const double *narrowing
    cdef double lowest, highest, bend, tuned_until
    cdef const double *prior_scatter
    cdef double *weights  # (ages, members). The first row follows the recent errors
    cdef double *gains  # (members, features)
    cdef bint gains_are_current
    cdef double[MOST_MEMBERS] shares  # the members' weights in the last blend,
    cdef double stretch  # and the factor by which the recent results had changed its interval

    def __init__(self, members, blend, belief):
        super().__init__(members, belief.recent, belief.covariances, belief.newest)
        cdef ptrdiff_t n = self.n_members
        self.n_ages, self.scale, self.streak = len(blend.ages), belief.scale, belief.streak
        self.excess, self.least, (self.lowest, self.highest) = belief.excess, belief.least, blend.levels
        self.bend, self.alarm, self.tuned_until = max(members.warps[:, 0], key=abs), belief.alarm, blend.tuned_until
        self.log_ages = self.hold(np.log(blend.ages), self.n_ages)
        self.widths, self.narrowing = self.hold(blend.widths, 2 * self.n_ages), self.hold(blend.narrowing, self.n_ages)
        self.weights, self.gains = self.hold(blend.weights.copy(), self.n_ages * n), self.zeros(n * self.n_features)
        self.prior_scatter, self.scatter = self.hold(blend.scatter, n * n), belief.scatter.copy()
        numbers_of(self.scatter, n * n)
        require(self.n_ages > 1, "the blend needs two ages")
        self.reweigh()

    cdef void reweigh(self) noexcept:
        cdef double[MOST_MEMBERS * MOST_MEMBERS] joined
        cdef ptrdiff_t k
        for k in range(self.n_members * self.n_members):
            joined[k] = (<double *>self.scatter.data)[k] + PRIOR_SHARE * self.prior_scatter[k]
        stack_members(joined, self.n_members, self.weights)

    cdef inline double log_age_of(self, ptrdiff_t slot, moment now) noexcept:
        cdef double last = self.ring[slot * self.stride]
        return log((now.time - last) * (OTHER_BATCH_AGE if last < now.batch else 1))

    cdef double blend(self, const double *estimates, double log_age, double *variance) noexcept:
        """The weights and the width are interpolated between the ages at which they were measured."""
        cdef ptrdiff_t m, n = self.n_members, below = 0
        cdef double mean = 0, square = 0, share, weight, low, high
        while below + 2 < self.n_ages and log_age > self.log_ages[below + 1]:
            below += 1
        share = min(max((log_age - self.log_ages[below]) / (self.log_ages[below + 1] - self.log_ages[below]), 0), 1)
        for m in range(n):
            self.shares[m] = weight = between(self.weights + m, n, below, share)
            mean += weight * estimates[m]
            square += weight * estimates[m] * estimates[m]
        low, high = between(self.widths, 2, below, share), between(self.widths + 1, 2, below, share)
        weight = max(low + (high - low) * (mean - self.lowest) / (self.highest - self.lowest), min(low, high))
        share = between(self.narrowing, 1, below, share)
        self.stretch = max(self.scale, self.scale * share + 1 - share)
        variance[0] = self.stretch ** 2 * (weight * weight + max(square - mean * mean, 0))
        return mean

    cdef double untaught(self, double excess, moment now) noexcept:
        """The part of a row's excess that the last result has not shown. What it has shown fades, as the drift does."""
        if not self.excess:
            return excess
        return fabs(excess - self.excess * exp(-exp(self.log_age_of(self.newest, now) - self.log_ages[1]) / 4))

    cdef double training_variance(self, const double *weights) noexcept:
        """Of the errors of this blend of the members."""
        cdef double[MOST_MEMBERS] pulls
        passes().product(self.prior_scatter, self.n_members, self.n_members, weights, pulls)
        return dot(weights, pulls, self.n_members)

    cdef void watch(self, const double *errors, double unit) noexcept:
        """Add up the evidence that the plant has changed (Page's CUSUM). Wandering gains would hide it, so it comes
        from the blend of the other members. `unit` takes the whole blend's error to its deviations in training.
        An error counts only as far as it is large both for its interval and among all the errors in training.
        """
        cdef ptrdiff_t m, n = self.n_members
        cdef double[MOST_MEMBERS] steady
        for m in range(n):
            steady[m] = 0 if self.wander[m] else self.shares[m] + 1e-3
        cdef double square = dot(steady, errors, n) ** 2 / self.training_variance(steady)
        square *= min(unit * unit * self.training_variance(self.shares), 1)
        cdef double alarm = max(self.alarm + min(square, MOST_EVIDENCE) - TOLERATED, 0)
        # An alarm does not flicker: it takes some fifty ordinary results to end it.
        self.alarm = 3 * ALARM if self.alarm <= ALARM < alarm else min(alarm, 3 * ALARM)

    cdef verdict judge(self, moment now, const double *reduced, double value, double excess) noexcept:
        """Score the estimate that was made when the sample was taken."""
        cdef ptrdiff_t m, n = self.n_members, oldest = (self.newest + 1) % self.n_recent
        cdef double[MOST_MEMBERS] errors
        scatter = <double *>self.scatter.data
        cdef double variance, size = 1e-100, usual = 0, weight = 1, log_age = self.log_age_of(oldest, now)
        self.forecast(oldest, now, reduced, errors)
        cdef double estimate = self.blend(errors, log_age, &variance)
        cdef double unit = 1 / sqrt(variance + self.untaught(excess, now) ** 2)
        cdef bint missed = fabs(value - estimate) * unit > NORMAL_90
        # A skewed value's long tail is less of a surprise on the scale of the logarithm, but a typo must stay one.
        cdef double rise = self.bend * (value - estimate) / max(1 + self.bend * estimate, 1e-9)
        if rise > 1e-6:
            unit *= max(log(1 + rise) / rise, 0.25)
        cdef double error = (value - estimate) * unit
        if self.streak * error < 0 or fabs(error) <= BELIEVED:
            self.streak = 0
        if fabs(error) > BELIEVED:
            weight = min(BELIEVED * 3 ** fabs(self.streak) / fabs(error), 1) ** 4
            self.streak = min(max(self.streak + (1 if error > 0 else -1), -20), 20)
        self.scale *= exp(weight * SCALE_RATE * (missed - 0.1))
        self.scale = min(max(self.scale, 0.1), 1e3)
        for m in range(n):
            errors[m] -= value
            size += errors[m] * errors[m]
            usual += scatter[m * n + m]
        if now.time > self.tuned_until:
            self.watch(errors, unit * self.stretch)
        # The weights of the youngest age learn nothing from a batch's first sample, unless all samples are such.
        if log_age - self.log_ages[0] < log(OTHER_BATCH_AGE) / 2:
            for m in range(n * n):
                scatter[m] *= 1 - weight / MEMORY
            passes().add_outer(scatter, n, n, weight / MEMORY * min(16 * usual / size, 1), errors, errors)
            self.reweigh()
        return verdict(estimate, weight, missed)

    def learn(self, clocks, reduced, values, double excess=0):
        """Standardised lab values, in the order of their samples. Return the verdict on the last one."""
        cdef ptrdiff_t i, n = len(values)
        t = <moment *>numbers_of(clocks, 2 * n)
        z = numbers_of(reduced, n * self.n_gains)
        y = numbers_of(values, n)
        cdef double value
        found = verdict(NAN, 0, NAN)
        for i in range(n):
            value = min(max(y[i], -1e30), 1e30)
            found = self.judge(t[i], z + i * self.n_gains, value, excess)
            if found.weight == 1:
                self.excess, self.least = excess, min(self.least, value)
            self.update(t[i], z + i * self.n_gains, value, found.weight)
        self.gains_are_current = False
        return found.estimate, found.weight, found.missed

    cdef double at(self, moment now, const double *features, double *variance, double *first) noexcept:
        """Also gives the first member's own estimate."""
        cdef ptrdiff_t m, k, size = self.n_features
        cdef double[MOST_MEMBERS] estimates
        states = self.ring + self.newest * self.stride + 1
        direction = self.projection
        if not self.gains_are_current:
            memset(self.gains, 0, self.n_members * size * 8)
            for m in range(self.n_members):
                for k in range(self.ranks[m]):
                    add_multiple(self.gains + m * size, states[DRIFT_STATES + k], direction, size)
                    direction += size
                states += DRIFT_STATES + self.ranks[m]
            self.gains_are_current = True
        passes().product(self.gains, self.n_members, size, features, estimates)
        self.add_drift(self.newest, now, estimates)
        first[0] = estimates[0]
        return self.blend(estimates, self.log_age_of(self.newest, now), variance)

    cdef void gains_between(self, moment now, const double *first, const double *second, double *out) noexcept:
        """The gains at which the last blend moves from one row of features to another. A warp has its mean slope."""
        cdef ptrdiff_t m, size = self.n_features
        cdef double[MOST_MEMBERS] starts, ends, runs
        passes().product(self.gains, self.n_members, size, first, starts)
        passes().product(self.gains, self.n_members, size, second, ends)
        for m in range(self.n_members):
            runs[m] = ends[m] - starts[m] if fabs(ends[m] - starts[m]) > 1e-6 else 1e-6
            ends[m] = starts[m] + runs[m]
        self.add_drift(self.newest, now, starts)
        self.add_drift(self.newest, now, ends)
        memset(out, 0, size * 8)
        for m in range(self.n_members):
            add_multiple(out, (ends[m] - starts[m]) / runs[m] * self.shares[m], self.gains + m * size, size)
