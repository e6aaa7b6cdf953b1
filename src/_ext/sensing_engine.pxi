# Rows in, estimates out: see _sensor/session.py.

cdef enum:
    OUTPUTS = 6  # estimate, lower, upper, in domain, suspect, and the linear member's estimate


cdef double microseconds_of(datetime.datetime time) except? -1:
    """Since 1970 in UTC. Days are counted in years that begin in March, so that the leap day comes last."""
    cdef long long month = (time.month + 9) % 12, year = time.year - (month >= 10)
    cdef long long leap_days = year // 4 - year // 100 + year // 400
    cdef long long days = 365 * year + leap_days + (153 * month + 2) // 5 + time.day - 719469
    cdef long long seconds = ((days * 24 + time.hour) * 60 + time.minute) * 60 + time.second
    if time.tzinfo is not None:
        seconds -= <long long>datetime.total_seconds(time.utcoffset())
    return seconds * 1000000 + time.microsecond


cdef class Front(Holder):
    """Cleans rows and remembers them. By itself, it answers with the averages over the lags, or NaN for none."""

    cdef readonly Monitor monitor
    cdef readonly History history
    cdef ptrdiff_t n_outputs

    def __init__(self, Monitor monitor not None, History history not None):
        if monitor.width != history.width:
            raise ValueError("the monitor and the history differ in width")
        self.monitor, self.history, self.n_outputs = monitor, history, history.n_lags * history.width

    cdef int read(self, double time, const double *raw) except -1:
        cdef ptrdiff_t n_blank = 0
        while n_blank < self.monitor.width and raw[n_blank] != raw[n_blank]:
            n_blank += 1
        if n_blank == self.monitor.width and time - self.monitor.clock < self.history.pause:
            return 0  # no row was due yet, so no sensor has failed
        self.monitor.read(time, raw)
        if self.monitor.n_failed < self.monitor.width:  # a row that says nothing is as good as no row
            self.history.append(time, self.monitor.clean, self.monitor.excess)
        return 0

    cdef int answer(self, double time, double *out) except -1:
        if not self.history.look_back(time):
            self.history.averages[0] = NAN
        memcpy(out, self.history.averages, self.n_outputs * 8)
        return 0

    def run(self, times, rows, asked):
        """Read the rows, and answer for each asked time once the rows up to it are in. Both are in time order."""
        cdef ptrdiff_t n = len(times), n_asked = len(asked), d = self.monitor.width, i = 0, k = 0
        answers = np.empty((n_asked, self.n_outputs))
        cdef const double *t = numbers_of(times, n)
        cdef const double *x = numbers_of(rows, n * d)
        cdef const double *at = numbers_of(asked, n_asked)
        cdef double *out = numbers_of(answers, n_asked * self.n_outputs)
        while i < n or k < n_asked:
            if k == n_asked or (i < n and t[i] <= at[k]):
                self.read(t[i], x + i * d)
                i += 1
            else:
                self.answer(at[k], out + k * self.n_outputs)
                k += 1
            PyErr_CheckSignals()
        return answers


