"""Launches `moments.cu`."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from tailrace.kernels.moments import rule
from tailrace.kernels.moments.inputs import Numbers
from tailrace.kernels.runtime import sources
from tailrace.kernels.runtime.device import Device, DeviceArray

_BLOCK = 128
OPTIONS = ("--fmad=false", f"-DBLOCK={_BLOCK}u")
_SHARED = ("REACH", "SCALE", "SEMI_AXIS", "LOG_SEMI_AXIS", "LOG_NEGLIGIBLE", "LOG_UNDERFLOW")


@functools.cache
def source(max_degree: int) -> str:
    nodes, weights, budget = rule.rule_for(max_degree)
    reals = {"BUDGET": budget} | {name: getattr(rule, name) for name in _SHARED}
    integers = {
        "MAX_DEGREE": max_degree,
        "NODE_PAIRS": len(nodes),
        "MAX_HALVINGS": rule.MAX_HALVINGS,
    }
    integers |= {member.name: member.value for member in (*rule.Status, *rule.Branch)}
    lines = [
        *(f"constexpr double {name} = {value!r};" for name, value in reals.items()),
        *(f"constexpr int {name} = {value};" for name, value in integers.items()),
        *(
            f"__constant__ const double {name}[] = {{{', '.join(map(repr, table.tolist()))}}};"
            for name, table in (("NODES", nodes), ("WEIGHTS", weights))
        ),
    ]
    return "\n".join([*lines, sources.load("moments/moments.cu")])


def compute(
    device: Device, inputs: Sequence[Numbers], max_degree: int, by_column: bool
) -> tuple[DeviceArray, DeviceArray]:
    """The moments as [cell, degree] or, `by_column`, as [degree, cell]; and the statuses."""
    count = len(inputs[0].array)
    # Arrow wants each column's buffer aligned.
    column_stride = -(-count // 8) * 8 if by_column else 0
    shape = (max_degree + 1, column_stride) if by_column else (count, max_degree + 1)
    values, status = device.empty(shape, np.float64), device.empty(count)
    if count:
        table = device.upload(np.array([_describe(device, numbers) for numbers in inputs]))
        kernel = device.compile(source(max_degree), OPTIONS).kernel("moments")
        kernel.launch(
            *(table, np.uint32(len(inputs) > 6), np.uint64(count)),
            *(values, np.uint64(column_stride), status),
            grid=-(-count // _BLOCK),
            block=_BLOCK,
        )
    return values[:, :count] if by_column else values, status


def _describe(device: Device, numbers: Numbers) -> list[int]:
    array, validity = numbers
    bitmap = 0 if validity is None else device.address(validity)
    return [device.address(array), array.strides[0], bitmap, ord(array.dtype.kind), array.itemsize]
