"""A shape that this process has parsed before, in any file, is not parsed in Python again.

Parsers never see a chunk's numbers. They compute with stand-ins, so what they do is recorded on a
tape, along with each check that they make and each answer that they are given. The tape and the
tree that they built are a *recipe*. For other chunks with the same encodings, compiled code follows
the tape. If every check passes and every answer is the same, the parsers would have built the same
tree, so only its numbers are filled in. If not, they run again, and raise or give another recipe.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from tailrace.kernels.decode.node import Node
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.runtime.host_scratch import ScratchTable
from tailrace.kernels.storage.refusals import Refused, Unsupported
from tailrace.kernels.vortex.recipes.tape import Inputs, Machine, Tape, Traced

# These limit what is remembered: the keys, the recipes for a key, and the instructions in a recipe.
_KEYS, _VARIANTS, _INSTRUCTIONS = 1024, 32, 1024
_REGISTERS = ScratchTable()


class Split(Exception):
    """The chunks differ in something that is compiled in. Group them by `keys` and start again."""

    def __init__(self, keys: Ints) -> None:
        self.keys = keys


Parsed: TypeAlias = Node | Split | Unsupported


class _Recipe(NamedTuple):
    """A tape's code, and what the parsers gave while it was recorded."""

    code: Ints
    pattern: Parsed  # it has stand-ins for numbers
    rows: Ints | None  # the registers of its `Node.words`; None if those are not all that it needs
    shared: int = 0  # how many of its first instructions the recipe before it has too

    def filled(self, registers: Ints) -> Parsed:
        pattern = self.pattern
        if self.rows is not None and isinstance(pattern, Node):
            return pattern.with_words(registers.take(self.rows, 0))
        if isinstance(pattern, Split):
            return Split(_filled(pattern.keys, registers))
        return cast(Parsed, _filled(pattern, registers))


class Recipes:
    """The recipes for one tree of encodings and one type, which expect different answers."""

    def __init__(self) -> None:
        # This holds the length of the longest code, and the recipes. Other threads see both change
        # at once.
        self._known: tuple[int, Sequence[_Recipe]] = 0, ()

    def repeated(self, inputs: Inputs, members: Ints, length: Ints) -> Parsed | None:
        """The outcome of the recipe that fits these chunks, or None if none does.

        Recipes start alike, so each skips the instructions that it shares with the last one tried.
        """
        room, known = self._known
        if not known:
            return None
        registers, at = _REGISTERS.take(room, len(members)), 1
        registers[0], machine = length, Machine(inputs, members, registers)
        for recipe in known:
            at = machine.run(recipe.code, min(at, recipe.shared))
            if at == len(recipe.code):
                return recipe.filled(registers)
        return None

    def parsed(
        self, inputs: Inputs, members: Ints, length: Ints, parse: Callable[[Tape, Ints], Node]
    ) -> Parsed:
        """Runs `parse` for chunks of those lengths, and remembers its recipe if that is possible.

        `Split` and `Unsupported` are returned, as outcomes. `Refused` is raised.
        """
        tape = Tape(inputs, members)
        recipe, registers = _recorded(tape, tape.given(length), parse), tape.machine.registers
        if tape.is_repeatable and len(recipe.code) <= _INSTRUCTIONS:
            self._remember(recipe)
        tape.close()
        return recipe.filled(registers)

    def _remember(self, recipe: _Recipe) -> None:
        """Adds a recipe. They are sorted by code, so each starts most like the one before it."""
        _, known = self._known
        kept = known if len(known) < _VARIANTS else ()
        ordered = sorted([recipe, *kept], key=lambda each: each.code.tolist())
        found = [ordered[0]._replace(shared=1)]
        for before, after in itertools.pairwise(ordered):
            count = min(len(before.code), len(after.code))
            is_same = (before.code[:count] == after.code[:count]).all(axis=1)
            found.append(after._replace(shared=int(np.append(is_same, False).argmin())))
        self._known = max(len(each.code) for each in found), found


@functools.lru_cache(_KEYS)
def recipes_for(*key: Hashable) -> Recipes:
    """The recipes for a key, which must hold all that the parsers use apart from the tape."""
    return Recipes()


def _recorded(tape: Tape, length: Ints, parse: Callable[[Tape, Ints], Node]) -> _Recipe:
    pattern: Parsed
    try:
        pattern = parse(tape, length)
    except Refused:
        tape.catch_up()  # an earlier check may have failed too
        raise
    except (Split, Unsupported) as outcome:
        pattern = outcome.with_traceback(None)
    tape.catch_up()
    is_plain = isinstance(pattern, Node) and tape.is_repeatable and pattern.outline.has_only_words
    rows = list(map(tape.register_of, cast(Node, pattern).words)) if is_plain else None
    return _Recipe(tape.code.copy(), pattern, np.array(rows) if rows else None)


def _filled(item: Any, registers: Ints) -> Any:
    """A copy of a node, or of something that it holds, with values for the stand-ins."""
    if isinstance(item, Traced):
        return registers[item.register].copy()
    if isinstance(item, Node):
        node = item.replacing({})
        vars(node).update(_filled(vars(node), registers))
        return node
    if isinstance(item, dict):
        return {name: _filled(value, registers) for name, value in item.items()}
    if isinstance(item, list | tuple):
        return type(item)(_filled(value, registers) for value in item)
    return item
