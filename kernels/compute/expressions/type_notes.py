"""Where a decimal's type in Arrow hides something that DuckDB's type for it would show."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa

from tailrace.kernels.compute.expressions import kinds
from tailrace.kernels.compute.expressions.program import Instruction


class TypeNotes:
    """Marks on terms, which pass on to the decimals that are computed from them."""

    def __init__(self) -> None:
        # These are integers beyond 64 bits, DuckDB's HUGEINT, which `//` divides as integers.
        self.wide_integers: set[int] = set()
        # DuckDB counts the zero of `0.5` as a digit, and so writes "0.5" as its text and not ".5".
        self.leading_zeros: set[int] = set()

    def has(self, term: int) -> bool:
        return term in self.wide_integers or term in self.leading_zeros

    def forget(self, term: int) -> None:
        self.wide_integers.discard(term)
        self.leading_zeros.discard(term)

    def note_literal(self, term: int, text: str, kind: pa.DataType) -> None:
        if pa.types.is_decimal(kind) and "." not in text:
            self.wide_integers.add(term)
        elif pa.types.is_decimal(kind) and text.lstrip("-").startswith("0"):
            self.leading_zeros.add(term)

    def inherit(self, term: int, item: Instruction, arguments: Sequence[Instruction]) -> None:
        """Passes notes to a new term. `arguments` are the instructions that `item` uses."""
        if not pa.types.is_decimal(item.type):
            return
        if self.leading_zeros.intersection(item.arguments):
            self.leading_zeros.add(term)
        are_whole = [
            pa.types.is_integer(argument.type) or number in self.wide_integers
            for number, argument in zip(item.arguments, arguments, strict=True)
            if kinds.family(argument.type) in kinds.NUMBERS
            and (argument.operation, argument.detail) != ("literal", None)
        ]
        if are_whole and all(are_whole) and not item.type.scale:
            self.wide_integers.add(term)
