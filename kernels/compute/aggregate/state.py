"""The state of a sum, for the CUDA and the CPU code alike.

A value is cut into 26-bit digits at fixed places, and each place is summed in a 64-bit word of its
own, without carries. Integers and decimals fit the five places exactly. For floats, a group keeps
the five places down from the highest that any of its values reaches, so it keeps at least 104 bits
below its largest value. Whole places are dropped, so the order of adding cannot matter.
"""

import pyarrow as pa

COUNT, TOP, FLAGS, FIRST_DIGIT = range(4)
DIGITS = 5
WORDS = FIRST_DIGIT + DIGITS  # a mere count has only the first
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


def form_of(kind: pa.DataType) -> int:
    forms = {pa.int64(): AS_INT64, pa.uint64(): AS_UINT64, pa.float64(): AS_DOUBLE}
    return forms.get(kind, AS_DECIMAL)
