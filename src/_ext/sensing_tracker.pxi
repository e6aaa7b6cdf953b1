# The members' Kalman filters, and the blend of their estimates: see _sensor/members.py and _sensor/blend.py.

cdef enum:
    MOST_MEMBERS = 16

cdef double NORMAL_90 = 1.6448536269514722
cdef double SHARING = 0.7  # how far the members' errors are taken to be independent
cdef double MEMORY = 60  # lab values, for the members' recent errors
cdef double PRIOR_SHARE = 0.3  # of the training errors beside the recent ones
cdef double SCALE_RATE = 0.08  # the step of the interval's log scale
cdef double BELIEVED = 6  # deviations: beyond this a lab value counts for less, unless those before it agree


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
    cdef const cnp.intp_t *ranks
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

    cdef void forecast(self, ptrdiff_t slot, double time, const double *reduced, double *estimates) noexcept nogil:
        """Each member's estimate, from one of the recent states."""
        cdef ptrdiff_t m
        cdef const double *states = self.ring + slot * self.stride + 1
        for m in range(self.n_members):
            passes().product(states + DRIFT_STATES, 1, self.ranks[m], reduced, estimates + m)
            states, reduced = states + DRIFT_STATES + self.ranks[m], reduced + self.ranks[m]
        self.add_drift(slot, time, estimates)

    cdef void add_drift(self, ptrdiff_t slot, double time, double *estimates) noexcept nogil:
        cdef ptrdiff_t m
        cdef const double *states = self.ring + slot * self.stride + 1
        cdef double age = time - self.ring[slot * self.stride]
        for m in range(self.n_members):
            if self.drifts[6 * m]:
                estimates[m] += drift_after(transition_over(self.drifts + 6 * m, age), states)
            estimates[m] = bend_back(estimates[m], self.warps[m])
            states += DRIFT_STATES + self.ranks[m]

    cdef void update(self, double time, const double *reduced, double value, double weight) noexcept nogil:
        cdef ptrdiff_t m, k, size, slot = (self.newest + 1) % self.n_recent
        cdef double *states = self.ring + slot * self.stride
        cdef double *covariance = <double *>cnp.PyArray_DATA(self.covariances)
        cdef double elapsed = time - self.ring[self.newest * self.stride], variance, expected
        cdef transition by
        if slot != self.newest:
            memcpy(states, self.ring + self.newest * self.stride, self.stride * 8)
        states[0], self.newest = time, slot
        states += 1
        self.observed[0] = self.observed[2] = self.observed[3] = 1
        for m in range(self.n_members):
            size = DRIFT_STATES + self.ranks[m]
            if self.drifts[6 * m]:
                by = transition_over(self.drifts + 6 * m, elapsed)
                move_states(by, states, 1)
                move_covariance(self.drifts + 6 * m, by, covariance, size)
            for k in range(DRIFT_STATES + 1, size):  # the first gain is the intercept, which the drift moves
                covariance[k * size + k] += self.wander[m] * min(elapsed, self.longest)
            memcpy(self.observed + DRIFT_STATES, reduced, self.ranks[m] * 8)
            passes().product(covariance, size, size, self.observed, self.gain)
            passes().product(self.gain, 1, size, self.observed, &variance)
            passes().product(states, 1, size, self.observed, &expected)
            variance = sqrt(weight / (1 + max(variance, 0)))
            for k in range(size):
                self.gain[k] *= variance
                states[k] += self.gain[k] * variance * (straighten(value, self.warps[m]) - expected)
            passes().add_outer(covariance, size, size, -1, self.gain, self.gain)
            states, reduced, covariance = states + size, reduced + self.ranks[m], covariance + size * size

    def replay(self, times, reduced, values, sources):
        """Learn the values in turn. Return (ages, values, members): each estimate from the first `sources` values."""
        cdef ptrdiff_t n = len(times), i, count = sources.size
        estimates = np.empty((*sources.shape, self.n_members))
        cdef const double *t = numbers_of(times, n)
        cdef const double *z = numbers_of(reduced, n * self.n_gains)
        cdef const double *y = numbers_of(values, n)
        cdef const cnp.intp_t *slots = self.positions(sources, self.n_recent)
        cdef double *out = numbers_of(estimates, count * self.n_members)
        for i in range(n):
            self.update(t[i], z + i * self.n_gains, y[i], 1)
        for i in range(count):
            self.forecast(slots[i], t[i % n], z + i % n * self.n_gains, out + i * self.n_members)
        return estimates


