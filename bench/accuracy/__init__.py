"""Accuracy with no tuning, on public tables, against peers and against the figures that were last accepted."""
