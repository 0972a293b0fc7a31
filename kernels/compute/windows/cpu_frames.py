"""Folding the values of frames in Numba. A frame's start and stop never go back."""

from __future__ import annotations

from pathlib import Path

from tailrace.kernels.compute.aggregate.state import COUNT, DIGITS, FIRST_DIGIT, FLAGS, TOP
from tailrace.kernels.runtime import jit
from tailrace.kernels.runtime.device import Ints

_entry_point = jit.entry_point(Path(__file__).parent)


@_entry_point
def least_in_frames(ranks: Ints, starts: Ints, stops: Ints, queue: Ints, out: Ints) -> None:
    """Finds each frame's least rank, or `len(ranks)` if the frame is empty.

    `queue` is scratch for the positions that may yet win.
    """
    head = tail = reached = 0
    for i in range(len(starts)):
        while reached < stops[i]:
            while head < tail and ranks[queue[tail - 1]] > ranks[reached]:
                tail -= 1
            queue[tail] = reached
            tail, reached = tail + 1, reached + 1
        while head < tail and queue[head] < starts[i]:
            head += 1
        out[i] = ranks[queue[head]] if head < tail else len(ranks)


@jit.subroutine
def _merge(states: Ints, into: int, others: Ints, other: int) -> None:
    top = max(states[into, TOP], others[other, TOP])
    ours, theirs = top - states[into, TOP], top - others[other, TOP]
    for j in range(DIGITS):
        digit = states[into, FIRST_DIGIT + j + ours] if j + ours < DIGITS else 0
        digit += others[other, FIRST_DIGIT + j + theirs] if j + theirs < DIGITS else 0
        states[into, FIRST_DIGIT + j] = digit
    states[into, TOP] = top
    states[into, COUNT] += others[other, COUNT]
    states[into, FLAGS] |= others[other, FLAGS]


@_entry_point
def sums_of_frames(
    terms: Ints, starts: Ints, stops: Ints, cursor: Ints, newer: Ints, out: Ints
) -> None:
    """Sums each frame with a queue of two stacks, which never subtracts.

    Each of the terms before `middle` has become the sum from itself up to there, and `newer` is the
    sum of those from there to `reached`. Another call can go on from `cursor`.
    """
    middle, reached = cursor[0], cursor[1]
    for i in range(len(starts)):
        if starts[i] > middle:
            middle = reached = max(reached, starts[i])
            for p in range(middle - 2, starts[i] - 1, -1):
                _merge(terms, p, terms, p + 1)
            for word in range(newer.shape[1]):
                newer[0, word] = 0
        while reached < stops[i]:
            _merge(newer, 0, terms, reached)
            reached += 1
        _merge(out, i, newer, 0)
        if starts[i] < middle:
            _merge(out, i, terms, starts[i])
    cursor[0], cursor[1] = middle, reached
