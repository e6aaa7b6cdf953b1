"""Rows in, a block of columns out."""
