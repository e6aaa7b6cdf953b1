"""Iterations over any solver."""
