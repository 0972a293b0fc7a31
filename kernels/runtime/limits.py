"""The limits of a device's launches and streams."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

Extent: TypeAlias = tuple[int, int, int]


class Limits(NamedTuple):
    threads_per_block: int
    block: Extent
    grid: Extent
    shared_bytes_per_block: int
    constant_bytes: int
    registers_per_block: int
    warp_size: int
    stream_priorities: tuple[int, int]  # the most urgent, and the least
