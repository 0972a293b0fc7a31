"""Joins the programs of some steps and of the aggregate after them, if one kernel can run them."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from tailrace.kernels.compute.aggregate import measures
from tailrace.kernels.compute.aggregate.plan import Aggregation, Measure
from tailrace.kernels.compute.expressions import kinds
from tailrace.kernels.compute.expressions.builder import MAX_INSTRUCTIONS
from tailrace.kernels.compute.expressions.kinds import Family
from tailrace.kernels.compute.expressions.operations import operations_of
from tailrace.kernels.compute.expressions.parts import reaches_inside
from tailrace.kernels.compute.expressions.program import Instruction, Program


class RowProgram(NamedTuple):
    """All that a step does to the values of a row."""

    program: Program
    # The names of its results; None if its one result is a filter's condition.
    names: tuple[str, ...] | None

    @classmethod
    def renaming(cls, pairs: Sequence[tuple[str, str]], given: pa.Schema) -> RowProgram:
        """Makes a program that only renames. Each pair is a column's old and new name."""
        items = tuple(_column(old, given) for old, _ in pairs)
        return cls(Program(items, tuple(range(len(items)))), tuple(new for _, new in pairs))


class Phase(NamedTuple):
    """What is computed for the rows that the filters before it have kept."""

    terms: tuple[int, ...]  # a fault in any of them ends the pass
    condition: int | None  # which rows go on; the last phase has none


class Kind(enum.Enum):
    """The measures that `measures.cuh` has."""

    COUNT = enum.auto()
    EXACT_SUM = enum.auto()
    FLOAT_SUM = enum.auto()
    LEAST = enum.auto()
    GREATEST = enum.auto()


EXTREMES = (Kind.LEAST, Kind.GREATEST)


class Accumulator(NamedTuple):
    """How one measure is made."""

    kind: Kind
    # These are its argument and then its masks. A row counts only if all are valid. count(*) has
    # none.
    terms: tuple[int, ...]
    type: pa.DataType | None  # the type of its argument


class OnePass(NamedTuple):
    """One program over the first step's input, and what its terms are for."""

    program: Program
    phases: tuple[Phase, ...]
    keys: tuple[int, ...]
    accumulators: tuple[Accumulator, ...]

    @property
    def columns(self) -> list[str]:
        """The input columns that it reads, which leaves out those that steps only pass on."""
        return self.program.only([term for phase in self.phases for term in phase.terms]).columns


def plan_one_pass(
    steps: Sequence[RowProgram], aggregation: Aggregation, given: pa.Schema
) -> OnePass | None:
    """Joins the programs, or returns None if one kernel cannot run them.

    `given` is the schema of the first step's input.
    """
    programs = [*(step.program for step in steps), aggregation.arguments]
    measure_kinds = list(map(_kind_of, aggregation.measures))
    if None in measure_kinds or not all(map(_needs_only_columns, programs)):
        return None
    chain, phases = _Chain(given), []
    for program, names in steps:
        results = chain.append(program)
        if names is None:
            phases.append(Phase((*chain.take_computed(), *results), results[0]))
        else:
            chain.named.update(zip(names, results, strict=True))
    results = chain.append(aggregation.arguments)
    keys = tuple(
        chain.column(key.field.name) if key.result is None else results[key.result]
        for key in aggregation.keys
    )
    phases.append(Phase((*chain.take_computed(), *keys, *results), None))
    accumulators = []
    for kind, measure in zip(measure_kinds, aggregation.measures, strict=True):
        assert kind
        terms = tuple(results[k] for result, masks in measure.arguments for k in (result, *masks))
        accumulators.append(Accumulator(kind, terms, measure.types[0] if terms else None))
    if len(chain.items) > MAX_INSTRUCTIONS or not all(
        _is_compared_exactly(key.field.type) for key in aggregation.keys
    ):
        return None
    return OnePass(Program(tuple(chain.items), ()), tuple(phases), keys, tuple(accumulators))


class _Chain:
    """Concatenates programs. A column that an earlier program made refers to its term there."""

    def __init__(self, given: pa.Schema) -> None:
        self.items: list[Instruction] = []
        self.named: dict[str, int] = {}
        self._given = given
        self._computed: list[int] = []

    def append(self, program: Program) -> list[int]:
        """Appends a program, and returns the terms of its results."""
        terms: list[int] = []
        for item in program.instructions:
            if item.operation == "column":
                terms.append(self.column(item.detail))
                assert self.items[terms[-1]].type == item.type
            else:
                self.items.append(item._replace(arguments=tuple(terms[k] for k in item.arguments)))
                terms.append(len(self.items) - 1)
        # A step passes a bare column on without looking at it.
        self._computed += [
            terms[k] for k in program.results if program.instructions[k].operation != "column"
        ]
        return [terms[k] for k in program.results]

    def column(self, name: str) -> int:
        if name not in self.named:
            self.named[name] = len(self.items)
            self.items.append(_column(name, self._given))
        return self.named[name]

    def take_computed(self) -> list[int]:
        """Returns the results that have been appended since this was last called."""
        computed, self._computed = self._computed, []
        return computed


def _column(name: str, given: pa.Schema) -> Instruction:
    return Instruction("column", kinds.computed_type(given.field(name).type), detail=name)


def _kind_of(measure: Measure) -> Kind | None:
    if measure.accumulate is measures.count:
        return Kind.COUNT
    given = measure.types[0]
    if measure.accumulate is measures.total and kinds.family(given) is not Family.OTHER:
        return Kind.FLOAT_SUM if pa.types.is_floating(given) else Kind.EXACT_SUM
    if measure.accumulate in (measures.least, measures.greatest) and _is_compared_exactly(given):
        return Kind.LEAST if measure.accumulate is measures.least else Kind.GREATEST
    return None


def _needs_only_columns(program: Program) -> bool:
    """Whether it needs neither scratch for text nor nested parts, which one pass lacks."""
    return not (reaches_inside(program) or any(row.builds_text for row in operations_of(program)))


def _is_compared_exactly(kind: pa.DataType) -> bool:
    """Whether an expression holds such a value with all its bits."""
    return kinds.family(kind) not in (Family.NULL, Family.OTHER) and kind != pa.float16()
