"""The constants that the windows' CUDA and CPU code share."""

# An offset that leaves any partition. It stands for UNBOUNDED, and for every larger offset.
FAR = 2**32

# Numbers that depend only on where a row lies.
ROW_NUMBER, RANK, DENSE_RANK, PERCENT_RANK, CUME_DIST, NTILE, FRAME_SIZE = range(7)
# Ways to pick another row.
LAG, LEAD, NTH_VALUE, LAST_VALUE = range(4)
NO_ROW = -1
# What a frame's values are folded into.
FOLD_COUNT, FOLD_EXACT, FOLD_FLOAT, FOLD_LEAST, FOLD_GREATEST = range(5)

# A thread folds this many rows, or this many summaries of rows. See frames.cu.
CHUNK = 8
# A frame of up to this many rows is folded row by row.
NARROW = 2 * CHUNK
# The bytes of a `Summary` in frames.cu.
SUM_SUMMARY_BYTES, OTHER_SUMMARY_BYTES = 56, 8
