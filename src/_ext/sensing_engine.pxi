# Rows in, estimates out: see _sensor/session.py.

cpdef enum:
    OUTPUTS = 6  # estimate, lower, upper, status, suspect, and the linear member's estimate
    MOST_POINTS = 512  # in a sample's window

cpdef enum:
    GOOD, DEGRADED, DOWN

STATUSES = "good", "degraded", "down"
cdef tuple status_names = STATUSES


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
    """Cleans rows and remembers them. A row has the readings and then two marks: whether the plant runs, and the batch.

    By itself, it answers with when the batch began, or NaN if there are no rows, and then the features.
    """

    cdef readonly Monitor monitor
    cdef readonly History history
    cdef readonly double running, label  # the last marks
    cdef public double window  # each answer is the mean over so long
    cdef FeatureMap feature_map
    cdef double *features
    cdef double *scratch
    cdef ptrdiff_t n_outputs

    def __init__(self, Monitor monitor not None, History history not None, features, marks):
        require(monitor.width + history.has_batches == history.width, "the monitor and the history differ in width")
        self.monitor, self.history, (self.running, self.label) = monitor, history, marks
        self.feature_map = FeatureMap(features, history.n_lags, history.width)
        self.features, self.scratch = self.zeros(self.feature_map.size), self.zeros(self.feature_map.size)
        self.n_outputs = 1 + self.feature_map.size

    cdef int read(self, double time, const double *raw) except -1:
        cdef ptrdiff_t n_blank = 0, d = self.monitor.width
        cdef bint is_new_batch = raw[d + 1] == raw[d + 1] and raw[d + 1] != self.label, was_down = not self.running
        if raw[d] == raw[d]:
            self.running = raw[d] > 0.5
        if is_new_batch:
            self.label = raw[d + 1]
        if is_new_batch or was_down or not self.running:
            self.history.end_readings(time, BATCH_ENDED if is_new_batch else STOPPED)
            self.monitor.pass_over(time, raw)
        while n_blank < d and raw[n_blank] != raw[n_blank]:
            n_blank += 1
        if not self.running or n_blank == d and time - self.monitor.clock < self.history.pause:
            return 0  # no row was due, so no sensor has failed
        self.monitor.read(time, raw)
        if self.monitor.n_failed < d:  # a row that says nothing is as good as no row
            self.history.append(time, self.monitor.clean, self.monitor.excess)
        return 0

    cdef bint gather(self, double time, double window) noexcept:
        """Fill `features` with their mean over the window, stops aside. False if over a quarter of it has no rows."""
        cdef ptrdiff_t k, size = self.feature_map.size, n_found = 0, n_lost = 0
        cdef ptrdiff_t n = <ptrdiff_t>min(window / self.history.step + 0.5, <double>MOST_POINTS)
        cdef double then, excess = 0, batch = 0
        if n > 1:
            memset(self.features, 0, size * 8)
            for k in range(n):
                then = time - window * (n - 1 - k) / n
                if not self.history.look_back(then):
                    n_lost += self.history.excess == 0
                    continue
                self.feature_map.fill(then, self.history.averages, self.scratch)
                add_multiple(self.features, 1, self.scratch, size)
                n_found, excess, batch = n_found + 1, excess + self.history.excess, self.history.batch
            if n_found > 3 * n_lost:
                for k in range(size):
                    self.features[k] /= n_found
                self.history.excess, self.history.batch = excess / n_found, batch
                return True
        cdef bint has_rows = self.history.look_back(time)
        self.feature_map.fill(time, self.history.averages, self.features)
        return has_rows and n <= 1

    cdef int answer(self, double time, double *out) except -1:
        cdef bint has_rows = self.gather(time, self.window)
        out[0] = self.history.batch if has_rows else NAN
        memcpy(out + 1, self.features, self.feature_map.size * 8)
        return 0

    def run(self, times, rows, asked):
        """Read the rows, and answer for each asked time once the rows up to it are in. Both are in time order."""
        cdef ptrdiff_t n = len(times), n_asked = len(asked), d = self.monitor.width + 2, i = 0, k = 0
        answers = np.empty((n_asked, self.n_outputs))
        t = numbers_of(times, n)
        x = numbers_of(rows, n * d)
        at = numbers_of(asked, n_asked)
        out = numbers_of(answers, n_asked * self.n_outputs)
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
    cdef double center, spread, lowest, highest, sample_window, longest_batch
    cdef const double *unknown
    cdef const double *limits  # (columns, 2)
    cdef double *raw
    cdef cnp.ndarray raw_row
    cdef object reader, estimate_type, labels
    cdef tuple suspects
    cdef list names  # the `labels` of the last pandas row
    cdef list keys  # the last mapping's, to know them again without hashing
    cdef ptrdiff_t *key_columns
    cdef bint zoned
    # For explanations: the features with every sensor at its mean, and their gains on the way from there.
    cdef FeatureMap plain_map
    cdef double *plain_averages
    cdef double *gains

    def __init__(self, model, monitor, history, marks, Tracker tracker not None, estimate_type):
        super().__init__(monitor, history, model.features, marks)
        cdef ptrdiff_t d = self.monitor.width
        self.n_outputs, self.tracker, self.due = OUTPUTS, tracker, INFINITY
        self.center, self.spread, (self.lowest, self.highest) = model.center, model.spread, model.bounds
        self.sample_window, self.longest_batch = model.timing.window, model.timing.longest_batch
        self.unknown, self.limits = self.hold(model.unknown, self.history.n_lags), self.hold(model.reader.limits, 2 * d)
        self.reader, self.estimate_type, self.zoned = model.reader, estimate_type, model.reader.zoned
        self.raw_row, self.keys = np.empty(d + 2), [object()] * (len(model.reader.names) + 2)
        self.raw, self.key_columns = numbers_of(self.raw_row, d + 2), self.positions(np.zeros(len(self.keys)), 1)
        self.suspects = model.reader.suspects
        require(len(self.suspects) == d + 2, "the reader and the monitor differ in width")

    def explain(self, features):
        """From now on, each answer ends with what each column adds to the estimate by not being at its mean."""
        self.plain_map = FeatureMap(features, self.history.n_lags, self.history.width)
        self.plain_averages, self.gains = self.zeros(self.plain_map.n_averages), self.zeros(self.plain_map.size)
        self.n_outputs = OUTPUTS + self.history.width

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
        """For a recent sample: the members' inputs, the excess, and when its batch began. None if it has no rows."""
        self.check_tracker()
        if not self.gather(time, self.sample_window):
            return None
        cdef ptrdiff_t n = self.tracker.n_gains
        reduced = np.empty(n + 2)
        out = numbers_of(reduced, n + 2)
        passes().product(self.tracker.projection, n, self.tracker.n_features, self.features, out)
        out[n], out[n + 1] = self.history.excess, self.history.batch
        return reduced

    cdef void share_out(self, moment now, double *parts) noexcept:
        cdef ptrdiff_t k, width = self.history.width
        for k in range(self.history.n_lags * self.history.has_batches):  # a batch's age stays what it is
            self.plain_averages[(k + 1) * width - 1] = self.history.averages[(k + 1) * width - 1]
        self.plain_map.fill(now.time, self.plain_averages, self.scratch)
        self.tracker.gains_between(now, self.scratch, self.features, self.gains)
        for k in range(self.feature_map.size):
            self.scratch[k] = (self.features[k] - self.scratch[k]) * self.gains[k] * self.spread
        memset(parts, 0, width * 8)
        self.feature_map.share_out(self.plain_map, self.scratch, parts)

    cpdef double within_bounds(self, double value, double upper):
        """A value that has never been negative stops at 0, unless the interval's upper end leaves no doubt."""
        cdef bint stops = self.tracker.least >= -self.center / self.spread and upper > -self.spread / 2
        return min(max(value, 0 if stops and self.lowest == -INFINITY else self.lowest), self.highest)

    cdef int answer(self, double time, double *out) except -1:
        cdef ptrdiff_t k = 0
        cdef double variance, linear, half, excess = 0, overdue = 0
        if time >= self.due:
            self.release(time)
        self.check_tracker()
        cdef bint has_rows = self.gather(time, self.window)
        if not (has_rows or self.running):
            for k in range(self.n_outputs):
                out[k] = NAN
            out[3], out[4] = DOWN, -1
            return 0
        now = moment(time, self.history.batch)
        cdef double estimate = self.center + self.spread * self.tracker.at(now, self.features, &variance, &linear)
        if self.plain_map is not None:
            self.share_out(now, out + OUTPUTS)
        while k + 1 < self.history.n_lags and self.history.lags[k + 1] <= self.history.known:
            k += 1
        cdef double deviation = sqrt(variance)
        variance *= 1 + min(self.monitor.lost, 1)
        if has_rows:
            excess = self.tracker.untaught(self.history.excess, now)
            if self.history.has_batches:  # As for a sensor, the model is trusted by half beyond what it has seen.
                overdue = max(self.history.known / self.longest_batch - 1.5, 0)
            variance += (0 if self.window else self.unknown[k]) + self.monitor.doubt + excess ** 2 + overdue ** 2
        half = NORMAL_90 * self.spread * sqrt(variance + (not has_rows))
        out[0], out[1], out[2] = estimate, estimate - half, estimate + half
        for k in range(3):
            out[k] = Engine.within_bounds(self, out[k], estimate + half)
        cdef bint is_current = time - self.monitor.clock <= self.monitor.stale
        out[4] = self.monitor.suspect(deviation, excess > deviation) if is_current else -1
        if overdue:
            out[4] = self.monitor.width
        # A floor that was neither declared nor ever reached may be wrong, and here it hides the whole interval.
        cdef bint is_hidden = estimate + half < out[2] != self.lowest and self.tracker.least > -self.center / self.spread
        out[3] = GOOD if has_rows and out[4] < 0 and not is_hidden else DEGRADED
        out[5] = self.center + self.spread * linear
        return 0

    cdef inline int take(self, Py_ssize_t place, key, value) except -1:
        """The reading at this place among a row's."""
        cdef Py_ssize_t j = min(place, len(self.keys) - 1)
        if <PyObject *>key != PyList_GET_ITEM(self.keys, j) and key != self.keys[j]:
            self.key_columns[j] = min(self.reader.column_of(key), self.monitor.width - 1)
            self.keys[j] = key
        if self.key_columns[j] >= 0 and PyFloat_Check(value):
            self.raw[self.key_columns[j]] = PyFloat_AS_DOUBLE(value)
        elif self.key_columns[j] != -1:
            self.reader.write(self.raw_row, key, value)
        return 0

    cdef int take_row(self, readings) except -1:
        cdef Py_ssize_t j
        cdef list values
        for j in range(self.monitor.width + 2):
            self.raw[j] = NAN
        if type(readings) is dict:
            j = 0
            for key, value in (<dict>readings).items():
                self.take(j, key, value)
                j += 1
        elif hasattr(labels := getattr(readings, "index", None), "is_"):  # a pandas row, whose items are slow
            if not labels.is_(self.labels):
                self.labels, self.names = labels, labels.tolist()
            values = readings.tolist()
            for j in range(min(len(values), len(self.names))):
                self.take(j, self.names[j], values[j])
        elif hasattr(readings, "items"):
            return self.take_row(dict(readings.items()))
        else:
            raise TypeError(f"readings must map each sensor's name to its value; got a {type(readings).__name__}.")
        for j in range(self.monitor.width):
            if (self.raw[j] < self.limits[2 * j]) | (self.raw[j] > self.limits[2 * j + 1]):
                self.raw[j] = NAN
        return 0

    def step(self, time, readings, bint may_leap=False):
        """None, and nothing changes, if the time is before the last row or leaps beyond the lags."""
        cdef double[OUTPUTS] out
        cdef bint is_plain = isinstance(time, datetime.datetime) and time == time
        is_plain = is_plain and ((<datetime.datetime>time).tzinfo is not None) == self.zoned
        cdef double now = microseconds_of(time) if is_plain else self.reader.moment(time, "time")
        if self.n_outputs != OUTPUTS or not (may_leap or 0 <= now - self.monitor.clock <= self.monitor.stale):
            return None
        self.take_row(readings)
        if now > self.monitor.clock:
            self.read(now, self.raw)
        else:
            self.check_repeat(time, self.raw_row)
        self.answer(now, out)
        suspect, status = self.suspects[1 + <ptrdiff_t>out[4]], status_names[<ptrdiff_t>out[3]]
        return tuple.__new__(self.estimate_type, (out[0], out[1], out[2], out[3] == GOOD, suspect, status))
