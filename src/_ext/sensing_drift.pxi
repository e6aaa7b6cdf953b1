# The drift's four states: a smooth term and its slope, a rough term, and a slow one. See _sensor/drift.py.

cpdef enum:
    DRIFT_STATES = 4


cdef struct moment:
    double time, batch  # and when its batch began, which is -infinity in a plant without batches


cdef struct transition:
    double level, slope, turn, rough, slow


cdef inline transition transition_over(const double *drift, double elapsed, bint is_new_batch) noexcept nogil:
    """`drift` is the variance and the time constant of each of the three terms. Only the slow one outlasts a batch."""
    if is_new_batch:
        return transition(0, 0, 0, 0, exp(-elapsed / drift[5]))
    cdef double u = min(elapsed / drift[1], 1e3), fade = exp(-u)
    return transition(fade * (1 + u), fade * (1 - u), fade * u, exp(-elapsed / drift[3]), exp(-elapsed / drift[5]))


cdef inline void move_states(transition by, double *states, ptrdiff_t stride) noexcept nogil:
    cdef double level = states[0], slope = states[stride]
    states[0], states[stride] = by.level * level + by.turn * slope, by.slope * slope - by.turn * level
    states[2 * stride] *= by.rough
    states[3 * stride] *= by.slow


cdef inline double drift_after(transition by, const double *states) noexcept nogil:
    return by.level * states[0] + by.turn * states[1] + by.rough * states[2] + by.slow * states[3]


cdef inline void add_prior(const double *drift, double sign, double *covariance, ptrdiff_t size) noexcept nogil:
    covariance[0] += sign * drift[0]
    covariance[size + 1] += sign * drift[0]
    covariance[2 * size + 2] += sign * drift[2]
    covariance[3 * size + 3] += sign * drift[4]


cdef inline void move_covariance(const double *drift, transition by, double *covariance, ptrdiff_t size) noexcept nogil:
    """What has been learned fades, and the prior stays. The drift's states come first among `size`."""
    cdef ptrdiff_t k
    add_prior(drift, -1, covariance, size)
    for k in range(size):
        move_states(by, covariance + k, size)
    for k in range(size):
        move_states(by, covariance + k * size, 1)
    add_prior(drift, 1, covariance, size)


def whiten(clocks, drift, columns, noise=None):
    """Each column's errors from one row to the next under drift and noise, over their deviation; and that deviation."""
    cdef ptrdiff_t n = len(clocks), width = columns.shape[1], i, a, b
    errors, deviations, states = np.empty((n, width)), np.empty(n), np.zeros((DRIFT_STATES, width))
    at = <moment *>numbers_of(clocks, 2 * n)
    terms = numbers_of(drift, 6)
    given = numbers_of(columns, n * width)
    cdef const double *variance = NULL if noise is None else numbers_of(noise, n)
    out = numbers_of(errors, n * width)
    deviation = numbers_of(deviations, n)
    s = numbers_of(states, DRIFT_STATES * width)
    cdef double[DRIFT_STATES * DRIFT_STATES] covariance
    cdef double[DRIFT_STATES] gain, own
    cdef double elapsed = INFINITY, inverse, error
    cdef transition by, usual = transition_over(terms, elapsed, False)
    memset(covariance, 0, sizeof(covariance))
    with nogil:
        for i in range(n):
            if i and at[i].time - at[i - 1].time != elapsed:
                elapsed = at[i].time - at[i - 1].time
                usual = transition_over(terms, elapsed, False)
            by = transition_over(terms, elapsed, True) if i and at[i].batch != at[i - 1].batch else usual
            move_covariance(terms, by, covariance, DRIFT_STATES)
            for a in range(DRIFT_STATES):
                gain[a] = covariance[a] + covariance[2 * DRIFT_STATES + a] + covariance[3 * DRIFT_STATES + a]
            deviation[i] = sqrt((variance[i] if variance else 1) + gain[0] + gain[2] + gain[3])
            inverse = 1 / deviation[i]
            for a in range(DRIFT_STATES):
                gain[a] *= inverse
            for a in range(DRIFT_STATES):
                for b in range(DRIFT_STATES):
                    covariance[a * DRIFT_STATES + b] -= gain[a] * gain[b]
            for a in range(width):
                for b in range(DRIFT_STATES):
                    own[b] = s[b * width + a]
                move_states(by, own, 1)
                out[i * width + a] = error = (given[i * width + a] - own[0] - own[2] - own[3]) * inverse
                for b in range(DRIFT_STATES):
                    s[b * width + a] = own[b] + gain[b] * error
    return errors, deviations
