"""A user's CUDA kernel over a table's columns.

Its parameters are checked by type, since a float* over a column of doubles would run and be wrong.
"""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns import bitmaps
from tailrace.kernels.columns.arrays import from_device_array
from tailrace.kernels.columns.column import Column, DeviceColumn, HostColumn
from tailrace.kernels.columns.names import Names
from tailrace.kernels.columns.table import Table
from tailrace.kernels.columns.tensors import element_layout, fill_value
from tailrace.kernels.errors import DataError, UsageError
from tailrace.kernels.runtime import backends
from tailrace.kernels.runtime.compile import sources, spelling
from tailrace.kernels.runtime.device import Device, DeviceArray
from tailrace.kernels.runtime.launch import Kernel

MAX_PARAMETERS = 512
MAX_LIST_SIZE = 1 << 20
_PROBE, _WORDS = "tailrace_write_signature", 1 + 4 * MAX_PARAMETERS
_BY_VALUE, _TO_READ, _TO_WRITE = range(3)


class _Parameter(NamedTuple):
    """One parameter of a user's kernel, as `signature.cuh` reports it."""

    passing: int
    kind: str
    size: int  # the bytes in one element
    whole: int

    @property
    def dtype(self) -> np.dtype[Any] | None:
        return None if self.kind == "?" else np.dtype(f"{self.kind}{self.size}")

    def __str__(self) -> str:
        known = spelling.spelt(self.dtype) if self.dtype else f"a type of {self.size} bytes"
        count = self.whole // self.size if self.size else 1
        return _declared(self.passing, known if count == 1 else f"{known}[{count}]")


@dataclass(frozen=True)
class UserKernel:
    """A user's kernel and how to call it.

    It is given a pointer for each input, the arguments, a pointer for each output, and the number
    of rows.
    """

    source: str
    name: str
    template: tuple[object, ...]
    inputs: tuple[str, ...]
    arguments: tuple[float, ...]
    outputs: tuple[pa.Field, ...]
    block: int | None = None
    shared: int = 0

    def __post_init__(self) -> None:
        spelling.instance(self.name, self.template)
        if not re.search(rf"\b{self.name.rpartition(':')[2]}\b", self.source):
            raise UsageError(f"the source has no kernel {self.name!r}")
        last = self.name.rpartition(":")[2]
        is_template = re.search(rf"template\s*<[^;{{]*__global__[^;{{]*\b{last}\s*\(", self.source)
        if is_template and not self.template:
            raise UsageError(f"{self.name} is a template; give its arguments as `template`")
        if len(self.inputs) + len(self.arguments) + len(self.outputs) >= MAX_PARAMETERS:
            raise UsageError(f"a kernel can have at most {MAX_PARAMETERS} parameters")

    def schema(self, given: pa.Schema) -> pa.Schema:
        for name in self.inputs:
            kind = given.types[Names(given.names).index(name, "its input")]
            try:
                element_layout(kind)
            except UsageError:
                raise UsageError(
                    f"column {name!r} is {kind}, but a kernel takes only numbers, bools, dates, "
                    "times and fixed-size lists of them; cast it in a derive step"
                ) from None
        return pa.schema({field.name: field for field in (*given, *self.outputs)}.values())

    def apply(self, table: Table) -> Table:
        if table.device:
            return table.with_columns(self.outputs, self._run(table.device, table))
        # Nothing but the emulator can run CUDA source on a CPU.
        device, needed = backends.device("emulate"), table.select(list(dict.fromkeys(self.inputs)))
        try:
            columns = self._run(device, Table.from_arrow(device, needed.to_arrow()))
        finally:
            cast(Any, device).trapped = ""  # a fault on the emulator only imitates a lost context
        on_host = [HostColumn(pa.chunked_array([column.to_arrow()])) for column in columns]
        return table.with_columns(self.outputs, on_host)

    def _run(self, device: Device, table: Table) -> list[Column]:
        rows, columns = len(table), [cast(DeviceColumn, table[name]) for name in self.inputs]
        kernel, parameters = _compiled(device, self.source, self.name, self.template)
        scalars, count_type = self._checked(parameters, [column.type for column in columns])
        if rows > np.iinfo(count_type).max:
            raise UsageError(f"{self.name} cannot count {rows:,} rows; make that a long long")
        inputs, validity = list(map(_values, self.inputs, columns)), None
        for column in columns:
            validity = bitmaps.intersect(device, rows, validity, column.validity, 1)
        layouts = [element_layout(field.type) for field in self.outputs]
        outputs = [device.zeros((rows, *shape), dtype) for dtype, shape in layouts]
        arguments = *inputs, *scalars, *outputs, count_type.type(rows)
        kernel.launch(*arguments, elements=rows, block=self.block, shared=self.shared)
        return [
            _typed(from_device_array(device, array), field.type).with_validity(validity)
            for array, field in zip(outputs, self.outputs, strict=True)
        ]

    def _checked(
        self, parameters: Sequence[_Parameter], types: Sequence[pa.DataType]
    ) -> tuple[list[np.generic], np.dtype[Any]]:
        """Checks the parameters. Returns the converted arguments and the row count's type."""
        first, after = len(types), len(types) + len(self.arguments)
        if len(parameters) != after + len(self.outputs) + 1:
            raise UsageError(
                f"{self.name} has {len(parameters)} parameters, but the step gives it {first} "
                f"inputs, {len(self.arguments)} arguments, {len(self.outputs)} outputs and the "
                "count of rows"
            )

        def mismatch(position: int, wanted: str) -> UsageError:
            found = parameters[position]
            return UsageError(f"parameter {position + 1} of {self.name} is {found}, but {wanted}")

        pointers = [
            (k, _TO_READ, *pair) for k, pair in enumerate(zip(self.inputs, types, strict=True))
        ]
        pointers += [(k, _TO_WRITE, f.name, f.type) for k, f in enumerate(self.outputs, after)]
        for position, passing, name, kind in pointers:
            found, (dtype, shape) = parameters[position], element_layout(kind)
            # A struct, such as float4 or __half, can stand for a whole row or for a float16.
            sizes = dtype.itemsize, dtype.itemsize * math.prod(shape)
            is_opaque = found.dtype is None and (dtype == "f2" or found.whole > dtype.itemsize)
            fits = found.whole in sizes and (
                is_opaque or (found.dtype is not None and found.dtype == dtype)
            )
            if found.passing != passing or not fits:
                declared = _declared(passing, spelling.spelt(dtype))
                raise mismatch(position, f"column {name!r} of {kind} needs {declared}")
        scalars = []
        for position, value in enumerate(self.arguments, first):
            found = parameters[position]
            try:
                if found.passing != _BY_VALUE or found.dtype is None or found.whole != found.size:
                    raise UsageError
                scalars.append(fill_value(pa.from_numpy_dtype(found.dtype), value))
            except UsageError:
                raise mismatch(position, f"the argument is {value!r}") from None
        last = parameters[-1]
        if last.passing != _BY_VALUE or last.dtype is None or last.kind not in "iu":
            raise mismatch(len(parameters) - 1, "the last is the count of rows, a long long")
        return scalars, last.dtype


