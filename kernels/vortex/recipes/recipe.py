"""A shape that this process has parsed before, in any file, is not parsed in Python again.

Parsers never see a chunk's numbers. They compute with stand-ins, so what they do is recorded on a
tape, along with each check that they make and each answer that they are given. The tape and the
tree that they built are a *recipe*. For other chunks with the same encodings, compiled code follows
the tape. If every check passes and every answer is the same, the parsers would have built the same
tree, so only its numbers are filled in. If not, they run again, and raise or give another recipe.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from tailrace.kernels.decode.node import Node
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.storage.refusals import Refused, Unsupported
from tailrace.kernels.vortex.container.trailers import Structure
from tailrace.kernels.vortex.recipes.tape import Inputs, Listing, Tape, Traced


class Split(Exception):
    """The chunks differ in something that is compiled in. Group them by `keys` and start again."""

    def __init__(self, keys: Ints) -> None:
        self.keys = keys


Parsed: TypeAlias = Node | Split | Unsupported


class Recipe(NamedTuple):
    """A tape's code, and what the parsers gave while it was recorded."""

    structure: Structure
    code: Ints
    pattern: Parsed  # it has stand-ins for numbers
    kept: Ints  # the registers that the pattern needs
    are_words: bool  # whether those are a node's `words`; if not, they are all the registers
    listings: Sequence[Listing]

    def filled(self, values: Ints, listed: Mapping[Listing, Any] = {}) -> Parsed:
        """The outcome for some chunks, given the `kept` registers and the listings' results."""
        pattern = self.pattern
        if self.are_words:
            return cast(Node, pattern).with_words(values)
        if isinstance(pattern, Split):
            return Split(_filled(pattern.keys, values, listed))
        return cast(Parsed, _filled(pattern, values, listed))

    def with_listings(self, inputs: Inputs, members: Ints, values: Ints) -> Parsed | None:
        """Calls the listings and fills the pattern. It gives None if the parsers must decide."""
        try:
            listed = {listing: listing.of(inputs, members, values) for listing in self.listings}
        except (Refused, Split, Unsupported):
            return None
        return self.filled(values, listed)


def record(
    structure: Structure, tape: Tape, length: Ints, parse: Callable[[Tape, Ints], Node]
) -> Recipe:
    """Runs `parse` for chunks of those lengths.

    `Split` and `Unsupported` become the recipe's pattern, and `Refused` is raised.
    """
    pattern: Parsed
    try:
        pattern = parse(tape, tape.given(length))
    except Refused:
        tape.catch_up()  # an earlier check may have failed too
        raise
    except (Split, Unsupported) as outcome:
        pattern = outcome.with_traceback(None)
    is_all_on_tape = tape.is_repeatable and not tape.listed
    are_words = isinstance(pattern, Node) and is_all_on_tape and pattern.outline.has_only_words
    words = list(map(tape.register_of, cast(Node, pattern).words)) if are_words else None
    tape.catch_up()
    kept = np.array(words) if words else np.arange(len(tape.code))
    return Recipe(structure, tape.code.copy(), pattern, kept, are_words, [*tape.listed])


def _filled(item: Any, registers: Ints, listed: Mapping[Listing, Any]) -> Any:
    """A copy of a node, or of something that it holds, with values for the stand-ins."""
    if isinstance(item, Traced):
        return registers[item.register]
    if isinstance(item, Listing):
        return listed[item]
    if isinstance(item, Node):
        node = item.replacing({})
        vars(node).update(_filled(vars(node), registers, listed))
        return node
    if isinstance(item, dict):
        return {name: _filled(value, registers, listed) for name, value in item.items()}
    if isinstance(item, list | tuple):
        return type(item)(_filled(value, registers, listed) for value in item)
    return item
