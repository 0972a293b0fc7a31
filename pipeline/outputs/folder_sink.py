"""The sink that writes a folder of parts.

Workers only write drafts. The driver records each in the journal and then renames it, so every part
that can be seen has a record, and the tasks of a run that has died can no longer add any.
"""

from __future__ import annotations

import contextlib
import json
import uuid
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import pyarrow as pa

from tailrace.kernels.columns.table import ReadReport
from tailrace.pipeline.job.usage import Tally
from tailrace.pipeline.outputs import background, lock
from tailrace.pipeline.outputs.durable import Drafts, atomically, flush, writing
from tailrace.pipeline.outputs.folder import PART, REPORT_NAME
from tailrace.pipeline.outputs.inspection import Inspection
from tailrace.pipeline.outputs.journal import Journal, schema_text
from tailrace.pipeline.outputs.partials import SavePartials
from tailrace.pipeline.outputs.sinks import Earlier, Outcome, Partial, Sink
from tailrace.pipeline.plan.work import StageOutput


class FolderSink(Sink):
    """One run's hold on its output folder. It writes a part for each table of the result."""

    name = "write"
    keeps = False
    writes_in_background = True

    def __init__(self, inspection: Inspection) -> None:
        self.output, self._inspection = inspection.output, inspection
        folder = self.output.folder
        self._journal = Journal(folder)
        self._drafts = Drafts(self._journal.folder / f"drafts-{uuid.uuid4().hex}", folder)
        self._earlier = Earlier()
        self._names: Sequence[str] = ()
        self._backend = ""

    def __getstate__(self) -> dict[str, object]:
        """A worker gets only what `deliver` needs. The rest grows with the number of files."""
        return {"output": self.output, "_drafts": self._drafts, "_backend": self._backend}

    @property
    def earlier(self) -> Earlier:
        return self._earlier

    @property
    def for_partials(self) -> Sink:
        return SavePartials(self._drafts)

    def can_resume(self) -> bool:
        return self._inspection.fingerprint["files"] is not None and self._journal.has_records()

    def inspect(self) -> None:
        """Finds `earlier`, or refuses a folder that this run may not write to. Changes nothing."""
        folder = self.output.folder
        with writing(folder):
            lock.require_free(self._journal.lock, folder)
            self._earlier = self._inspection.earlier()

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        folder = self.output.folder
        self.inspect()
        if report := self._earlier.complete_report:
            if not report["skipped"]:
                self._remove_saved_work()
            yield
            return
        created = [path for path in (folder, *folder.parents) if not path.exists()]
        with writing(folder):
            held = lock.acquire(self._journal.lock, folder)
        try:
            with held:
                with writing(folder):
                    self._earlier = self._inspection.earlier()  # again, now that it cannot change
                try:
                    yield
                finally:
                    self._tidy_up()
        finally:
            for path in (self._journal.folder, *created):
                with contextlib.suppress(OSError):
                    path.rmdir()

    def begin(self, cuts: Sequence[Any], table_count: int, backend: str) -> None:
        """The report is removed first, so that a folder with parts missing never looks complete."""
        folder, journal, earlier = self.output.folder, self._journal, self._earlier
        self._names, self._backend = self.output.part_names(table_count), backend
        with writing(folder):
            unsound = (name for k, name in enumerate(self._names) if k not in earlier.parts)
            stale = self._inspection.replaced_files() if earlier.cuts is None else unsound
            for name in (REPORT_NAME, *stale):
                (folder / name).unlink(missing_ok=True)
            if earlier.cuts is None:
                journal.clear()
                job = self._inspection.fingerprint
                journal.begin({"job": job, "partitions": cuts, "parts": self._names})
            else:
                journal.clear(keeping=[partial.table for partial in earlier.partials])
            self._drafts.folder.mkdir()

    def deliver(self, output: StageOutput) -> Future[Outcome]:
        encoded = self.output.format.encode(output.table, self._backend)
        tally = Tally.total([output.tally, Tally(ReadReport(fallbacks=list(encoded.fallbacks)))])
        outcome = Outcome.of(output)._replace(tally=tally, escaped_cells=encoded.escaped_cells)

        def write() -> Outcome:
            with self._drafts.new() as draft:
                encoded.write(draft)
                return outcome._replace(file=draft, file_bytes=flush(draft))

        return background.start(write, encoded.nbytes)

    def commit(self, outcomes: Mapping[int, Outcome], are_partitions: bool) -> dict[int, Outcome]:
        folder = self.output.folder
        with writing(folder):
            if are_partitions:  # a reduction's result is made again from its partial tables
                self._journal.append([self._part_record(*pair) for pair in outcomes.items()])
            return {k: _moved(outcome, folder / self._names[k]) for k, outcome in outcomes.items()}

    def commit_partial(
        self, partial: Partial, outcome: Outcome, replaced: Sequence[Partial]
    ) -> Partial:
        path = self._journal.folder / f"{uuid.uuid4().hex}.partial"
        record = self._record(partial.numbers, outcome) | {"partial": path.name}
        with writing(self.output.folder):
            self._journal.append([record | {"level": partial.level, "crc32": outcome.checksum}])
            _moved(outcome, path)
            if replaced:
                flush(path.parent)
            for old in replaced:
                old.table.unlink(missing_ok=True)
        return partial._replace(table=path)

    def complete(self, report: dict[str, Any], schema: pa.Schema, is_resumable: bool) -> None:
        """With `is_resumable`, the journal stays, so that skipped partitions can be tried again."""
        folder, earlier = self.output.folder, self._earlier
        backends = sorted(earlier.backends)
        report["resumed"] = {"partitions": len(earlier.numbers), "backends": backends}
        report["fingerprint"] = {"job": self._inspection.fingerprint, "schema": schema_text(schema)}
        with writing(folder):
            flush(folder)
        with atomically(folder / REPORT_NAME, self._drafts.folder) as draft:
            draft.write_text(json.dumps(report, indent=2) + "\n", encoding="utf-8")
        if not is_resumable:
            with writing(folder):
                self._journal.clear()

    def _remove_saved_work(self) -> None:
        """Of a run that was killed after its report. The output is whole, even if this fails."""
        journal = self._journal
        with contextlib.suppress(OSError):
            if journal.folder.is_dir():
                with lock.acquire(journal.lock, self.output.folder):
                    if self._inspection.earlier().complete_report:  # no other run has begun since
                        journal.clear()
                journal.folder.rmdir()

    def _tidy_up(self) -> None:
        journal = self._journal
        with contextlib.suppress(OSError):
            if self._drafts.folder.exists():
                has_work = journal.has_records() or any(map(PART.fullmatch, self.output.names()))
                journal.clear(list(journal.folder.glob("*.partial")) if has_work else None)

    def _record(self, numbers: Sequence[int], outcome: Outcome) -> dict[str, Any]:
        own = {"partitions": list(numbers), "bytes": outcome.file_bytes, "backend": self._backend}
        return own | outcome.tally.to_json()

    def _part_record(self, number: int, outcome: Outcome) -> dict[str, Any]:
        return self._record([number], outcome) | {
            "rows": outcome.rows,
            "schema": schema_text(outcome.schema),
            "escaped_cells": outcome.escaped_cells,
        }


def _moved(outcome: Outcome, path: Path) -> Outcome:
    assert outcome.file
    return outcome._replace(file=outcome.file.replace(path))
