"""A `OnePass` as two kernels: `accumulate` reads the rows, and `write_states` lays out the result.

Literals come from the argument table, as in an expression's kernel.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from tailrace.kernels.columns.types import offset_width, storage_type
from tailrace.kernels.compute.aggregate import state
from tailrace.kernels.compute.aggregate.one_pass.plan import EXTREMES, Accumulator, Kind, OnePass
from tailrace.kernels.compute.expressions import codegen, kinds
from tailrace.kernels.compute.expressions.kinds import Family
from tailrace.kernels.compute.expressions.operations.cuda_text import held_as, integer
from tailrace.kernels.runtime.compile import sources, spelling

BLOCK = 512
MOST_GROUPS = 1024
_SLOT_BITS = 11
_SLOTS = 1 << _SLOT_BITS
_CELLS_BYTES = 46 << 10  # with the hash table, a block's shared memory stays within 64 KiB
_CROWDED_GROUPS = 8
_FLOAT_PLACES = 2046 // state.DIGIT_BITS + state.DIGITS

_KERNELS = """{constants}
{includes}
#include "compute/aggregate/one_pass/pass.cuh"

struct Inputs {{
  View columns[{columns}];
}};

extern "C" __global__ void __launch_bounds__(BLOCK, 2)
accumulate(const Inputs inputs, const u64* __restrict__ table, u32 rows, Totals* totals) {{
  extern __shared__ u32 memory[];
  Staged& staged = *reinterpret_cast<Staged*>(memory);
  const Literals literals{{table}};
{functions}
  const auto visit = [&](u32 i, bool is_survey) {{
{phases}
    return into_cell(staged, i, {key}, key_at, [&](Cell cell) {{
      if (is_survey) {{
{surveys}
        return;
      }}
      cell.count(0);
{adds}
    }});
  }};
  one_pass(staged, *totals, rows, key_at, visit, [&](Cell cell, i64* total) {{
{flushes}
  }});
}}

// `out` starts as zeros. It has the leaders and then each measure, with `room` for so many groups.
extern "C" __global__ void write_states(const Totals* totals, i64* out, u32 room) {{
  const u32 group = global_thread();
  if (group >= totals->groups) return;
  const u32 slot = totals->slot_of_group[group], leader = totals->slots[slot] - 1;
  const i64* total = totals->of_slot[slot];
  out[group] = leader;
{writes}
}}
"""


class Input(NamedTuple):
    """A column, as the kernel is compiled for it."""

    type: pa.DataType
    may_be_null: bool


class _Place(NamedTuple):
    """Words in a cell, in a total, and in the output for one group. measures.cuh explains them."""

    cell: int
    total: int
    out: int


class Layout:
    """Where a pass's measures lie, and so how many groups a block has room for."""

    def __init__(self, plan: OnePass) -> None:
        self.starts = [_Place(1, 1, 1)]  # where each measure starts, and then where they end
        for accumulator in plan.accumulators:
            pairs = zip(self.starts[-1], _size(plan, accumulator), strict=True)
            self.starts.append(_Place(*map(sum, pairs)))
        words, room = self.starts[-1], _CELLS_BYTES // (8 * self.starts[-1].cell)
        self.crowded = min(_CROWDED_GROUPS if plan.keys else 1, room)
        # Copies take at most two thirds of the room, and there is no use for more than a warp's.
        spare = 2 * room // (3 * self.crowded) if room else 0
        self.copies = min(max(1 << spare.bit_length() >> 1, 1), 32)
        extra = self.crowded * (self.copies - 1)
        self.most_groups = min(room - extra, MOST_GROUPS if plan.keys else 1)
        self.cells = self.most_groups + extra
        self.staged_bytes = 4 + 6 * _SLOTS + 4 * self.most_groups + 8 * words.cell * self.cells
        self.totals_bytes = 8 + 8 * _SLOTS * (1 + words.total)


def source(plan: OnePass, inputs: Sequence[Input]) -> str:
    """Generates the kernels' source. `inputs` describes each of the plan's `columns`."""
    layout, speller = Layout(plan), _Speller(plan, inputs)
    key = f"key_of({', '.join(f'v{term}' for term in plan.keys)})"
    functions = speller.function("key_at", plan.keys, key)
    surveys, adds, flushes, writes = [], [], [], []
    for k, (accumulator, at) in enumerate(zip(plan.accumulators, layout.starts, strict=False)):
        kind, terms, _ = accumulator
        name = _template(plan, accumulator, at)
        words = layout.starts[k + 1].out - at.out
        add = ["cell", " && ".join(f"v{term}.valid" for term in terms) or "true"]
        add += [] if kind is Kind.COUNT else [f"v{terms[0]}.x"]
        flush, write = ["cell", "total"], ["total", f"out + {at.out} * room + {words} * group"]
        if kind in EXTREMES:
            functions += speller.function(f"value_{k}_at", terms[:1], add[-1])
            add += ["i", f"value_{k}_at"]
            flush.append(f"value_{k}_at")
            write.append("leader")
        if kind is Kind.FLOAT_SUM:
            surveys.append(f"{name}::survey({', '.join(add)});")
        adds.append(f"{name}::add({', '.join(add)});")
        flushes.append(f"{name}::flush({', '.join(flush)});")
        writes.append(f"{name}::write({', '.join(write)});")
    return sources.expand(
        _KERNELS.format(
            constants=_constants(layout, has_float_sums=bool(surveys)),
            includes=codegen.includes(plan.program),
            columns=max(len(inputs), 1),
            functions=_indented(functions, 2),
            phases=_indented(speller.phases(), 4),
            key=key,
            surveys=_indented(surveys, 8),
            adds=_indented(adds, 6),
            flushes=_indented(flushes, 4),
            writes=_indented(writes, 2),
        )
    )


