"""The limits of floating point, and the tolerances that follow from them, each under one name."""

import numpy as np

EPSILON = float(np.finfo(np.float64).eps)
EPSILON_32 = float(np.finfo(np.float32).eps)
# A share of a quantity that is this small may be nothing but its rounding errors.
ROUNDING = 1e-12
# Two values that differ by this share are one number that was reached in two ways, as 0.1 + 0.2 and 0.3 are.
TIE = 1e-9
# Likewise for values that have been through float32, or through an export of six digits.
LOOSE_TIE = 1e-6
# A share that is too small to matter to any result, but keeps a ridge, a slack or a spread well away from 0.
TRACE = 1e-3
# These keep a divisor, or the argument of a logarithm, away from 0. The second can still be squared.
TINY = 1e-300
TINY_ROOT = float(np.sqrt(TINY))
# A value beyond this is held at it, so that its square and the sums of such squares stay finite.
HUGE = 1e100
FLOAT_BYTES = 8
SEEDS = 2**31  # how many there are to draw from. Every generator takes these
