"""One run's hold on its output folder.

Workers only write drafts. The driver records each in the journal and then renames it, so every part
that can be seen has a record, and the tasks of a run that has died can no longer add any.
"""

from __future__ import annotations

import base64
import contextlib
import functools
import json
import os
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from tailrace.kernels.errors import UsageError
from tailrace.pipeline.execute.dispatch import Partial
from tailrace.pipeline.job.usage import Tally
from tailrace.pipeline.outputs import lock
from tailrace.pipeline.outputs.durable import atomically, checksum, flush, writing
from tailrace.pipeline.outputs.folder import DRAFT, PART, REPORT_NAME, OutputFolder
from tailrace.pipeline.outputs.journal import Journal
from tailrace.pipeline.outputs.sinks import Outcome, Save, Write
from tailrace.pipeline.plan.fingerprint import differences


class Delivery:
    def __init__(
        self,
        output: OutputFolder,
        inputs: Sequence[str],
        fingerprint: dict[str, Any],
        overwrite: bool,
        resume: bool,
    ) -> None:
        if overwrite and resume:
            raise UsageError("--overwrite and --resume exclude each other")
        self.output, self._inputs = output, inputs
        self._fingerprint, self._overwrite, self._resume = fingerprint, overwrite, resume
        self._journal = Journal(output.folder)
        self._drafts = self._journal.folder / f"drafts-{uuid.uuid4().hex}"
        self.writing, self.saving = Write(output, self._drafts), Save(output, self._drafts)
        self._names: Sequence[str] = ()
        self._backend = ""
        # What `inspect` finds of an earlier run:
        self.cuts: Sequence[Any] | None = None
        self.parts: dict[int, Outcome] = {}
        self.partials: list[Partial] = []
        self.backends: set[str] = set()
        self.complete_report: dict[str, Any] | None = None

    @property
    def resumed(self) -> set[int]:
        return {*self.parts, *(number for partial in self.partials for number in partial.numbers)}

    def can_resume(self) -> bool:
        return self._fingerprint["files"] is not None and self._journal.has_records()

    def inspect(self) -> None:
        """Refuses a folder that this run may not write to. Changes nothing."""
        folder = self.output.folder
        with writing(folder):
            lock.require_free(self._journal.lock, folder)
            self._inspect()

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        folder = self.output.folder
        self.inspect()
        if self.complete_report:
            yield
            return
        created = [path for path in (folder, *folder.parents) if not path.exists()]
        with writing(folder):
            held = lock.acquire(self._journal.lock, folder)
        try:
            with held:
                with writing(folder):
                    self._inspect()  # again, now that it cannot change
                try:
                    yield
                finally:
                    self._tidy_up()
        finally:
            for path in (self._journal.folder, *created):
                with contextlib.suppress(OSError):
                    path.rmdir()

    def begin(self, cuts: Sequence[Any], table_count: int, backend: str) -> None:
        """The report goes first, so that a folder with parts missing never looks complete."""
        folder, journal = self.output.folder, self._journal
        self._names, self._backend = self.output.part_names(table_count), backend
        with writing(folder):
            unsound = (name for k, name in enumerate(self._names) if k not in self.parts)
            earlier = self._earlier_files() if self.cuts is None else unsound
            for name in (REPORT_NAME, *earlier):
                (folder / name).unlink(missing_ok=True)
            if self.cuts is None:
                journal.clear()
                journal.begin({"job": self._fingerprint, "partitions": cuts, "parts": self._names})
            else:
                journal.clear(keeping=[partial.table for partial in self.partials])
            self._drafts.mkdir()

    def commit_parts(
        self, numbers: Sequence[int], outcomes: Sequence[Outcome], is_recorded: bool
    ) -> list[Outcome]:
        paths = [self.output.folder / self._names[number] for number in numbers]
        with writing(self.output.folder):
            if is_recorded:
                pairs = zip(numbers, outcomes, strict=True)
                self._journal.append([self._part_record(*pair) for pair in pairs])
            return [_moved(*pair) for pair in zip(outcomes, paths, strict=True)]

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
        folder = self.output.folder
        report["resumed"] = {"partitions": len(self.resumed), "backends": sorted(self.backends)}
        report["fingerprint"] = {"job": self._fingerprint, "schema": _schema_text(schema)}
        with writing(folder):
            flush(folder)
        with atomically(folder / REPORT_NAME, self._drafts) as draft:
            draft.write_text(json.dumps(report, indent=2) + "\n", encoding="utf-8")
        if not is_resumable:
            with writing(folder):
                self._journal.clear()

    def _inspect(self) -> None:
        folder, names = self.output.folder, self.output.names()
        self.cuts, self.parts, self.partials, self.complete_report = None, {}, [], None
        if self._overwrite:
            self._earlier_files()
            return
        self._require_no_input(list(filter(self._is_like_our_parts, names)))
        has_parts = any(map(self._is_like_our_parts, names))
        if not (has_parts or REPORT_NAME in names or self._journal.has_records()):
            return
        if not self._resume:
            is_unfinished = REPORT_NAME not in names and self._journal.has_records()
            state = "an unfinished output; continue it with --resume" if is_unfinished else ""
            raise UsageError(
                f"output.path: {folder} already holds {state or 'an output; choose another folder'}"
                ", or replace it with --overwrite (resume=True or overwrite=True in Python)"
            )
        plan, report = self._journal.plan(), self.output.report()
        try:
            if plan:
                self._require_same(plan["job"])
                self._load(plan)
            elif report and "fingerprint" in report:
                self._require_same(report["fingerprint"]["job"])
                if missing := [name for name in report["parts"] if name not in names]:
                    raise self._refusal(f"it was complete, but {missing[0]} has been removed")
                size = sum((folder / name).stat().st_size for name in report["parts"])
                if size != report["bytes_written"]:
                    raise self._refusal("it was complete, but its parts have been changed")
                self.complete_report = report
            else:
                raise self._refusal("nothing there says what inputs and steps it was made from")
        except UsageError:
            raise
        except (AttributeError, IndexError, KeyError, TypeError, ValueError):
            raise self._journal.refusal("it is damaged") from None

    def _require_same(self, earlier: Mapping[str, Any]) -> None:
        if changes := differences(earlier, self._fingerprint, self.output.folder):
            raise self._refusal("since it began," + "".join(f"\n  {text}" for text in changes))

    def _refusal(self, cause: str) -> UsageError:
        return UsageError(
            f"cannot resume {self.output.folder}: {cause}\nStart anew with --overwrite"
        )

    def _load(self, plan: Mapping[str, Any]) -> None:
        """A later record takes the place of earlier ones that it shares a partition with."""
        self.cuts, covered = plan["partitions"], set[int]()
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
            self.backends.add(record["backend"])
            if is_partial:
                self.partials.append(Partial(numbers, tally, path, record["level"]))
            else:
                found = record["rows"], stored_schema(record["schema"]), tally, None
                self.parts[numbers[0]] = Outcome(
                    *found, record["escaped_cells"], path, record["bytes"]
                )

    def _earlier_files(self) -> list[str]:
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

    def _require_no_input(self, names: Sequence[str]) -> None:
        replaced = {os.path.realpath(self.output.folder / name) for name in names}
        if both := replaced and replaced.intersection(map(os.path.realpath, self._inputs)):
            raise UsageError(f"output.path: the output would replace its own input, {min(both)}")

    def _is_like_our_parts(self, name: str) -> bool:
        return bool(PART.fullmatch(name)) and name.endswith(self.output.suffix)

    def _tidy_up(self) -> None:
        journal = self._journal
        with contextlib.suppress(OSError):
            if self._drafts.exists():
                has_work = journal.has_records() or any(map(PART.fullmatch, self.output.names()))
                journal.clear(list(journal.folder.glob("*.partial")) if has_work else None)

    def _record(self, numbers: Sequence[int], outcome: Outcome) -> dict[str, Any]:
        own = {"partitions": list(numbers), "bytes": outcome.file_bytes, "backend": self._backend}
        return own | outcome.tally.to_json()

    def _part_record(self, number: int, outcome: Outcome) -> dict[str, Any]:
        return self._record([number], outcome) | {
            "rows": outcome.rows,
            "schema": _schema_text(outcome.schema),
            "escaped_cells": outcome.escaped_cells,
        }


def _moved(outcome: Outcome, path: Path) -> Outcome:
    assert outcome.file
    return outcome._replace(file=outcome.file.replace(path))


def _schema_text(schema: pa.Schema) -> str:
    return base64.b64encode(schema.serialize().to_pybytes()).decode()


@functools.lru_cache(16)
def stored_schema(text: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))
