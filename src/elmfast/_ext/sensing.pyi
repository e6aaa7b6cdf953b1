"""A soft sensor, one row at a time. The arguments without types are the records of `elmfast._sensor`."""

from typing import Any

from elmfast._types import Array

SENTINEL: int
MONITOR_ROWS: int
LEAP: int
WILD: int
DRIFT_STATES: int
OTHER_BATCH: float
ALARM: int
OUTPUTS: int
GOOD: int
DEGRADED: int
DOWN: int
STATUSES: tuple[str, ...]

def whiten(clocks: Array, drift: Array, columns: Array, noise: Array | None = None) -> tuple[Array, Array]: ...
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
    def replay(self, clocks: Array, reduced: Array, values: Array, sources: Array) -> Array: ...

class Tracker(Filters):
    scale: float
    streak: float
    excess: float
    least: float
    alarm: float
    scatter: Array
    def __init__(self, members: Any, blend: Any, belief: Any) -> None: ...
    def learn(self, clocks: Array, reduced: Array, values: Array, excess: float = 0) -> tuple[float, float, float]: ...

class Front:
    monitor: Monitor
    history: History
    running: float
    label: float
    window: float
    def __init__(self, monitor: Monitor, history: History, features: Any, marks: tuple[float, float]) -> None: ...
    def run(self, times: Array, rows: Array, asked: Array) -> Array: ...

class Engine(Front):
    tracker: Tracker
    due: float
    def __init__(
        self, model: Any, monitor: Monitor, history: History, marks: tuple[float, float], tracker: Tracker, kind: type
    ) -> None: ...
    def explain(self, features: Any) -> None: ...
    def within_bounds(self, value: float, upper: float) -> float: ...
    def reduced_at(self, time: float) -> Array | None: ...
    def step(self, time: Any, readings: Any, may_leap: bool = False) -> Any: ...
