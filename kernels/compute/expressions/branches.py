"""Keeps rows from building huge text in a branch of CASE that they do not take.

Every instruction runs for every row. That is harmless where the cost is bounded by the input, but
`CASE WHEN n < 100 THEN repeat(s, n) END` must not take memory for its other rows.
"""

from __future__ import annotations

from typing import TypeAlias

from tailrace.kernels.compute.expressions.operations.text import GROWING
from tailrace.kernels.compute.expressions.program import Instruction, Program

# A branch is a condition's term, and whether this is the side on which it is true.
Branch: TypeAlias = tuple[int, bool]


def guarded(program: Program) -> Program:
    """Makes the input of each `GROWING` operation null in the rows that do not use its result."""
    if not any(item.operation in GROWING for item in program.instructions):
        return program
    items: list[Instruction] = []
    places: list[int] = []

    def add(item: Instruction) -> int:
        items.append(item)
        return len(items) - 1

    for term, (item, around) in enumerate(
        zip(program.instructions, _branches(program), strict=True)
    ):
        arguments = [places[argument] for argument in item.arguments]
        for condition, is_true in sorted(around or ()) if item.operation in GROWING else ():
            if condition < term:
                kind = items[arguments[0]].type
                sides = [arguments[0], add(Instruction("literal", kind))]
                choice = places[condition], *(sides if is_true else sides[::-1])
                arguments[0] = add(Instruction("if", kind, choice))
        places.append(add(item._replace(arguments=tuple(arguments))))
    results = tuple(places[term] for term in program.results)
    return program._replace(instructions=tuple(items), results=results)


def _branches(program: Program) -> list[frozenset[Branch] | None]:
    """Finds, for each term, the branches that all its uses lie in, or None if it has no use."""
    found: list[frozenset[Branch] | None] = [None] * len(program.instructions)
    for term in program.results:
        found[term] = frozenset()
    for term, item in reversed(list(enumerate(program.instructions))):
        if (outer := found[term]) is None:
            continue
        for place, argument in enumerate(item.arguments):
            is_branch = item.operation == "if" and place > 0
            inner = outer | {(item.arguments[0], place == 1)} if is_branch else outer
            known = found[argument]
            found[argument] = inner if known is None else known & inner
    return found
