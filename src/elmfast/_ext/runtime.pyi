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

def set_thread_limit(threads: int) -> None: ...
def parallel_map(function: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    """Map on the pool, for functions that spend their time without the GIL. Each call gets one thread."""
