"""Numbers as text, spelt as DuckDB spells them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.kernels.compute.expressions import kinds, vectors
from tailrace.kernels.compute.expressions.operations.cuda_text import CudaCall, strict_cuda
from tailrace.kernels.compute.expressions.operations.operation import (
    Operation,
    always,
    strict_host,
)
from tailrace.kernels.compute.expressions.program import Instruction
from tailrace.kernels.compute.expressions.vectors import Vector

# Between these sizes neither Arrow nor DuckDB writes an exponent.
_PLAIN_SIZES = 1e-4, 1e9


def _spell_count(call: CudaCall) -> str:
    scale, fewest = kinds.scale(call.types[0]), call.instruction.detail
    return f"count_as_text({call.xs[0]}, {scale}, {fewest}, scratch, bad)"


def _count_text(item: Instruction, arguments: Sequence[Vector]) -> tuple[Any, Any]:
    x, scale = arguments[0].x, arguments[0].scale
    kind = pa.decimal128(kinds.MAX_DIGITS) if x.dtype == object else pa.int64()
    text = vectors.to_arrow(Vector(x), kind, len(x)).cast(pa.large_string())
    if scale:
        digits = pc.ascii_lpad(pc.ascii_ltrim(text, "-"), item.detail, "0")
        text = pc.binary_replace_slice(digits, -scale, -scale, ".")
        text = pc.if_else(np.asarray(x < 0, bool), pc.binary_replace_slice(text, 0, 0, "-"), text)
    return text.cast(pa.large_binary()), False


def _spell_float(call: CudaCall) -> str:
    return f"float_as_text({call.xs[0]}, literals.text({call.detail_at}), scratch, bad)"


def _float_text(item: Instruction, arguments: Sequence[Vector]) -> tuple[Any, Any]:
    """Prints floats. A NaN gets no sign, since processors disagree about that of a computed one."""
    x = arguments[0].x
    text = pa.array(x).cast(pa.large_string())
    is_plain = ((_PLAIN_SIZES[0] < abs(x)) & (abs(x) < _PLAIN_SIZES[1])) | (x == 0)
    # A FLOAT's shortest digits are also those of the double that they are read as.
    others = np.asarray(text.filter(~is_plain).cast(pa.float64())).astype("S32")
    point, nothing = (pa.scalar(word, text.type) for word in (".0", ""))
    text = pc.if_else(x == np.trunc(x), pc.binary_join_element_wise(text, point, nothing), text)
    spelt = pa.array(others, pa.binary()).cast(pa.large_binary())
    return pc.replace_with_mask(text.cast(spelt.type), pa.array(~is_plain), spelt), False


OPERATIONS = {
    # Its detail is the fewest digits to write, on both sides of the point together.
    "count_text": Operation(
        always(pa.string()),
        strict_cuda(_spell_count),
        strict_host(_count_text),
        header="number_text.cuh",
        builds_text=True,
    ),
    # Its detail is `powers_of_ten()`.
    "float_text": Operation(
        always(pa.string()),
        strict_cuda(_spell_float),
        strict_host(_float_text),
        has_literal_detail=True,
        header="float_text.cuh",
        builds_text=True,
    ),
}
