"""A soft sensor, one row at a time. The arguments without types are the records of `elmfast._sensor`."""

from typing import Any

from elmfast._types import Array

SENTINEL: int
MONITOR_ROWS: int
LEAP: int
WILD: int
DRIFT_STATES: int

def whiten(times: Array, drift: Array, columns: Array, noise: Array | None = None) -> tuple[Array, Array]: ...
def stack(scatter: Array) -> Array: ...

class Monitor:
    clock: float
    state: Array
    def __init__(self, checks: Any, stale: float, clock: float = ..., state: Array | None = None) -> None: ...
    def failing_since(self) -> Array: ...

class History:
    def __init__(self, timing: Any, width: int, rows: Array | None = None, taps: Array | None = None) -> None: ...
    def recent(self) -> Array: ...

class FeatureMap:
    size: int
    def __init__(self, features: Any, n_lags: int, width: int) -> None: ...
    def __call__(self, times: Array, averages: Array) -> Array: ...

class Filters:
    newest: int
    recent: Array
    covariances: Array
    def __init__(self, members: Any, recent: Array, covariances: Array, newest: int = 0) -> None: ...
    def replay(self, times: Array, reduced: Array, values: Array, sources: Array) -> Array: ...

class Tracker(Filters):
    scale: float
    streak: float
    excess: float
    least: float
    scatter: Array
    def __init__(self, members: Any, blend: Any, belief: Any) -> None: ...
    def learn(self, times: Array, reduced: Array, values: Array, excess: float = 0) -> Array: ...

class Front:
    monitor: Monitor
    history: History
    def __init__(self, monitor: Monitor, history: History) -> None: ...
    def run(self, times: Array, rows: Array, asked: Array) -> Array: ...

class Engine(Front):
    tracker: Tracker
    due: float
    def __init__(self, model: Any, monitor: Monitor, history: History, tracker: Tracker, kind: type) -> None: ...
    def reduced_at(self, time: float) -> Array | None: ...
    def step(self, time: Any, readings: Any, may_leap: bool = False) -> Any: ...
