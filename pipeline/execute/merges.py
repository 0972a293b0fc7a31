"""Which of a reduction's partial tables are merged before the last merge takes the rest."""

from __future__ import annotations

import bisect
import itertools
from collections import defaultdict
from collections.abc import Hashable, Sequence

from tailrace.pipeline.outputs.sinks import Partial
from tailrace.pipeline.plan.flow import MERGED_TOGETHER
from tailrace.pipeline.plan.step import Reduction


class Merges:
    """Holds partial tables in batches until they are merged. This base class merges none early."""

    def __init__(self) -> None:
        self._waiting: dict[Hashable, list[Partial]] = defaultdict(list)

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def add(self, partial: Partial, may_merge: bool) -> list[Partial]:
        """Adds a partial table. If that fills its batch, returns the batch in the input's order."""
        batch = self._batch(partial)
        self._waiting[batch].append(partial)
        return _in_order(self._waiting.pop(batch)) if may_merge and self._is_full(batch) else []

    def rest(self) -> list[Partial]:
        """Removes and returns all that still wait, for the last merge."""
        partials = [partial for batch in self._waiting.values() for partial in batch]
        self._waiting.clear()
        return _in_order(partials)

    def _batch(self, partial: Partial) -> Hashable:
        return None

    def _is_full(self, batch: Hashable) -> bool:
        return False


class _AsTheyCome(Merges):
    """Merges partial tables of the same level as soon as there are enough, in any order."""

    def _batch(self, partial: Partial) -> int:
        return partial.level

    def _is_full(self, batch: Hashable) -> bool:
        return len(self._waiting[batch]) == MERGED_TOGETHER


class _OfNeighbours(Merges):
    """Merges only neighbours, in a fixed tree. A batch is a range of partitions."""

    def __init__(self, starts: Sequence[int], count: int) -> None:
        super().__init__()
        self._bounds = [*sorted(starts), count]

    def _batch(self, partial: Partial) -> range | None:
        """Returns the smallest node of the tree that covers more than it, or None for the root."""
        bounds, leaves = self._bounds, len(self._bounds) - 1
        leaf = bisect.bisect_right(bounds, partial.numbers[0]) - 1
        sizes = (MERGED_TOGETHER**level for level in itertools.count(1))
        for size in itertools.takewhile(lambda size: size < leaves, sizes):
            first = leaf - leaf % size
            node = range(bounds[first], bounds[min(first + size, leaves)])
            if len(node) > len(partial.numbers):
                return node
        return None

    def _is_full(self, batch: Hashable) -> bool:
        covered = (len(partial.numbers) for partial in self._waiting[batch])
        return isinstance(batch, range) and sum(covered) == len(batch)


def merges_for(reduction: Reduction | None, starts: Sequence[int], count: int) -> Merges:
    """Chooses how a reduction over `count` partitions is merged.

    `starts` has the first partition of each task, and of each saved partial table.
    """
    if reduction is None or reduction.gathers:
        return Merges()
    return _OfNeighbours(starts, count) if reduction.is_ordered else _AsTheyCome()


def _in_order(partials: Sequence[Partial]) -> list[Partial]:
    return sorted(partials, key=lambda partial: partial.numbers[0])
