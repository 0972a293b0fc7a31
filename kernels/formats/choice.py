"""Finding a format by its name. Checking a job imports this, so it imports little itself."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tailrace.kernels.formats.format import Format


def problem_with_compression(name: str, compression: str) -> str:
    """Returns why the format cannot use that compression, or "" if it can."""
    is_fine = name == "parquet" or compression == "snappy"  # Snappy is the default
    return "" if is_fine else f"`compression` is for Parquet, and the format is {name}"


def format_named(name: str, escapes_formulas: bool = True, compression: str = "snappy") -> Format:
    """Returns the format of that name, and imports no other."""
    if name == "csv":
        from tailrace.kernels.formats.csv import Csv

        return Csv(escapes_formulas)
    if name == "vortex":
        from tailrace.kernels.formats.vortex import Vortex

        return Vortex()
    from tailrace.kernels.formats.parquet import Parquet

    return Parquet(compression)
