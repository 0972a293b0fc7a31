"""Addresses: taking them in Python, and using them in compiled code.

Compiled code that is given addresses compiles sooner than code that is given arrays, and any thread
can call it as a C function. Nothing here checks a bound or keeps any memory alive.
"""

from __future__ import annotations

import ctypes
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

_word = types.int64


def address_of(array: NDArray[Any]) -> int:
    """Returns the address of a contiguous array, usually sooner than `array.ctypes.data` does."""
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]
    except (TypeError, ValueError):  # it is read-only or empty
        assert array.flags.c_contiguous
        return int(array.ctypes.data)


def _as_pointer(builder: Any, address: Any, item: Any) -> Any:
    return builder.inttoptr(address, ir.IntType(item.bitwidth).as_pointer())


def _pointer_to(item: Any) -> Any:
    """Makes an intrinsic with which compiled code turns an address into a pointer to `item`."""

    def typing(_: Any, address: Any) -> Any:
        def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
            return _as_pointer(builder, arguments[0], item)

        return types.CPointer(item)(_word), generate

    return intrinsic(typing)


def _array_typing(item: Any, dimensions: int) -> Any:
    """The signature and code of a view, since `numba.carray` needs Numba's memory manager."""
    kind = types.Array(item, dimensions, "C")

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        (address, *shape), size = arguments, context.get_constant(_word, item.bitwidth // 8)
        strides = [*(builder.mul(columns, size) for columns in shape[1:]), size]
        array, data = (
            context.make_array(kind)(context, builder),
            _as_pointer(builder, address, item),
        )
        parts = {"data": data, "shape": shape, "strides": strides, "itemsize": size}
        context.populate_array(array, meminfo=None, **parts)
        return array._getvalue()

    return kind(*[_word] * (1 + dimensions)), generate


def _call_typing(_: Any, function: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(ir.IntType(32), [ir.IntType(64)] * 4)
        return builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), arguments[1:])

    return types.int32(*[_word] * 5), generate


words_at, bytes_at = _pointer_to(_word), _pointer_to(types.uint8)
# These two make arrays: of that many bytes, and of words in that many rows and columns.
byte_array_at: Any = intrinsic(lambda _, address, length: _array_typing(types.uint8, 1))
table_at: Any = intrinsic(lambda _, address, rows, columns: _array_typing(_word, 2))
# This calls a C function of up to four words by its address. Extra arguments do no harm.
call_at: Any = intrinsic(_call_typing)
