"""Operations on dates and times."""

from __future__ import annotations

from tailrace.kernels.compute.expressions.operations.operation import Operation

OPERATIONS: dict[str, Operation] = {}

# Faults of these operations are about input that DuckDB accepts and we do not. TRY_CAST must not
# turn them into nulls.
FIRM_FAULTS: set[str] = set()