cdef class Engine(Front):
    """Answers with estimates. Its subclass keeps the lab values, and is called to `release` those that are `due`."""

    cdef public Tracker tracker
    cdef public double due
    cdef FeatureMap feature_map
    cdef double center, spread, lowest, highest
    cdef const double *unknown
    cdef double *features
    cdef double *raw
    cdef cnp.ndarray raw_row
    cdef object reader, estimate_type
    cdef tuple names, suspects
    cdef list keys  # the last mapping's, to know them again without hashing
    cdef cnp.intp_t *key_columns
    cdef bint zoned

    def __init__(self, model, monitor, history, Tracker tracker not None, estimate_type):
        super().__init__(monitor, history)
        cdef ptrdiff_t d = self.monitor.width
        self.n_outputs, self.tracker, self.due = OUTPUTS, tracker, INFINITY
        self.feature_map = FeatureMap(model.features, self.history.n_lags, d)
        self.center, self.spread, (self.lowest, self.highest) = model.center, model.spread, model.bounds
        self.unknown, self.features = self.hold(model.unknown, self.history.n_lags), self.zeros(self.feature_map.size)
        self.reader, self.estimate_type, self.zoned = model.reader, estimate_type, model.reader.zoned
        self.raw_row, self.keys = np.empty(d), [object()] * len(model.reader.names)
        self.raw, self.key_columns = numbers_of(self.raw_row, d), self.positions(np.zeros(len(self.keys)), 1)
        self.suspects = tuple([model.reader.names[origin] for origin in model.reader.origins])
        if len(self.suspects) != d:
            raise ValueError("the reader and the monitor differ in width")

    cdef int check_tracker(self) except -1:
        if self.tracker is None or self.tracker.n_features != self.feature_map.size:
            raise ValueError("the members do not fit the features")
        return 0

    cdef int read(self, double time, const double *raw) except -1:
        Front.read(self, time, raw)
        if time >= self.due:
            self.release(time)
        return 0

    def reduced_at(self, double time):
        """The members' inputs at a recent time and then the row's excess, or None if there were no rows then."""
        self.check_tracker()
        if not self.history.look_back(time):
            return None
        self.feature_map.fill(time, self.history.averages, self.features)
        reduced = np.empty(self.tracker.n_gains + 1)
        passes().product(self.tracker.projection, self.tracker.n_gains, self.tracker.n_features, self.features,
                         numbers_of(reduced, self.tracker.n_gains + 1))
        reduced[-1] = self.history.excess
        return reduced

    cdef int answer(self, double time, double *out) except -1:
        cdef ptrdiff_t k = 0
        cdef double variance, linear, half
        if time >= self.due:
            self.release(time)
        self.check_tracker()
        cdef bint has_rows = self.history.look_back(time)
        self.feature_map.fill(time, self.history.averages, self.features)
        cdef double estimate = self.center + self.spread * self.tracker.at(time, self.features, &variance, &linear)
        while k + 1 < self.history.n_lags and self.history.lags[k + 1] <= self.history.known:
            k += 1
        cdef double deviation = sqrt(variance), lowest = self.lowest
        cdef double excess = self.tracker.untaught(self.history.excess, time) if has_rows else 0
        variance *= 1 + min(self.monitor.lost, 1)
        variance += self.unknown[k] + self.monitor.doubt + excess * excess if has_rows else 1
        half = NORMAL_90 * self.spread * sqrt(variance)
        out[0], out[1], out[2] = estimate, estimate - half, estimate + half
        # A value that has never been negative stops at 0, unless the sensors leave no doubt that it is now.
        if lowest == -INFINITY and self.tracker.least >= -self.center / self.spread and out[2] > -self.spread / 2:
            lowest = 0
        for k in range(3):
            out[k] = min(max(out[k], lowest), self.highest)
        cdef bint is_current = time - self.monitor.clock <= self.monitor.stale
        out[4] = self.monitor.suspect(deviation, excess > deviation) if is_current else -1
        out[3], out[5] = has_rows and out[4] < 0, self.center + self.spread * linear
        return 0

    cdef int read_mapping(self, dict readings) except -1:
        cdef Py_ssize_t j, column, position = 0, last = len(self.keys) - 1
        cdef PyObject *key
        cdef PyObject *value
        for j in range(self.monitor.width):
            self.raw[j] = NAN
        j = 0
        while PyDict_Next(readings, &position, &key, &value):
            if key != PyList_GET_ITEM(self.keys, j) and <object>key != self.keys[j]:
                self.key_columns[j] = min(self.reader.column_of(<object>key), self.monitor.width - 1)
                self.keys[j] = <object>key
            column = self.key_columns[j]
            if column >= 0 and PyFloat_Check(<object>value):
                self.raw[column] = PyFloat_AS_DOUBLE(<object>value)
            elif column != -1:
                self.reader.write(self.raw_row, <object>key, <object>value)
            j += j < last
        return 0

    def step(self, time, readings, bint may_leap=False):
        """None, and nothing changes, if the time is before the last row or leaps beyond the lags."""
        cdef double[OUTPUTS] out
        cdef bint is_plain = isinstance(time, datetime.datetime) and time == time
        is_plain = is_plain and ((<datetime.datetime>time).tzinfo is not None) == self.zoned
        cdef double now = microseconds_of(time) if is_plain else self.reader.moment(time, "time")
        if not (may_leap or 0 <= now - self.monitor.clock <= self.monitor.stale):
            return None
        if type(readings) is dict:
            self.read_mapping(readings)
        elif not self.read_series(readings, self.raw_row):
            self.read_mapping(dict(readings.items()))
        if now > self.monitor.clock:
            self.read(now, self.raw)
        else:
            self.check_repeat(time, self.raw_row)
        self.answer(now, out)
        suspect = self.suspects[<ptrdiff_t>out[4]] if out[4] >= 0 else None
        return tuple.__new__(self.estimate_type, (out[0], out[1], out[2], out[3] != 0, suspect))
