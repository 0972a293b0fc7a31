"""What the Vortex reader refuses. docs/vortex.md states these limits."""

MAX_DEPTH = 64
TOO_DEEP = f"its encodings are nested more than {MAX_DEPTH} deep"
MAX_FIELDS = 100_000
MAX_ROWS = 2**40
MAX_SHAPES = 1024
TOO_MANY_SHAPES = f"its chunks have more than {MAX_SHAPES:,} different encoding trees"
MAX_SCALAR_VALUES = 1 << 20
