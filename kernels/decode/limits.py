"""The limits of the decoder itself. A format adds its own."""

# Kernels number the values of a chunk in 32 bits.
MAX_CHUNK_VALUES = 2**31 - 1
# A few bytes can claim any number of values. This many may be claimed beyond what rows can use.
MAX_UNUSED_VALUES = 1 << 24
