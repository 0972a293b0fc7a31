"""The output folder: parts in input order, then the report, each appearing whole."""

from __future__ import annotations

import contextlib
import json
import os
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from tailrace.kernels.columns.conform import empty_table
from tailrace.kernels.errors import FileError, UsageError
from tailrace.pipeline.outputs import formats
from tailrace.pipeline.outputs.csv import Csv
from tailrace.pipeline.outputs.vortex import Vortex

REPORT_NAME = "_report.json"
_PART = r"part-[0-9]{5,}\."
_DRAFT = re.compile(rf"\.({_PART}[a-z]+|{re.escape(REPORT_NAME)})\.[0-9a-f]{{32}}\.tmp")


@dataclass(frozen=True)
class OutputFolder:
    folder: Path
    suffix: str
    overwrite: bool
    escapes_formulas: bool = True

    @property
    def format(self) -> formats.Format:
        if self.suffix == "csv":
            return Csv(self.escapes_formulas)
        return Vortex() if self.suffix == "vortex" else formats.Parquet()

    def part_name(self, index: int, count: int) -> str:
        return f"part-{index:0{max(5, len(str(count - 1)))}}.{self.suffix}"

    def check(self, inputs: Sequence[str]) -> None:
        if self.folder.exists() and not self.folder.is_dir():
            raise UsageError(
                f"output.path: {self.folder} is a file; the output is a folder of parts"
            )
        with naming(self.folder):
            earlier = self._earlier_output()
        if both := {os.path.realpath(path) for path in earlier} & set(
            map(os.path.realpath, inputs)
        ):
            raise UsageError(f"output.path: the output would replace its own input, {min(both)}")
        if earlier and not self.overwrite:
            raise UsageError(
                f"output.path: {self.folder} already holds an output; choose another folder, "
                "or replace it with --overwrite (overwrite=True in Python)"
            )

    def require_apart(self, searched: Sequence[Path], inputs: Sequence[str]) -> None:
        """A folder with Vortex files stands for those alone, so other parts in it do no harm."""
        if self.suffix != "vortex" and all(path.endswith(".vortex") for path in inputs):
            return
        for folder in searched:
            if self.folder.resolve().is_relative_to(folder):
                raise UsageError(
                    f"output.path: it is inside the input {folder}, so the next run would read it"
                )

    def prepare(self, inputs: Sequence[str]) -> None:
        """The report goes first, so that a folder with parts missing never looks complete."""
        self.check(inputs)
        with naming(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            for path in sorted(self._earlier_output(), key=lambda path: path.name != REPORT_NAME):
                path.unlink()

    def write_part(self, table: pa.Table, name: str) -> int:
        """Returns how many cells it had to escape."""
        with atomically(self.folder / name) as draft:
            return self.format.write(table, draft)

    def write_report(self, report: Mapping[str, Any]) -> None:
        with atomically(self.folder / REPORT_NAME) as draft:
            draft.write_text(json.dumps(report, indent=2) + "\n", encoding="utf-8")

    def read_parts(self, report: Mapping[str, Any], schema: pa.Schema) -> list[pa.Table]:
        """What the run of `report` wrote, in the types that the format has no form for too."""
        with naming(self.folder / REPORT_NAME):
            if json.loads((self.folder / REPORT_NAME).read_bytes()) != report:
                raise FileError(f"{self.folder} now holds the output of another run")
        parts = []
        empty = {partition["part"] for partition in report["partitions"] if partition["rows"] == 0}
        for name in [name for name in report["parts"] if name not in empty]:
            with naming(self.folder / name):
                parts.append(self.format.read(self.folder / name, schema))
        return parts or [empty_table(None, schema).to_arrow()]

    def _earlier_output(self) -> list[Path]:
        """Parts in another format are ours only if the report says so."""
        if not self.folder.exists():
            return []
        suffixes = {self.suffix}
        with contextlib.suppress(FileNotFoundError, KeyError, TypeError, ValueError):
            report = json.loads((self.folder / REPORT_NAME).read_bytes())
            suffixes.add(re.escape(report["config"]["output"]["format"]))
        ours = re.compile(
            rf"{_PART}({'|'.join(suffixes)})|{re.escape(REPORT_NAME)}|{_DRAFT.pattern}"
        )
        return [path for path in self.folder.iterdir() if ours.fullmatch(path.name)]


@contextlib.contextmanager
def atomically(path: Path) -> Iterator[Path]:
    # Dask may run a task twice, so each attempt has a draft of its own.
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    with naming(path):
        try:
            yield draft
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        raise FileError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
