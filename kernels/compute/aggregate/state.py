"""The state of a sum, for the CUDA and the CPU code alike.

A value is cut into 26-bit digits at fixed places, and each place is summed in a 64-bit word of its
own, without carries. Integers and decimals fit the five places exactly. For floats, a group keeps
the five places down from the highest that any of its values reaches, so it keeps at least 104 bits
below its largest value. Whole places are dropped, so the order of adding cannot matter.

A sum of products has ten places, which hold any product of two values exactly. Its top is always
the highest place that a product reaches, and place 0 is worth the product of the factors' units.
"""

import pyarrow as pa

COUNT, TOP, FLAGS, FIRST_DIGIT = range(4)
DIGITS = 5
WORDS = FIRST_DIGIT + DIGITS  # the state of a count has only the first word
PRODUCT_DIGITS = 2 * DIGITS
PRODUCT_WORDS = FIRST_DIGIT + PRODUCT_DIGITS
# A covariance's numerator, n sum(xy) - sum(x) sum(y), is worked out in this many places.
NUMERATOR_DIGITS = 2 * (PRODUCT_DIGITS + 2)
DIGIT_BITS = 26
MAX_COUNT = 2 ** (63 - DIGIT_BITS) - 1

# A float state's digit j is worth 2^(DIGIT_BITS (TOP - (DIGITS - 1) + j) + LOWEST_EXPONENT).
LOWEST_EXPONENT = -1074 - 2 * DIGIT_BITS
HAS_NAN, HAS_INFINITY, HAS_NEGATIVE_INFINITY = 1, 2, 4

# What is being added.
ADD_COUNT, ADD_EXACT, ADD_FLOAT, ADD_STATES = range(4)
# What a sum becomes.
AS_INT64, AS_UINT64, AS_DECIMAL, AS_DOUBLE = range(4)
OVERFLOW, TOO_MANY = 1, 2
# What sums of products become.
AS_VARIANCE, AS_DEVIATION, AS_COVARIANCE, AS_CORRELATION = range(4)
# How a quantile is found between two values. DuckDB has one way for each kind of type.
BETWEEN_FLOATS, BETWEEN_TIMES, BETWEEN_DECIMALS, BETWEEN_WIDE_DECIMALS = range(4)


def form_of(kind: pa.DataType) -> int:
    forms = {pa.int64(): AS_INT64, pa.uint64(): AS_UINT64, pa.float64(): AS_DOUBLE}
    return forms.get(kind, AS_DECIMAL)
