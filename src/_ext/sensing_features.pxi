# Averages over the lags to the members' features: see _sensor/features.py.

cdef class HiddenNodes(Holder):
    cdef ptrdiff_t n_units, n_lags, n_centers, width
    cdef readonly ptrdiff_t size
    cdef const cnp.intp_t *sensors
    cdef const double *filters
    cdef const double *means
    cdef const double *metric
    cdef const double *centers
    cdef const double *center_norms
    cdef double *weighted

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
        self.weighted = self.zeros(self.n_units)

    cdef void fill(self, const double *averages, double *out) noexcept:
        """Three sigmoids of each unit, the wide Gaussians and the narrow ones."""
        cdef ptrdiff_t j, k, n = self.n_units, c = self.n_centers
        cdef double unit, norm = 0
        cdef double *wide = out + 3 * n
        memset(out, 0, n * 8)
        for k in range(self.n_lags):
            for j in range(n):
                out[j] += self.filters[j * self.n_lags + k] * averages[k * self.width + self.sensors[j]]
        for j in range(n):
            unit = out[j] - self.means[j]
            self.weighted[j] = unit * self.metric[j]
            out[j], out[n + j], out[2 * n + j] = 1.5 * unit + 1.8, 1.5 * unit, 1.5 * unit - 1.8
            norm += unit * self.weighted[j]
        passes().tanh(out, 3 * n)
        passes().product(self.centers, c, n, self.weighted, wide)
        for j in range(c):
            wide[j] = min(2 * wide[j] - norm - self.center_norms[j], 0)
        passes().exp(wide, c)
        for j in range(c):
            wide[c + j] = (wide[j] * wide[j]) * (wide[j] * wide[j])


cdef class FeatureMap(Holder):
    cdef ptrdiff_t n_taps, n_periods, n_averages
    cdef readonly ptrdiff_t size
    cdef const cnp.intp_t *taps
    cdef const double *periods
    cdef list banks

    def __init__(self, features, ptrdiff_t n_lags, ptrdiff_t width):
        self.n_taps, self.n_periods, self.n_averages = len(features.taps), len(features.periods), n_lags * width
        self.taps = self.positions(features.taps, n_lags * width)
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

    def __call__(self, times, averages):
        cdef ptrdiff_t i, n = len(times)
        features = np.empty((n, self.size))
        cdef const double *t = numbers_of(times, n)
        cdef const double *given = numbers_of(averages, n * self.n_averages)
        cdef double *out = numbers_of(features, n * self.size)
        for i in range(n):
            self.fill(t[i], given + i * self.n_averages, out + i * self.size)
        return features
