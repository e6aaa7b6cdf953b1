"""What this installation runs on."""

import platform
from importlib.metadata import version
from pathlib import Path

from elmfast._ext import runtime
from elmfast._threads import blas_libraries, use_threads


def show_config() -> None:
    """Print the versions, the instruction set, the threads, and each BLAS with its kernel."""
    with use_threads(None) as n_threads:
        pass
    packages = ", ".join(f"{name} {version(name)}" for name in ("numpy", "scipy", "scikit-learn"))
    print(f"elmfast {version('elmfast')} on Python {platform.python_version()} ({platform.machine()}), {packages}")
    print(f"Instruction set: {runtime.instruction_set()} (available: {', '.join(runtime.INSTRUCTION_SETS)})")
    print(f"Threads: {n_threads}")
    for library in blas_libraries():
        about = library.info()
        kernel = f", {about['architecture']} kernel" if about.get("architecture") else ""
        print(
            f"BLAS: {about['internal_api']} {about['version']}{kernel}, {about['num_threads']} thread(s), "
            f"from {Path(about['filepath']).parent.name}"
        )
