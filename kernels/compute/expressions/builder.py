"""Builds a program from typed operations. A term is the number of its instruction."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, Literal

import pyarrow as pa

from tailrace.kernels.compute.expressions import cpu, kinds, literals
from tailrace.kernels.compute.expressions.kinds import COUNTED, NUMBERS, Family
from tailrace.kernels.compute.expressions.operations import OPERATIONS
from tailrace.kernels.compute.expressions.operations.powers_of_ten import powers_of_ten
from tailrace.kernels.compute.expressions.program import SATURATED, Instruction, Program, Scaling
from tailrace.kernels.compute.expressions.type_notes import TypeNotes
from tailrace.kernels.errors import UsageError

MAX_INSTRUCTIONS = 4000
BOOL, DOUBLE = pa.bool_(), pa.float64()
_WIDEST = pa.decimal128(kinds.MAX_DIGITS)
_READERS = {
    Family.EXACT: "from_text",
    Family.FLOAT: "float_from_text",
    Family.BOOL: "truth_from_text",
}


class Builder:
    """Collects instructions. It checks and casts types, folds constants, and shares repeats."""

    def __init__(self) -> None:
        self.origin = ""  # the SQL that is being built
        self.named: list[str] = []  # the input columns that the SQL has named
        self.notes = TypeNotes()
        self._instructions: list[Instruction] = []
        self._known: dict[tuple[Any, ...], int] = {}

    def finish(self, results: Sequence[int]) -> Program:
        """Returns the program, without the instructions that the results do not use."""
        whole = Program(tuple(self._instructions), (), tuple(dict.fromkeys(self.named)))
        program = whole.only(results)
        if len(program.instructions) > MAX_INSTRUCTIONS:
            raise UsageError(f"a step's expressions may have {MAX_INSTRUCTIONS:,} operations")
        return program

    def emit(
        self, operation: str, *terms: int, detail: Any = None, to: pa.DataType | None = None
    ) -> int:
        """Adds an instruction and returns its term. Its type is `to`, or else follows the rule."""
        kind = to
        if kind is None:
            type_rule = OPERATIONS[operation].type_rule
            assert type_rule, f"{operation} must be told its type"
            kind = type_rule([self.type(term) for term in terms])
        instruction = Instruction(operation, kind, terms, detail, self.origin)
        arguments = list(map(self.instruction, terms))
        is_constant = terms and all(map(self.is_literal, terms))
        term = self._add(cpu.folded(instruction, arguments) if is_constant else instruction)
        self.notes.inherit(term, instruction, arguments)
        return term

    def _add(self, item: Instruction) -> int:
        term = len(self._instructions)
        # Equal literals stay apart, so that a kernel's source does not depend on their values.
        if item.operation != "literal":
            key = item.operation, str(item.type), item.arguments, repr(item.detail)
            term = self._known.setdefault(key, term)
        if term == len(self._instructions):
            self._instructions.append(item)
        return term

    def unfolded(self, term: int) -> int:
        """Hides a literal from constant folding, so that it is treated like a column."""
        arguments = self.literal(1, BOOL), term, term
        return self._add(Instruction("if", self.type(term), arguments, None, self.origin))

    def literal(self, value: Any, kind: pa.DataType) -> int:
        return self.emit("literal", detail=value, to=kind)

    def instruction(self, term: int) -> Instruction:
        return self._instructions[term]

    def type(self, term: int) -> pa.DataType:
        return self._instructions[term].type

    def family(self, term: int) -> Family:
        return kinds.family(self.type(term))

    def is_literal(self, term: int) -> bool:
        return self._instructions[term].operation == "literal"

    def value(self, term: int) -> Any:
        """Returns a literal's value, or None for any other term."""
        return self._instructions[term].detail if self.is_literal(term) else None

    def refuse(self, problem: str) -> UsageError:
        return UsageError(f"in {self.origin}, {problem}")

    def require(self, term: int, families: Sequence[Family], wanted: str) -> None:
        if self.family(term) not in (*families, Family.NULL):
            raise self.refuse(f"{wanted} is needed, not {self.type(term)}")

    def truth(self, term: int) -> int:
        self.require(term, [Family.BOOL], "a condition")
        return self.cast(term, BOOL)

    def real(self, term: int) -> int:
        self.require(term, NUMBERS, "a number")
        return self.cast(term, DOUBLE)

    def cast(self, term: int, target: pa.DataType) -> int:
        kind, value = self.type(term), self.value(term)
        source, goal = kinds.family(kind), kinds.family(target)
        if kind == target:
            return term
        if source is Family.NULL:
            return self.literal(None, target)
        if source is Family.TEXT and value is not None:
            return self._cast_text_literal(term, target)
        if self.type(term) == pa.string() and goal in _READERS:
            return self.from_text(term, target)
        if source is Family.TEXT and target == pa.binary():
            return self.emit("if", self.literal(1, BOOL), term, term, to=target)
        if source in (Family.BOOL, *NUMBERS) and target == pa.string():
            return self._as_text(term)
        if source in NUMBERS and goal is Family.BOOL:
            return self.emit("not", self.compare("eq", term, self.literal(0, pa.int8())))
        if source is Family.EXACT and goal is Family.FLOAT and value is not None:
            nearest = self.literal(float(Fraction(value, 10 ** kinds.scale(kind))), DOUBLE)
            return self.cast(nearest, target)
        if source in (Family.BOOL, *NUMBERS) and goal is Family.FLOAT:
            return self.emit("to_float", term, to=target)
        if source is Family.FLOAT and goal is Family.EXACT:
            return self.emit("from_float", term, to=target)
        if source in COUNTED and goal is (Family.EXACT if source is Family.BOOL else source):
            return self.rescale(term, target, "nearest" if goal is Family.EXACT else "floor")
        raise self.refuse(f"{kind} cannot be cast to {target}")

    def _cast_text_literal(self, term: int, target: pa.DataType) -> int:
        """Reads the text as unquoted SQL or, failing that, as a column's text is read."""
        value, goal = self.value(term), kinds.family(target)
        if goal is Family.TEXT:
            return self.literal(value, target)
        try:
            number, kind = literals.from_text(value.decode(), target)
            would_round = goal is Family.EXACT and kind == DOUBLE
            if would_round and self.is_literal(read := self.from_text(term, target)):
                return read
            return self.cast(self.literal(number, kind), target)
        except UsageError:
            if goal in _READERS and self.is_literal(read := self.from_text(term, target)):
                return read
            raise

    def from_text(self, term: int, target: pa.DataType) -> int:
        """Parses text as a number or a boolean."""
        detail = powers_of_ten() if pa.types.is_floating(target) else None
        return self.emit(_READERS[kinds.family(target)], term, detail=detail, to=target)

    def _as_text(self, term: int) -> int:
        kind = self.type(term)
        if kind == BOOL:
            words = (self.literal(word, pa.string()) for word in (b"true", b"false", None))
            return self.choose([term, self.emit("not", term)], list(words))
        if pa.types.is_floating(kind):
            return self.emit("float_text", term, detail=powers_of_ten())
        has_whole = kinds.whole_digits(kind) > 0 or term in self.notes.leading_zeros
        return self.emit("count_text", term, detail=kinds.scale(kind) + has_whole)

    def rescale(
        self, term: int, target: pa.DataType, rounding: Literal["nearest", "floor", "ceil", "trunc"]
    ) -> int:
        ratio = Fraction(kinds.unit(self.type(term)), kinds.unit(target))
        return self.emit(
            "scale", term, detail=Scaling(*ratio.as_integer_ratio(), rounding), to=target
        )

    def common_type(self, terms: Sequence[int]) -> pa.DataType:
        """Finds one type for the terms.

        A literal takes the others' type if it fits, or if it is text and they are not.
        """
        found = pa.null()
        for term in sorted(
            terms, key=lambda t: (self.is_literal(t), self.family(t) is Family.TEXT)
        ):
            kind, value = self.type(term), self.value(term)
            if value is not None and not pa.types.is_null(found):
                if kinds.family(kind) is Family.TEXT:
                    if kinds.family(found) not in (*kinds.TEMPORAL, Family.TEXT):
                        raise self.refuse(f"{found} and text do not mix")
                    kind = literals.from_text(value.decode(), found)[1]
                    kind = found if self._is_whole(value.decode(), found) else kind
                elif pa.types.is_integer(kind) and pa.types.is_integer(found):
                    kind = found if kinds.holds(found, value, value) else kind
            merged = kinds.common_type(found, kind)
            if merged is None:
                raise self.refuse(f"{found} and {kind} do not mix")
            found = merged
        return found

    @staticmethod
    def _is_whole(text: str, kind: pa.DataType) -> bool:
        """Whether the text is a whole number of the type's unit."""
        if kinds.family(kind) is Family.TEXT:
            return True
        count, own = literals.from_text(text, kind)
        return bool(count * kinds.unit(own) % kinds.unit(kind) == 0)

    def comparable(self, terms: Sequence[int]) -> list[int]:
        """Brings terms to one representation for comparing, in a way that cannot raise a fault."""
        common = self.common_type(terms)
        if kinds.family(common) is Family.OTHER:
            raise self.refuse(f"values of {common} cannot be compared")
        if kinds.family(common) is Family.TEXT:
            return [self.cast(t, common) if self.family(t) is Family.NULL else t for t in terms]
        if kinds.family(common) not in COUNTED:
            return [self.cast(t, BOOL if pa.types.is_null(common) else common) for t in terms]
        return [self._count_of(term, common) for term in terms]

    def _count_of(self, term: int, common: pa.DataType) -> int:
        if self.family(term) is Family.TEXT:
            term = self.literal(*literals.from_text(self.value(term).decode(), common))
        if self.is_literal(term) and self.value(term) is None:
            return self.literal(None, pa.int64())
        if self.is_literal(term):
            count = self.value(term) * kinds.unit(self.type(term)) // kinds.unit(common)
            count = max(min(count, SATURATED), -SATURATED)
            narrow = kinds.holds(pa.int64(), count, count)
            return self.literal(count, pa.int64() if narrow else _WIDEST)
        ratio = kinds.unit(self.type(term)) // kinds.unit(common)
        if ratio == 1:
            return term
        return self.emit("scale", term, detail=Scaling(ratio, saturates=True), to=_WIDEST)

    def compare(self, operation: str, a: int, b: int) -> int:
        return self.emit(operation, *self.comparable([a, b]))

    def is_in(self, term: int, items: Sequence[int]) -> int:
        subject, *items = self.comparable([term, *items])
        tests = [self.emit("eq", subject, item) for item in items if self.value(item) is None]
        if values := {self.value(item) for item in items} - {None}:
            if self.family(subject) is Family.FLOAT:
                values = {value for value in values if not math.isnan(value)}
            tests.append(self.emit("in", subject, detail=tuple(sorted(values))))
        return self.join("or", tests or [self.literal(0, BOOL)])

    def join(self, operation: str, terms: Sequence[int]) -> int:
        result, *others = map(self.truth, terms)
        for other in others:
            result = self.emit(operation, result, other)
        return result

    def is_null(self, term: int) -> int:
        return self.emit("is_null", term)

    def choose(self, conditions: Sequence[int], values: Sequence[int]) -> int:
        """Builds a CASE: the value of the first true condition, or else the last value."""
        common = self.common_type(values)
        if kinds.family(common) is Family.OTHER:
            raise self.refuse(f"values of {common} cannot be chosen between")
        *earlier, result = (self.cast(value, common) for value in values)
        for condition, value in reversed(list(zip(conditions, earlier, strict=True))):
            result = self.emit("if", self.truth(condition), value, result)
        return result

    def arithmetic(self, operation: str, a: int, b: int) -> int:
        for term in (a, b):
            self.require(term, NUMBERS, "a number")
        common = self.common_type([a, b])
        common = pa.int32() if pa.types.is_null(common) else common
        if operation == "div" and not pa.types.is_floating(common):
            common = DOUBLE
        if not pa.types.is_decimal(common):
            return self.emit(operation, self.cast(a, common), self.cast(b, common))
        a, b = (self.cast(t, common) if self.family(t) is Family.NULL else t for t in (a, b))
        x, y = self.type(a), self.type(b)
        if operation == "mul":
            fraction = kinds.scale(x) + kinds.scale(y)
            if fraction > kinds.MAX_DIGITS:
                raise self.refuse(f"the product has over {kinds.MAX_DIGITS} decimal places")
            return self.emit("mul", a, b)
        return self.emit(operation, self.cast(a, common), self.cast(b, common))
