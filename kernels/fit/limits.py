"""A fit's limits and constants, for the CUDA and the CPU code alike."""

import enum

# These count interior knots. With fewer than the least, the constraints would leave the score warp
# or the link deviation no freedom.
MIN_KNOTS = 3
MAX_KNOTS = 20
DEFAULT_KNOTS = 8
MAX_LEVELS = 200
# This limits the design columns of both blocks together. An offset counts as one.
MAX_COLUMNS = 256
GRID_NODES = 128
# With less weight, rounding hides the rows beside a penalty. With more, it hides the last steps.
MIN_TOTAL_WEIGHT, MAX_TOTAL_WEIGHT = 1e-3, 1e12
MAX_PASSES = 200

# A row's term is below LARGEST_TERM, and is added as a multiple of 2^-COARSE_BITS plus a multiple
# of 2^-FINE_BITS. Such sums are exact, and so do not depend on the order of the rows.
LARGEST_TERM = 2.0**24
COARSE_BITS = 16
FINE_BITS = 58
# Adding one of these and taking it away again rounds to that multiple.
COARSE_ROUNDER = 1.5 * 2.0 ** (52 - COARSE_BITS)
FINE_ROUNDER = 1.5 * 2.0 ** (52 - FINE_BITS)

# Halley's method cubes the error, so a last step of this length leaves next to none.
CALIBRATION_TOLERANCE = 1e-5
# Phi of this is 0.975.
INTERVAL_WIDTH = 1.959963984540054


class Kind(enum.IntEnum):
    """What a term makes of its column."""

    INTERCEPT = 0
    LINEAR = 1
    CATEGORY = 2
    SMOOTH = 3
    OFFSET = 4


class Place(enum.IntEnum):
    """The order of the columns that a pass or a prediction is given."""

    SCORE = 0
    OUTCOME = 1
    WEIGHT = 2
    SHIFT = 3  # the row's last intercept, less q sqrt(1 + b^2)
    FIRST_COVARIATE = 4


class Total(enum.IntEnum):
    """The first of a pass's sums. Each parameter's gradient and row of the matrix follow them."""

    LOSS = 0
    INDEX = 1  # the sum of u = a + b z, which places the link deviation's knots
    INDEX_SQUARED = 2
    FAR_ROWS = 3  # their q or b is beyond calibration's range
    UNSOLVED_ROWS = 4
    HUGE_ROWS = 5  # one of their terms is not below LARGEST_TERM
    FIRST_DERIVATIVE = 6
