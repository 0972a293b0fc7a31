"""A tape: what a parser computes from some chunks' metadata, as a list of instructions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.runtime.jit import c_function
from tailrace.kernels.runtime.pointers import address_of
from tailrace.kernels.storage.refusals import Refused, require
from tailrace.kernels.storage.source import Bytes, ByteSource
from tailrace.kernels.vortex.container.protobuf import MALFORMED
from tailrace.kernels.vortex.container.trees import CHUNK_ROWS, FIRST_BUFFER, FIRST_NODE
from tailrace.kernels.vortex.recipes import instructions as op
from tailrace.kernels.vortex.recipes.instructions import INSTRUCTION_WORDS, follow

_NO_BYTES, _NO_TABLE = np.empty(0, np.uint8), np.zeros((CHUNK_ROWS, 1), np.int64)
_FIRST_ROOM = 64


class Inputs(NamedTuple):
    """What instructions read. The three tables are those of `trees.flatten_arrays`."""

    data: Bytes
    chunks: Ints = _NO_TABLE
    nodes: Ints = _NO_TABLE
    buffers: Ints = _NO_TABLE
    source: ByteSource | None = None


@dataclass(frozen=True, eq=False)
class Listing:
    """A call of a Python function, for a result that is more than one word for each chunk.

    In a recipe's tree it stands for that result, as a `Traced` does for a register.
    """

    function: Callable[[Inputs, Ints, Ints], Any]  # it takes the inputs, members and arguments
    registers: Ints  # those that hold its arguments

    def of(self, inputs: Inputs, members: Ints, all_registers: Ints) -> Any:
        return self.function(inputs, members, all_registers.take(self.registers, 0))


class Machine:
    """Follows instructions for some chunks."""

    fetched = _NO_BYTES

    def __init__(self, inputs: Inputs, members: Ints, registers: Ints) -> None:
        """`members` are the chunks, among those of the inputs' tables."""
        self.inputs, self.members, self.registers = inputs, members, registers

    def run(self, code: Ints, at: int) -> int:
        """Runs the code from `at` on.

        Returns the place of an unmet EXPECT, or the code's length.
        """
        data, chunks, nodes, buffers, source = self.inputs
        members, registers = self.members, self.registers
        words = np.empty(op.MACHINE_WORDS, np.int64)
        words[: op.FETCHED] = (
            address_of(registers),
            address_of(members),
            len(members),
            address_of(data),
            len(data),
        )
        tables = chunks[FIRST_NODE], chunks[FIRST_BUFFER], nodes, buffers
        words[op.FIRST_NODES :] = list(map(address_of, tables))
        while True:
            words[op.FETCHED] = address_of(self.fetched)
            at = c_function(follow).call_briefly(address_of(words), address_of(code), at, len(code))
            require(at != op.IS_MALFORMED, MALFORMED)
            if at == len(code) or code[at, 0] != op.FETCH:
                return at
            offsets, sizes = registers[code[at, 1:3]]
            more, ends = cast(ByteSource, source).gather(offsets, sizes)
            registers[at] = ends - sizes + (len(data) + len(self.fetched))
            self.fetched, at = np.concatenate((self.fetched, more)), at + 1


