"""Operations on text."""

from __future__ import annotations

from tailrace.kernels.compute.expressions.operations.operation import Operation

OPERATIONS: dict[str, Operation] = {}
