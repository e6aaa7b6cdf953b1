import os
import signal
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from elmfast._ext import runtime


@pytest.fixture(scope="session", autouse=True)
def _ctrl_c_interrupts():
    """A shell starts background jobs with Ctrl-C ignored, and the tests that send it would never end."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(params=runtime.INSTRUCTION_SETS)
def isa(request):
    """Run the test on each instruction set that this processor has."""
    before = runtime.instruction_set()
    runtime.use_instruction_set(request.param)
    yield request.param
    runtime.use_instruction_set(before)


@cache
def _read_table(path):
    rows = np.loadtxt(path, delimiter=",", skiprows=1)
    rows.flags.writeable = False
    return rows[:, :-1], rows[:, -1]


@pytest.fixture
def table():
    """Load (X, y) of a public table from the folder that ELMFAST_DATA names, or skip the test."""

    def load(name):
        path = Path(os.environ.get("ELMFAST_DATA", "")) / f"{name}.csv"
        if not path.is_file():
            pytest.skip(f"needs {name}.csv in ELMFAST_DATA")
        return _read_table(path)

    return load
