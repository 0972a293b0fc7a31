"""Instructions of the CPU that Numba has no names for. Only compiled code can call them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.runtime.jit import subroutine

# A loop that waits for memory asks for it this many rows ahead.
_ROWS_AHEAD = 24


def _instruction(typed: Callable[..., Any]) -> Callable[..., Any]:
    return cast(Callable[..., Any], intrinsic(typed))


@_instruction
def fma(context: Any, a: Any, b: Any, c: Any) -> Any:
    """Computes a * b + c, rounded once."""
    return a(a, b, c), lambda context, builder, signature, given: builder.fma(*given)


@_instruction
def count_ones(context: Any, word: Any) -> Any:
    return word(word), lambda context, builder, signature, given: builder.ctpop(*given)


@_instruction
def leading_zeros(context: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        return builder.ctlz(*given, cgutils.false_bit)

    return word(word), generate


@_instruction
def prefetch(context: Any, array: Any, index: Any) -> Any:
    """Starts to load an entry of a contiguous array, counted as if it were flat."""

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        data = context.make_array(array)(context, builder, given[0]).data
        address = builder.bitcast(builder.gep(data, [given[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for_writing, to_keep, is_data = map(cgutils.int32_t, (1, 3, 1))
        builder.call(function, [address, for_writing, to_keep, is_data])

    return numba.void(array, numba.int64), generate


@subroutine
def prefetch_group(states: Ints, groups: Ints, row: int) -> None:
    """Starts to load the state of a later row's group, which may straddle two cache lines."""
    first = groups[min(row + _ROWS_AHEAD, len(groups) - 1)] * states.shape[1]
    prefetch(states, first)
    prefetch(states, first + states.shape[1] - 1)
