"""Refuse a fit that cannot fit, before the system kills the process for it."""

import os
from pathlib import Path

from elmfast._numbers import FLOAT_BYTES

_NEVER_REFUSED_BYTES = 1 << 26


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
    """Bytes. Windows needs no figure: it does not overcommit, so the allocation itself fails."""
    if not hasattr(os, "sysconf"):
        return float("inf")
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *_container_limits()])


def fits_in_memory(n_bytes: float) -> bool:
    return n_bytes <= _NEVER_REFUSED_BYTES or n_bytes <= 0.9 * memory_limit()


def require_memory(n_floats: float, remedy: str) -> None:
    if not fits_in_memory(n_bytes := FLOAT_BYTES * n_floats):
        raise MemoryError(
            f"This fit needs {gigabytes(n_bytes)}, and the process may use {gigabytes(memory_limit())}. {remedy}."
        )


def gigabytes(n_bytes: float) -> str:
    return f"{n_bytes / 1e9:,.1f} GB"
