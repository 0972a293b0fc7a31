"""What stands for a Dask client in another process. This module does not import Dask."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from distributed import Client


@dataclass(frozen=True)
class SchedulerAddress:
    """An unpickled data set has this in place of its client. Its first action connects to it."""

    address: str


ClientOrAddress: TypeAlias = "Client | SchedulerAddress"
