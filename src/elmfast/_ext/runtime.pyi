from collections.abc import Callable, Iterable
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

INSTRUCTION_SETS: tuple[str, ...]

def instruction_set() -> str: ...
def use_instruction_set(name: str) -> None:
    """Layers that are already packed keep the set they were packed for."""

def thread_limit() -> int:
    """How many threads compiled passes started by this thread may use."""

def control_blas(controls: list[tuple[int, int, str]]) -> None:
    """For each library, the addresses of its thread count's getter and setter, and "process", "thread" or "mkl"."""

def dedicate_thread() -> None:
    """Hold BLAS to one thread for the life of the calling thread, where each thread has a count of its own."""

class ThreadScope:
    """See `use_threads`. Each is entered once."""

    def __init__(self, n_threads: int | None, n_cores: int) -> None: ...
    def __enter__(self) -> int: ...
    def __exit__(self, *_: object) -> None: ...

def parallel_map(function: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    """Map on the pool, for functions that spend their time without the GIL. Each call gets one thread."""
