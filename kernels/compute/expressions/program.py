"""A step's expressions as a list of typed instructions, each using the results of earlier ones.

A value is null, a fault or an ordinary value. A fault spreads like a null, but CASE, COALESCE, AND
and OR drop one that their answer does not depend on. A fault that reaches a result is an error.

`operations/` has the table of what an instruction can do.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import pyarrow as pa

SATURATED = 10**38  # larger than any decimal


class Scaling(NamedTuple):
    """The detail of a "scale" instruction, which multiplies a count by a fraction."""

    multiplier: int = 1
    divisor: int = 1
    rounding: Literal["nearest", "floor", "ceil", "trunc"] = "nearest"  # a half goes away from 0
    # This is for comparisons: a value that is too large becomes SATURATED instead of a fault.
    saturates: bool = False


class Instruction(NamedTuple):
    """One operation on the results of earlier instructions, which `arguments` numbers."""

    operation: str
    type: pa.DataType
    arguments: tuple[int, ...] = ()
    detail: Any = None
    origin: str = ""  # its SQL, for messages


class Program(NamedTuple):
    """Instructions, and the numbers of those whose values are wanted."""

    instructions: tuple[Instruction, ...]
    results: tuple[int, ...]
    # These are the input columns that its SQL names. Folding can leave fewer in `columns`, but the
    # text means the same only in a table that has all of these.
    named: tuple[str, ...] = ()

    @property
    def columns(self) -> list[str]:
        """The input columns whose values it reads."""
        return [item.detail for item in self.instructions if item.operation == "column"]

    @property
    def types(self) -> list[pa.DataType]:
        return [self.instructions[result].type for result in self.results]

    def needed_for(self, terms: Iterable[int]) -> set[int]:
        """Returns the numbers of those instructions, and of all that they use."""
        used = set(terms)
        for term in reversed(range(len(self.instructions))):
            if term in used:
                used.update(self.instructions[term].arguments)
        return used

    def only(self, results: Sequence[int]) -> Program:
        """Returns a program for those results, without the instructions that they do not use."""
        places = {term: place for place, term in enumerate(sorted(self.needed_for(results)))}
        kept = (self.instructions[term] for term in places)
        moved = (item._replace(arguments=tuple(places[a] for a in item.arguments)) for item in kept)
        return Program(tuple(moved), tuple(places[term] for term in results), self.named)
