"""What a parser's listing is given, to list pages or frames whose number varies by chunk."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.storage.refusals import Refused, Unsupported, holds
from tailrace.kernels.storage.source import Bytes
from tailrace.kernels.vortex.container.trees import FIRST_BUFFER, SIZE
from tailrace.kernels.vortex.recipes.recipe import Split
from tailrace.kernels.vortex.recipes.tape import Inputs


class StoredArrays(NamedTuple):
    """The same array of several chunks, with plain numbers where `Encoded` has stand-ins."""

    name: str  # the encoding's
    data: Bytes
    metadata: Ints  # a row of starts in `data`, and a row of sizes
    buffers: Ints  # an address and a size for each, chunk after chunk
    buffer_counts: Ints

    def require(self, condition: bool | NDArray[np.bool_], problem: str) -> None:
        if not holds(condition):
            raise Refused(f"a {self.name} array {problem}")

    def leave_to_cpu(self, causes: NDArray[Any], reasons: tuple[str, ...]) -> None:
        """Raises if a chunk has a cause: the number of one of the reasons, counted from 1."""
        if not holds(causes == causes[0]):
            raise Split(causes.astype(np.int64))
        if causes[0]:
            raise Unsupported(self.name, reasons[int(causes[0]) - 1])


def call_with_stored(
    function: Callable[..., Any], name: str, inputs: Inputs, members: Ints, values: Ints
) -> Any:
    """Calls the function of `Encoded.listed`.

    The rows of `values` are the metadata's start and size, the first buffer, the number of buffers,
    and then the function's own arguments.
    """
    firsts, counts = values[2:4]
    shifts = inputs.chunks[FIRST_BUFFER].take(members) + firsts - (counts.cumsum() - counts)
    rows = shifts.repeat(counts)
    buffers = inputs.buffers[rows + np.arange(len(rows)), : SIZE + 1]
    return function(StoredArrays(name, inputs.data, values[:2], buffers, counts), *values[4:])
