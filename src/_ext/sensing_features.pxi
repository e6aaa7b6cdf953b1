# Averages over the lags to the members' features: see _sensor/features.py.

cdef class HiddenNodes(Holder):
    cdef ptrdiff_t n_units, n_lags, n_centers, width
    cdef readonly ptrdiff_t size
    cdef const ptrdiff_t *sensors
    cdef const double *filters
    cdef const double *means
    cdef const double *metric
    cdef const double *centers
    cdef const double *center_norms
    # Of the last row.
    cdef double *units
    cdef double *weighted
    cdef double *exponents

    def __init__(self, bank, ptrdiff_t n_lags, ptrdiff_t width):
        (self.n_units, self.n_lags), self.n_centers, self.width = bank.filters.shape, len(bank.centers), width
        if self.n_lags > n_lags or len(bank.sensors) != self.n_units:
            raise ValueError("the filters do not fit the lags and the sensors")
        self.size = 3 * self.n_units + 2 * self.n_centers
        self.sensors = self.positions(bank.sensors, width)
        self.filters = self.hold(bank.filters, self.n_units * self.n_lags)
        self.means, self.metric = self.hold(bank.means, self.n_units), self.hold(bank.metric, self.n_units)
        self.centers = self.hold(bank.centers, self.n_centers * self.n_units)
        self.center_norms = self.hold((bank.centers * bank.centers) @ bank.metric, self.n_centers)
        self.units, self.weighted = self.zeros(self.n_units), self.zeros(self.n_units)
        self.exponents = self.zeros(self.n_centers)

    cdef void fill(self, const double *averages, double *out) noexcept:
        """Three sigmoids of each unit, the wide Gaussians and the narrow ones."""
        cdef ptrdiff_t j, k, n = self.n_units, c = self.n_centers
        cdef double unit, norm = 0
        wide = out + 3 * n
        memset(out, 0, n * 8)
        for k in range(self.n_lags):
            for j in range(n):
                out[j] += self.filters[j * self.n_lags + k] * averages[k * self.width + self.sensors[j]]
        for j in range(n):
            self.units[j] = unit = out[j] - self.means[j]
            self.weighted[j] = unit * self.metric[j]
            out[j], out[n + j], out[2 * n + j] = 1.5 * unit + 1.8, 1.5 * unit, 1.5 * unit - 1.8
            norm += unit * self.weighted[j]
        passes().activate(ELM_TANH, out, 3 * n)
        passes().product(self.centers, c, n, self.weighted, wide)
        for j in range(c):
            self.exponents[j] = wide[j] = min(2 * wide[j] - norm - self.center_norms[j], 0)
        passes().activate(ELM_DECAY, wide, c)
        for j in range(c):
            wide[c + j] = (wide[j] * wide[j]) * (wide[j] * wide[j])

    cdef void share_out(self, HiddenNodes before, const double *moves, double *parts) noexcept:
        """Add each node's move since the last row of `before` to the parts of the columns that caused it.

        A Gaussian's exponent is a sum over the units, so its move is shared as the exponent's is.
        """
        cdef ptrdiff_t j, k, n = self.n_units, c = self.n_centers
        cdef double run, slope, total = 0
        pulls = before.weighted
        memset(pulls, 0, n * 8)
        for k in range(c):
            run = self.exponents[k] - before.exponents[k]
            slope = (moves[3 * n + k] + moves[3 * n + c + k]) / run if run else 0
            total += slope
            add_multiple(pulls, slope, self.centers + k * n, n)
        for j in range(n):
            run = (self.units[j] - before.units[j]) * self.metric[j]
            parts[self.sensors[j]] += run * (2 * pulls[j] - total * (self.units[j] + before.units[j]))
            parts[self.sensors[j]] += moves[j] + moves[n + j] + moves[2 * n + j]


cdef class FeatureMap(Holder):
    cdef ptrdiff_t n_taps, n_periods, n_averages
    cdef readonly ptrdiff_t size
    cdef const ptrdiff_t *taps
    cdef const ptrdiff_t *columns  # of the taps
    cdef const double *periods
    cdef list banks

    def __init__(self, features, ptrdiff_t n_lags, ptrdiff_t width):
        self.n_taps, self.n_periods, self.n_averages = len(features.taps), len(features.periods), n_lags * width
        self.taps = self.positions(features.taps, n_lags * width)
        self.columns = self.positions(features.taps % width, width)
        self.periods = self.hold(features.periods, self.n_periods)
        self.banks = [HiddenNodes(bank, n_lags, width) for bank in features.banks]
        self.size = 1 + self.n_taps + 2 * self.n_periods + sum([bank.size for bank in self.banks])

    cdef void fill(self, double time, const double *averages, double *out) noexcept:
        """1, the taps, a sine and a cosine for each period, and each bank's nodes."""
        cdef ptrdiff_t k
        cdef double angle
        out[0] = 1
        for k in range(self.n_taps):
            out[1 + k] = averages[self.taps[k]]
        out += 1 + self.n_taps
        for k in range(self.n_periods):
            angle = time / self.periods[k]
            angle = 2 * pi * (angle - <long long>angle)
            out[2 * k], out[2 * k + 1] = sin(angle), cos(angle)
        out += 2 * self.n_periods
        for bank in self.banks:
            (<HiddenNodes>bank).fill(averages, out)
            out += (<HiddenNodes>bank).size

    cdef void share_out(self, FeatureMap before, const double *moves, double *parts) noexcept:
        """Add what each feature has moved the estimate by, since the last row of `before`, to the columns' parts."""
        cdef ptrdiff_t k
        for k in range(self.n_taps):
            parts[self.columns[k]] += moves[1 + k]
        moves += 1 + self.n_taps + 2 * self.n_periods
        for k in range(len(self.banks)):
            (<HiddenNodes>self.banks[k]).share_out(before.banks[k], moves, parts)
            moves += (<HiddenNodes>self.banks[k]).size

    def __call__(self, times, averages):
        cdef ptrdiff_t i, n = len(times)
        features = np.empty((n, self.size))
        t = numbers_of(times, n)
        given = numbers_of(averages, n * self.n_averages)
        out = numbers_of(features, n * self.size)
        for i in range(n):
            self.fill(t[i], given + i * self.n_averages, out + i * self.size)
        return features
