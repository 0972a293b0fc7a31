"""The model's constants, for the CUDA and the CPU code alike."""

import enum

# A link knot that z meets beyond this is as good as never met, and q would overflow further out.
FARTHEST_CROSSING = 1e40

# Phi(-37) is 6e-300, near the end of float64's range.
MAX_Q = 37.0
# Beyond this, the cells between link knots are too narrow for float64 to place them.
MAX_B = 1e6
# z is cut off where the normal tail is exp(-TAIL_DEPTH) of the probability being matched.
TAIL_DEPTH = 40.0
FIRST_STRIDE = 4.0
MAX_ITERATIONS = 200
# The last step is at most this long, and changes the tail's logarithm by at most 100 times this.
STEP_TOLERANCE = 1e-11
# With a gentler slope of that logarithm, its rounding alone could move the root by 1e-10.
LEAST_SLOPE = 1e-3


class Outcome(enum.IntEnum):
    """The status of one row's calibration. docs/moments.md explains each."""

    SOLVED = 0
    NON_FINITE_INPUT = 1
    OUT_OF_RANGE = 2
    NO_ROOT = 3
    FLAT = 4
