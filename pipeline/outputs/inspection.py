"""What an output folder holds already, and whether a run may replace or continue it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tailrace.kernels.errors import UsageError
from tailrace.pipeline.job.usage import Tally
from tailrace.pipeline.outputs.durable import checksum
from tailrace.pipeline.outputs.folder import DRAFT, PART, REPORT_NAME, OutputFolder
from tailrace.pipeline.outputs.journal import Journal, stored_schema
from tailrace.pipeline.outputs.sinks import Earlier, Outcome, Partial
from tailrace.pipeline.plan.fingerprint import differences


@dataclass(frozen=True)
class Inspection:
    """A run's claim to a folder. Nothing here changes a file."""

    output: OutputFolder
    inputs: Sequence[str]
    fingerprint: dict[str, Any]
    overwrite: bool
    resume: bool

    def __post_init__(self) -> None:
        if self.overwrite and self.resume:
            raise UsageError("--overwrite and --resume exclude each other")

    @property
    def _journal(self) -> Journal:
        return Journal(self.output.folder)

    def earlier(self) -> Earlier:
        """What the run takes over. It raises a UsageError if the run may not write there."""
        folder, names = self.output.folder, self.output.names()
        if self.overwrite:
            self.replaced_files()
            return Earlier()
        parts = list(filter(self._is_like_our_parts, names))
        self._require_no_input(parts)
        if not (parts or REPORT_NAME in names or self._journal.has_records()):
            return Earlier()
        if not self.resume:
            is_unfinished = REPORT_NAME not in names and self._journal.has_records()
            state = "an unfinished output; continue it with --resume" if is_unfinished else ""
            raise UsageError(
                f"output.path: {folder} already holds {state or 'an output; choose another folder'}"
                ", or replace it with --overwrite (resume=True or overwrite=True in Python)"
            )
        plan, report = self._journal.plan(), self.output.report()
        try:
            # A run removes the report before it saves anything, so work beside one is left over.
            is_done = report and "fingerprint" in report and not report["skipped"]
            if plan and not is_done:
                return self._unfinished(plan)
            if report and "fingerprint" in report:
                return self._complete(report, names)
            raise self._refusal("nothing there says what inputs and steps it was made from")
        except UsageError:
            raise
        except (AttributeError, IndexError, KeyError, TypeError, ValueError):
            raise self._journal.refusal("it is damaged") from None

    def replaced_files(self) -> list[str]:
        """What we wrote: the parts that the report or the journal lists, if there is either."""
        names, records = self.output.names(), [self.output.report()]
        with contextlib.suppress(UsageError):
            records.append(self._journal.plan())
        lists = [record["parts"] for record in records if record and "parts" in record]
        listed = {name for parts in lists for name in parts if PART.fullmatch(str(name))}
        alike = set(filter(self._is_like_our_parts, names))
        self._require_no_input([*listed, *alike])
        if lists and (foreign := alike - listed):
            raise UsageError(
                f"output.path: the earlier run did not write {self.output.folder / min(foreign)}, "
                "and it would pass for a part; move it away"
            )
        return [name for name in names if name in listed or name in alike or DRAFT.fullmatch(name)]

    def _complete(self, report: dict[str, Any], names: Sequence[str]) -> Earlier:
        self._require_same(report["fingerprint"]["job"])
        if missing := [name for name in report["parts"] if name not in names]:
            raise self._refusal(f"it was complete, but {missing[0]} has been removed")
        size = sum((self.output.folder / name).stat().st_size for name in report["parts"])
        if size != report["bytes_written"]:
            raise self._refusal("it was complete, but its parts have been changed")
        return Earlier(complete_report=report)

    def _unfinished(self, plan: Mapping[str, Any]) -> Earlier:
        """A later record takes the place of earlier ones that it shares a partition with."""
        self._require_same(plan["job"])
        earlier, covered = Earlier(plan["partitions"]), set[int]()
        for record in reversed(self._journal.records()):
            numbers, tally = record["partitions"], Tally.from_json(record)
            if is_partial := "partial" in record:
                path = self._journal.folder / Path(record["partial"]).name
            else:
                path = self.output.folder / Path(plan["parts"][numbers[0]]).name
            is_whole = path.is_file() and path.stat().st_size == record["bytes"]
            if not is_whole or covered.intersection(numbers):
                continue
            if is_partial and checksum(path) != record["crc32"]:
                continue
            covered.update(numbers)
            earlier.backends.add(record["backend"])
            if is_partial:
                earlier.partials.append(Partial(numbers, tally, path, record["level"]))
            else:
                earlier.parts[numbers[0]] = Outcome(
                    record["rows"],
                    stored_schema(record["schema"]),
                    tally,
                    escaped_cells=record["escaped_cells"],
                    file=path,
                    file_bytes=record["bytes"],
                )
        return earlier

    def _require_same(self, earlier: Mapping[str, Any]) -> None:
        if changes := differences(earlier, self.fingerprint, self.output.folder):
            raise self._refusal("since it began," + "".join(f"\n  {text}" for text in changes))

    def _refusal(self, cause: str) -> UsageError:
        return UsageError(
            f"cannot resume {self.output.folder}: {cause}\nStart anew with --overwrite"
        )

    def _require_no_input(self, names: Sequence[str]) -> None:
        replaced = {os.path.realpath(self.output.folder / name) for name in names}
        if both := replaced and replaced.intersection(map(os.path.realpath, self.inputs)):
            raise UsageError(f"output.path: the output would replace its own input, {min(both)}")

    def _is_like_our_parts(self, name: str) -> bool:
        return bool(PART.fullmatch(name)) and name.endswith(self.output.suffix)