cdef class Tracker(Filters):
    cdef ptrdiff_t n_ages
    cdef readonly double scale, streak, excess, least
    cdef readonly cnp.ndarray scatter
    cdef const double *log_ages
    cdef const double *widths  # (ages, 2): for an estimate at the lowest and at the highest lab value
    cdef const double *narrowing
    cdef double lowest, highest, bend
    cdef const double *prior_scatter
    cdef double *weights  # (ages, members). The first row follows the recent errors
    cdef double *gains  # (members, features)
    cdef bint gains_are_current

    def __init__(self, members, blend, belief):
        super().__init__(members, belief.recent, belief.covariances, belief.newest)
        cdef ptrdiff_t n = self.n_members
        self.n_ages, self.scale, self.streak = len(blend.ages), belief.scale, belief.streak
        self.excess, self.least, (self.lowest, self.highest) = belief.excess, belief.least, blend.levels
        self.bend = max(members.warps[:, 0], key=abs)
        self.log_ages = self.hold(np.log(blend.ages), self.n_ages)
        self.widths, self.narrowing = self.hold(blend.widths, 2 * self.n_ages), self.hold(blend.narrowing, self.n_ages)
        self.weights, self.gains = self.hold(blend.weights.copy(), self.n_ages * n), self.zeros(n * self.n_features)
        self.prior_scatter, self.scatter = self.hold(blend.scatter, n * n), belief.scatter.copy()
        numbers_of(self.scatter, n * n)
        if self.n_ages < 2:
            raise ValueError("the blend needs two ages")
        self.reweigh()

    cdef void reweigh(self) noexcept:
        cdef double[MOST_MEMBERS * MOST_MEMBERS] joined
        cdef ptrdiff_t k
        for k in range(self.n_members * self.n_members):
            joined[k] = (<double *>cnp.PyArray_DATA(self.scatter))[k] + PRIOR_SHARE * self.prior_scatter[k]
        stack_members(joined, self.n_members, self.weights)

    cdef double blend(self, const double *estimates, double age, double *variance) noexcept:
        """The weights and the width are interpolated between the ages at which they were measured."""
        cdef ptrdiff_t m, n = self.n_members, below = 0
        cdef double log_age = log(age), mean = 0, square = 0, share, weight, low, high, scale
        while below + 2 < self.n_ages and log_age > self.log_ages[below + 1]:
            below += 1
        share = min(max((log_age - self.log_ages[below]) / (self.log_ages[below + 1] - self.log_ages[below]), 0), 1)
        for m in range(n):
            weight = (1 - share) * self.weights[below * n + m] + share * self.weights[(below + 1) * n + m]
            mean += weight * estimates[m]
            square += weight * estimates[m] * estimates[m]
        low = (1 - share) * self.widths[2 * below] + share * self.widths[2 * below + 2]
        high = (1 - share) * self.widths[2 * below + 1] + share * self.widths[2 * below + 3]
        weight = max(low + (high - low) * (mean - self.lowest) / (self.highest - self.lowest), min(low, high))
        share = (1 - share) * self.narrowing[below] + share * self.narrowing[below + 1]
        scale = max(self.scale, self.scale * share + 1 - share)
        variance[0] = scale * scale * (weight * weight + max(square - mean * mean, 0))
        return mean

    cdef double untaught(self, double excess, double time) noexcept:
        """The part of a row's excess that the last result has not shown. What it has shown fades, as the drift does."""
        cdef double age = time - self.ring[self.newest * self.stride]
        return fabs(excess - self.excess * exp(-age / exp(self.log_ages[1]) / 4)) if self.excess else excess

    cdef double judge(self, double time, const double *reduced, double value, double excess) noexcept:
        """Score the estimate that was made when the sample was taken. Return how much the value is to count."""
        cdef ptrdiff_t m, n = self.n_members, oldest = (self.newest + 1) % self.n_recent
        cdef double[MOST_MEMBERS] errors
        cdef double *scatter = <double *>cnp.PyArray_DATA(self.scatter)
        cdef double variance, size = 1e-100, usual = 0, weight = 1
        self.forecast(oldest, time, reduced, errors)
        cdef double estimate = self.blend(errors, time - self.ring[oldest * self.stride], &variance)
        cdef double error = (value - estimate) / sqrt(variance + self.untaught(excess, time) ** 2)
        cdef bint missed = fabs(error) > NORMAL_90
        # A skewed value's long tail is less of a surprise on the scale of the logarithm, but a typo must stay one.
        cdef double rise = self.bend * (value - estimate) / max(1 + self.bend * estimate, 1e-9)
        if rise > 1e-6:
            error *= max(log(1 + rise) / rise, 0.25)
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
        for m in range(n * n):
            scatter[m] *= 1 - weight / MEMORY
        passes().add_outer(scatter, n, n, weight / MEMORY * min(16 * usual / size, 1), errors, errors)
        self.reweigh()
        return weight

    def learn(self, times, reduced, values, double excess=0):
        """Standardised lab values, in the order of their samples. Return how much each counted."""
        cdef ptrdiff_t i, n = len(times)
        weights = np.empty(n)
        cdef const double *t = numbers_of(times, n)
        cdef const double *z = numbers_of(reduced, n * self.n_gains)
        cdef const double *y = numbers_of(values, n)
        cdef double *out = numbers_of(weights, n)
        cdef double value
        for i in range(n):
            value = min(max(y[i], -1e30), 1e30)
            out[i] = self.judge(t[i], z + i * self.n_gains, value, excess)
            if out[i] == 1:
                self.excess, self.least = excess, min(self.least, value)
            self.update(t[i], z + i * self.n_gains, value, out[i])
        self.gains_are_current = False
        return weights

    cdef double at(self, double time, const double *features, double *variance, double *first) noexcept:
        """Also gives the first member's own estimate."""
        cdef ptrdiff_t m, k, size = self.n_features
        cdef double[MOST_MEMBERS] estimates
        cdef const double *states = self.ring + self.newest * self.stride + 1
        cdef const double *direction = self.projection
        if not self.gains_are_current:
            memset(self.gains, 0, self.n_members * size * 8)
            for m in range(self.n_members):
                for k in range(self.ranks[m]):
                    passes().add_outer(self.gains + m * size, 1, size, 1, states + DRIFT_STATES + k, direction)
                    direction += size
                states += DRIFT_STATES + self.ranks[m]
            self.gains_are_current = True
        passes().product(self.gains, self.n_members, size, features, estimates)
        self.add_drift(self.newest, time, estimates)
        first[0] = estimates[0]
        return self.blend(estimates, time - self.ring[self.newest * self.stride], variance)
