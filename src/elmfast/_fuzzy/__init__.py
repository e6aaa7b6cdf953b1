"""Fuzzy c-regression: several regressions that share the rows out among them."""
