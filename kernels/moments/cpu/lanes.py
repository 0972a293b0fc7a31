"""Eight float64 values as one Numba value, so that a rule's nodes fill the CPU's vector registers.

LLVM splits them to fit whatever registers there are. Floats and lanes mix freely in arithmetic.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

WIDTH = 8
Lanes: TypeAlias = Any
_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)


class _LanesType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


_LANES = _LanesType()


def _shuffled(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), WIDTH)(order))


def _elementwise(emit: Callable[..., Any], given: tuple[Any, ...]) -> tuple[Any, Any]:
    """Returns an intrinsic's signature and code, for lanes if any argument is, or else floats."""
    result = _LANES if _LANES in given else types.float64

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def widened(value: Any) -> Any:
            if result != _LANES or value.type == _VECTOR:
                return value
            first = builder.insert_element(_VECTOR(None), value, ir.IntType(32)(0))
            return _shuffled(builder, first, [0] * WIDTH)

        return emit(builder, *map(widened, arguments))

    return result(*(kind if kind == _LANES else types.float64 for kind in given)), generate


def _llvm(builder: Any, name: str, *values: Any) -> Any:
    kind = values[0].type
    name = f"llvm.{name}.{f'v{WIDTH}' if kind == _VECTOR else ''}f64"
    declared = ir.FunctionType(kind, [kind] * len(values))
    return builder.call(cgutils.get_or_insert_function(builder.module, declared, name), values)


def _define_operator(operation: Any, instruction: str) -> None:
    def typer(context: Any, a: Any, b: Any) -> Any:
        return _elementwise(lambda builder, x, y: getattr(builder, instruction)(x, y), (a, b))

    apply = intrinsic(typer)
    overload(operation)(lambda a, b: (lambda a, b: apply(a, b)) if _LANES in (a, b) else None)


for _name, _instruction in ("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv"):
    _define_operator(getattr(operator, _name), _instruction)

_intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = intrinsic


@_intrinsic
def fma(context: Any, a: Any, b: Any, c: Any) -> Any:
    return _elementwise(lambda builder, *values: _llvm(builder, "fma", *values), (a, b, c))


@_intrinsic
def magnitude(context: Any, x: Any) -> Any:
    return _elementwise(lambda builder, value: _llvm(builder, "fabs", value), (x,))


@_intrinsic
def if_above(context: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    def emit(builder: Any, x: Any, y: Any, *choices: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", x, y), *choices)

    return _elementwise(emit, (a, b, then, otherwise))


@_intrinsic
def add_to_exponent(context: Any, x: Any, holder: Any) -> Any:
    """Returns x times 2^n, where n is the integer in the lowest bits of `holder`."""

    def emit(builder: Any, value: Any, bits: Any) -> Any:
        word = ir.IntType(64)
        kind = ir.VectorType(word, WIDTH) if value.type == _VECTOR else word
        shifted = builder.shl(builder.bitcast(bits, kind), kind(52))
        return builder.bitcast(builder.add(builder.bitcast(value, kind), shifted), value.type)

    return _elementwise(emit, (x, holder))


@_intrinsic
def bits_of(context: Any, x: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], ir.IntType(64))

    return types.int64(types.float64), generate


@_intrinsic
def splat(context: Any, x: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), arguments[0], ir.IntType(32)(0))
        return _shuffled(builder, first, [0] * WIDTH)

    return _LANES(types.float64), generate


@_intrinsic
def total(context: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (vector,) = arguments
        for flip in (4, 2, 1):
            others = _shuffled(builder, vector, [lane ^ flip for lane in range(WIDTH)])
            vector = builder.fadd(vector, others)
        return builder.extract_element(vector, ir.IntType(32)(0))

    return types.float64(_LANES), generate


def _row_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [arguments[1]])


@_intrinsic
def load(context: Any, array: Any, row: Any) -> Any:
    """Loads a row of a contiguous float64 array of the shape [n, WIDTH]."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_row_pointer(context, builder, signature, arguments), align=8)

    return _LANES(array, types.intp), generate


@_intrinsic
def store(context: Any, array: Any, row: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _row_pointer(context, builder, signature, arguments), align=8)
        return context.get_dummy_value()

    return types.none(array, types.intp, _LANES), generate