class Tape:
    """Records instructions, and follows them whenever Python needs an answer.

    It can be followed again for other chunks, unless Python has seen or given their values.
    """

    def __init__(self, inputs: Inputs, members: Ints) -> None:
        self.machine = Machine(inputs, members, np.empty((_FIRST_ROOM, len(members)), np.int64))
        self.is_repeatable = True
        self.listed: dict[Listing, Any] = {}  # with their results for these chunks
        self._code, self._count, self._followed = _room_for(_FIRST_ROOM), 0, 0
        self._numbers: dict[tuple[int, int, int, int], int] = {}
        self._problems: dict[int, str] = {}
        self._answers: dict[int, bool] = {}

    @property
    def code(self) -> Ints:
        return self._code[: self._count]

    def record(self, operation: int, a: int = 0, b: int = 0, c: int = 0) -> Ints:
        """Adds an instruction, unless the tape has it already, and gives its result's stand-in."""
        instruction = operation, a, b, c
        if instruction not in self._numbers:
            self._numbers[instruction] = self._append(*instruction)
        return cast(Ints, Traced(self, self._numbers[instruction]))

    def given(self, values: Ints) -> Ints:
        """Puts values in a new register. Whoever follows the tape again must fill it too."""
        register = self._append(op.GIVEN)
        self.machine.registers[register] = values
        return cast(Ints, Traced(self, register))

    def register_of(self, value: Any) -> int:
        if isinstance(value, np.ndarray):
            value, self.is_repeatable = self.given(value), False
        elif not isinstance(value, Traced):
            value = self.record(op.CONSTANT, value)
        return cast(Traced, value).register

    def look_up(self, table: Sequence[int], index: Ints) -> Ints:
        """For each chunk, an entry of a constant table. The index must have been checked."""
        register = self.register_of(index)
        first, *_ = [self._append(op.GIVEN, entry) for entry in table]
        return self.record(op.LOOK_UP, register, first)

    def list_by(
        self, function: Callable[[Inputs, Ints, Ints], Any], values: Sequence[Ints]
    ) -> Listing:
        """Calls the function now. Whoever follows the tape again must call it too."""
        listing = Listing(function, np.array([*map(self.register_of, values)]))
        machine = self.machine
        self.catch_up()
        # If it raises, the outcome depends on more than the tape, so no recipe may be kept.
        was_repeatable, self.is_repeatable = self.is_repeatable, False
        self.listed[listing] = listing.of(machine.inputs, machine.members, machine.registers)
        self.is_repeatable = was_repeatable
        return listing

    def require(self, register: int, problem: str) -> None:
        """Records a check. If a chunk fails it, `Refused` is raised before any later answer."""
        if not self._answers.get(register):
            self._answers[register] = True
            self._problems[self._append(op.EXPECT, register, 1)] = problem

    def holds(self, register: int) -> bool:
        """Whether a register is true for all chunks. The recipe will serve only the same answer."""
        if register not in self._answers:
            at = self._append(op.EXPECT, register, 1)
            self._code[at, 2] = self._answers[register] = self.catch_up()
        return self._answers[register]

    def values(self, register: int) -> Ints:
        self.catch_up()
        found: Ints = self.machine.registers[register]
        return found

    def catch_up(self) -> bool:
        """Follows the new instructions. Returns false if the last is a question, answered no."""
        if self._followed == self._count:
            return True
        stop = self.machine.run(self.code, self._followed)
        if stop in self._problems:
            raise Refused(self._problems[stop])
        self._followed = self._count
        return stop == self._count

    def close(self) -> None:
        """Lets go of the chunks, since a remembered tree still refers to its tape."""
        vars(self).clear()

    def _append(self, operation: int, a: int = 0, b: int = 0, c: int = 0) -> int:
        at, machine = self._count, self.machine
        if at == len(self._code):
            self._code = np.concatenate((self._code, _room_for(at)))
            machine.registers = np.concatenate((machine.registers, machine.registers))
        self._code[at], self._count = (operation, a, b, c), at + 1
        return at


def _room_for(instructions: int) -> Ints:
    return np.empty((instructions, INSTRUCTION_WORDS), np.int64)


def _operator(operation: int, is_swapped: bool = False) -> Callable[[Traced, Any], Any]:
    def apply(self: Traced, other: Any) -> Any:
        a, b = self.register, self.tape.register_of(other)
        return self.tape.record(operation, *((b, a) if is_swapped else (a, b)))

    return apply


class Traced:
    """It stands for an array with a 64-bit integer for each chunk, and is annotated as `Ints`.

    Its operators add instructions to its tape. Comparisons give 0 or 1, and as a condition it asks
    whether all chunks have a value other than 0. `np.asarray` gives the values themselves, at the
    price that the tape serves no other chunks.
    """

    __slots__ = ("register", "tape")
    __array_ufunc__ = None  # an array leaves its operators to ours

    def __init__(self, tape: Tape, register: int) -> None:
        self.tape, self.register = tape, register

    __add__ = __radd__ = _operator(op.ADD)
    __sub__, __rsub__ = _operator(op.SUBTRACT), _operator(op.SUBTRACT, is_swapped=True)
    __mul__ = __rmul__ = _operator(op.MULTIPLY)
    __and__ = __rand__ = _operator(op.AND)
    __or__ = __ror__ = _operator(op.OR)
    __xor__, __rshift__ = _operator(op.XOR), _operator(op.SHIFT_RIGHT)
    __le__, __ge__ = _operator(op.AT_MOST), _operator(op.AT_MOST, is_swapped=True)
    __eq__ = _operator(op.EQUAL)

    def __ne__(self, other: Any) -> Any:
        return (self == other) == 0

    def __lt__(self, other: Any) -> Any:
        return (self >= other) == 0

    def __gt__(self, other: Any) -> Any:
        return (self <= other) == 0

    def __floordiv__(self, power_of_two: int) -> Any:
        assert power_of_two.bit_count() == 1
        return self >> power_of_two.bit_length() - 1

    def __mod__(self, power_of_two: int) -> Any:
        assert power_of_two.bit_count() == 1
        return self & power_of_two - 1

    def __bool__(self) -> bool:
        return self.tape.holds(self.register)

    def __array__(self, *_: object, **__: object) -> Ints:
        self.tape.is_repeatable = False
        return self.tape.values(self.register)
