"""Benchmarks: `python -m pytest bench`, `python -m bench.complexity` and `python -m bench.papers`."""
