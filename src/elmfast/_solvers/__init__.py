"""Columns and weights in, coefficients out."""
