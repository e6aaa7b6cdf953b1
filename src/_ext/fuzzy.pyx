"""The fused pass of fuzzy c-regression."""