def output_type(text: str) -> pa.DataType:
    """Parses the type of an output, such as float64, date32 or float32[3]."""
    found = re.fullmatch(r"\s*(.*?)\s*(?:\[([0-9]{1,7})\])?\s*", text, re.DOTALL)
    assert found
    try:
        kind = pa.type_for_alias(found[1])
        element_layout(kind)
        if found[2] and not 0 < int(found[2]) <= MAX_LIST_SIZE:
            raise ValueError
    except ValueError:
        raise UsageError(
            f"{text[:80]!r} is not a type that a kernel can write, such as float64, int32, bool, "
            "date32, timestamp[us] or float32[3]"
        ) from None
    return pa.list_(kind, int(found[2])) if found[2] else kind


def program(source: str, name: str, template: Sequence[object]) -> str:
    kind = f"decltype({spelling.instance(name, template)})"
    return (
        f"{sources.load('compute/signature.cuh')}{source}\n"
        f'extern "C" __global__ void {_PROBE}(int* tailrace_words) {{\n'
        f"  tailrace_signature::TailraceSignature<{kind}>"
        f"::tailrace_write(tailrace_words, {_WORDS});\n"
        "}\n"
    )


@functools.lru_cache(64)
def _compiled(
    device: Device, source: str, name: str, template: tuple[object, ...]
) -> tuple[Kernel, list[_Parameter]]:
    """Compiles a kernel and finds its parameters' types, once on each worker."""
    instances = [(name, *template)] if template else []
    module = device.compile(program(source, name, template), instances=instances)
    words = device.zeros(_WORDS, np.int32)
    module.kernel(_PROBE).launch(words, elements=1, block=1)
    count, *found = device.download(words).tolist()
    passing, kinds, sizes, wholes = (found[k * count :][:count] for k in range(4))
    return module.kernel(name, *template), list(
        map(_Parameter, passing, map(chr, kinds), sizes, wholes)
    )


def _values(name: str, column: DeviceColumn) -> DeviceArray:
    if not column.children:
        return column.fill_null(0).tensor()
    try:
        return column.tensor()
    except UsageError:
        raise DataError(
            f"column {name!r} is a list with nulls, which a kernel cannot take"
        ) from None


def _typed(column: Column, kind: pa.DataType) -> DeviceColumn:
    """Gives a column its declared type, since dates and times were written as integers."""
    assert isinstance(column, DeviceColumn)
    children = [_typed(child, kind.value_type) for child in column.children]
    return DeviceColumn(column.device, kind, len(column), column.buffers, children)


def _declared(passing: int, name: str) -> str:
    return (name, f"const {name}*", f"{name}*")[passing]
