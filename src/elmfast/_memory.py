"""Refuse a fit that cannot fit, before the system kills the process for it."""

import ctypes
import os
import sys
from pathlib import Path

from elmfast._numbers import FLOAT_BYTES

_NEVER_REFUSED_BYTES = 1 << 26
_MOST_COLUMNS = 10_000


def _container_limits() -> list[int]:
    """The memory limits of this process's control groups and their parents, version 1 or 2."""
    membership = Path("/proc/self/cgroup")
    files = []
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, name = line.split(":", 2)
        if controllers in ("", "memory"):
            group = Path(name.lstrip("/"))
            file = "memory.limit_in_bytes" if controllers else "memory.max"
            files += [Path("/sys/fs/cgroup", controllers, folder, file) for folder in (group, *group.parents)]
    texts = [file.read_text().strip() for file in files if os.access(file, os.R_OK)]
    return [int(text) for text in texts if text.isdigit()]


def memory_limit() -> float:
    """Bytes. The page file does not count, because a fit that spills into it stalls the machine."""
    if sys.platform == "win32":
        status = (ctypes.c_uint64 * 8)(64)  # A MEMORYSTATUSEX starts with its own size, and then the physical memory.
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        physical = status[1]
    else:
        physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *_container_limits()])


def fits_in_memory(n_bytes: float) -> bool:
    return n_bytes <= _NEVER_REFUSED_BYTES or n_bytes <= 0.9 * memory_limit()


def require_memory(n_floats: float, remedy: str) -> None:
    if not fits_in_memory(n_bytes := FLOAT_BYTES * n_floats):
        raise MemoryError(
            f"This fit needs {gigabytes(n_bytes)}, and the process may use {gigabytes(memory_limit())}. {remedy}."
        )


def require_few_columns(n_columns: int, model: str, name: str) -> None:
    """For the models that need megabytes, or many milliseconds, for each column."""
    if n_columns > _MOST_COLUMNS:
        raise ValueError(
            f"{model} takes at most {_MOST_COLUMNS:,} columns, as its time and memory grow with them; {name} has "
            f"{n_columns:,}. Pass only those that can matter. If these are samples, transpose it."
        )


def gigabytes(n_bytes: float) -> str:
    return f"{n_bytes / 1e9:,.1f} GB"
