"""The output folder: parts in input order, and a report that marks it complete."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from tailrace.kernels.columns.conform import empty_table
from tailrace.kernels.errors import FileError, UsageError
from tailrace.kernels.storage.urls import storage_errors

if TYPE_CHECKING:
    from tailrace.pipeline.outputs.formats import Format

REPORT_NAME = "_report.json"
PART = re.compile(r"part-[0-9]{5,}\.(parquet|vortex|csv)")
# Release 0.1 kept its drafts beside the parts.
DRAFT = re.compile(rf"\.({PART.pattern}|{re.escape(REPORT_NAME)})\.[0-9a-f]{{32}}\.tmp")


@dataclass(frozen=True)
class OutputFolder:
    """The place and the format of an output, and the names of the files in it."""

    folder: Path
    suffix: str
    escapes_formulas: bool = True
    compression: str = "snappy"

    @property
    def format(self) -> Format:
        """Only the one that a job writes is imported."""
        if self.suffix == "csv":
            from tailrace.pipeline.outputs.csv import Csv

            return Csv(self.escapes_formulas)
        if self.suffix == "vortex":
            from tailrace.pipeline.outputs.vortex import Vortex

            return Vortex()
        from tailrace.pipeline.outputs.parquet import Parquet

        return Parquet(self.compression)

    def part_names(self, count: int) -> list[str]:
        digits = max(5, len(str(count - 1)))
        return [f"part-{index:0{digits}}.{self.suffix}" for index in range(count)]

    def names(self) -> list[str]:
        return sorted(os.listdir(self.folder)) if self.folder.is_dir() else []

    def report(self) -> dict[str, Any] | None:
        """None if there is none, or it is not one of ours."""
        try:
            found = json.loads((self.folder / REPORT_NAME).read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        return found if isinstance(found, dict) and "tailrace_version" in found else None

    def require_apart(
        self, searched: Sequence[Path], globs: Sequence[str], inputs: Sequence[str]
    ) -> None:
        if self.folder.exists() and not self.folder.is_dir():
            raise UsageError(
                f"output.path: {self.folder} is a file; the output is a folder of parts"
            )
        place = self.folder.resolve()
        # A folder with Vortex files stands for those alone, so other parts in it do no harm.
        is_harmless = self.suffix != "vortex" and all(path.endswith(".vortex") for path in inputs)
        part = place / self.part_names(1)[0]
        reached = [part] if is_harmless else [part, *part.parents]
        for source in (
            *(folder for folder in searched if folder in reached),
            *(g for g in globs if any(_matches(g, path) for path in reached)),
        ):
            raise UsageError(
                f"output.path: it is inside the input {source}, so the next run would read it"
            )

    def read_parts(self, report: Mapping[str, Any], schema: pa.Schema) -> list[pa.Table]:
        """What the run of `report` wrote, in the types that the format has no form for too."""
        with storage_errors(str(self.folder / REPORT_NAME)):
            if json.loads((self.folder / REPORT_NAME).read_bytes()) != report:
                raise FileError(f"{self.folder} now holds the output of another run")
        parts = []
        empty = {partition["part"] for partition in report["partitions"] if partition["rows"] == 0}
        for name in [name for name in report["parts"] if name not in empty]:
            with storage_errors(str(self.folder / name)):
                parts.append(self.format.read(self.folder / name, schema))
        return parts or [empty_table(None, schema).to_arrow()]


def _matches(glob: str, path: Path) -> bool:
    from fsspec.utils import glob_translate  # most runs need nothing of fsspec

    return bool(re.match(glob_translate(glob), str(path)))
