"""The limits of the decoder itself. A format adds its own."""

# Kernels number the values of a chunk in 32 bits.
MAX_CHUNK_VALUES = 2**31 - 1
# A few bytes of a damaged file can claim any number of values. A dictionary, or a similar child,
# may have at most this many more values than its parent has rows.
MAX_UNUSED_VALUES = 1 << 24
