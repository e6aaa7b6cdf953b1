"""A soft sensor, one row at a time. Fitting, predicting and live use all run this code, so they cannot disagree.

Each class takes the records of `elmfast._sensor`, which also explain the methods. Times are microseconds.
"""

include "prelude.pxi"

from cpython cimport datetime
from cpython.exc cimport PyErr_CheckSignals
from cpython.float cimport PyFloat_AS_DOUBLE, PyFloat_Check
from cpython.list cimport PyList_GET_ITEM
from cpython.object cimport PyObject
from libc.math cimport INFINITY, NAN, cos, exp, fabs, log, pi, sin, sqrt

from blas cimport potrf, trsv
from one_row cimport add_multiple, dot, passes
from tiles cimport ELM_DECAY, ELM_TANH

datetime.import_datetime()

include "sensing_monitor.pxi"
include "sensing_history.pxi"
include "sensing_features.pxi"
include "sensing_drift.pxi"
include "sensing_tracker.pxi"
include "sensing_engine.pxi"