class _Speller:
    """Generates the lines that compute terms for the row `i`."""

    def __init__(self, plan: OnePass, inputs: Sequence[Input]) -> None:
        self._plan, self._inputs = plan, inputs
        self._places = {name: place for place, name in enumerate(plan.columns)}

    def function(self, name: str, terms: Sequence[int], result: str) -> list[str]:
        body = [*self._lines(self._plan.program.needed_for(terms)), f"return {result};"]
        return [f"const auto {name} = [&](u32 i) {{", *(f"  {line}" for line in body), "};"]

    def phases(self) -> Iterator[str]:
        """Yields the phases' code, which fetches a column only for the rows that need it."""
        done: set[int] = set()
        for phase in self._plan.phases:
            yield from self._lines(due := self._plan.program.needed_for(phase.terms) - done)
            done |= due
            if faults := " | ".join(f"v{term}.fault" for term in sorted({*phase.terms})):
                yield f"if ({faults}) return Visit::give_up;"
            if phase.condition is not None:
                yield f"if (!v{phase.condition}.x) return Visit::done;"

    def _lines(self, terms: Iterable[int]) -> Iterator[str]:
        items, ordered = self._plan.program.instructions, sorted(terms)
        columns = [term for term in ordered if items[term].operation == "column"]
        for term in columns:
            place = self._places[items[term].detail]
            yield f"const auto x{term} = {_fetch(place, self._inputs[place].type)};"
        for term in ordered:
            value = self._column(term) if term in columns else self._operation(term)
            yield f"const Value<{held_as(items[term].type)}> v{term} = {value};"

    def _operation(self, term: int) -> str:
        return codegen.operation(self._plan.program, term, details_at=0)

    def _column(self, term: int) -> str:
        item = self._plan.program.instructions[term]
        place = self._places[item.detail]
        is_valid = f"inputs.columns[{place}].is_valid(i)"
        arguments = [f"x{term}", is_valid if self._inputs[place].may_be_null else "true"]
        if pa.types.is_decimal(item.type) and kinds.family(item.type) is Family.EXACT:
            arguments.append(integer(kinds.bounds(item.type)[1]))
        return f"fetched<{held_as(item.type)}>({', '.join(arguments)})"


def _fetch(place: int, stored: pa.DataType) -> str:
    view = f"inputs.columns[{place}]"
    if kinds.family(stored) is Family.TEXT:
        return f"text_at<u{8 * offset_width(storage_type(stored))}>({view}, i)"
    return codegen.stored_value(view, stored)


def _digits(plan: OnePass, accumulator: Accumulator) -> int:
    """Returns how many digits the values of an exact sum can have."""
    kind = plan.program.instructions[accumulator.terms[0]].type
    largest = 1 if pa.types.is_null(kind) else max(map(abs, kinds.bounds(kind)))
    return -(-largest.bit_length() // state.DIGIT_BITS)


def _size(plan: OnePass, accumulator: Accumulator) -> _Place:
    if accumulator.kind is Kind.EXACT_SUM:
        words = 1 + _digits(plan, accumulator)
        return _Place(words, words, state.WORDS)
    if accumulator.kind is Kind.FLOAT_SUM:
        return _Place(2 + state.DIGITS, state.FIRST_DIGIT + _FLOAT_PLACES, state.WORDS)
    return _Place(1, 1, 1)


def _template(plan: OnePass, accumulator: Accumulator, at: _Place) -> str:
    kind, places = accumulator.kind, f"{at.cell}, {at.total}"
    if kind is Kind.EXACT_SUM:
        return f"ExactSum<{places}, {_digits(plan, accumulator)}>"
    if kind in EXTREMES:
        return f"Extreme<{places}, {spelling.spelt(kind is Kind.LEAST)}>"
    return f"{'Count' if kind is Kind.COUNT else 'FloatSum'}<{places}>"


def _constants(layout: Layout, has_float_sums: bool) -> str:
    values = {
        "BLOCK": BLOCK,
        "SLOT_BITS": _SLOT_BITS,
        "MOST_GROUPS": layout.most_groups,
        "CROWDED": layout.crowded,
        "COPIES": layout.copies,
        "CELLS": layout.cells,
        "CELL_WORDS": layout.starts[-1].cell,
        "TOTAL_WORDS": layout.starts[-1].total,
        "STAGED_BYTES": layout.staged_bytes,
        "TOTALS_BYTES": layout.totals_bytes,
        "HAS_FLOAT_SUMS": int(has_float_sums),
    }
    own = (f"constexpr unsigned {name} = {value};" for name, value in values.items())
    return "\n".join([*spelling.constants(state), *own])


def _indented(lines: Iterable[str], spaces: int) -> str:
    return "\n".join(" " * spaces + line for line in lines)
