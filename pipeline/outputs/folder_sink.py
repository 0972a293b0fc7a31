"""The sink that writes a folder of parts.

Workers only write drafts. The driver records each in the journal before it gives it its name, so
every part that can be seen has a record, and the tasks of a run that has died cannot add any.
A *direct* run, into an empty local folder, names each part at once. Any other is *staged*: its
parts stay drafts until the last is written, and `swap.py` then puts them all in place.
"""

from __future__ import annotations

import contextlib
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

import pyarrow as pa

from tailrace.kernels.errors import TailraceError, UsageError, WriteError
from tailrace.kernels.storage.durable import writing
from tailrace.pipeline.inputs.files import FileSource
from tailrace.pipeline.job.verbosity import announce
from tailrace.pipeline.outputs import increments, swap
from tailrace.pipeline.outputs.folder import PART, REPORT_NAME, report_bytes
from tailrace.pipeline.outputs.inspection import Inspection
from tailrace.pipeline.outputs.journal import DIRECT_FORMAT, STAGED_FORMAT, Journal, schema_text
from tailrace.pipeline.outputs.part_writer import PartWriter
from tailrace.pipeline.outputs.partials import SavePartials
from tailrace.pipeline.outputs.place import WORK_FOLDER
from tailrace.pipeline.outputs.saved_work import Takeover, part_record, partial_record
from tailrace.pipeline.outputs.sinks import Outcome, Part, Partial, Sink
from tailrace.pipeline.plan.fingerprint import reads_only_files
from tailrace.pipeline.plan.flow import StageOutput


class FolderSink(Sink):
    """One run's hold on its output folder. It writes the parts for each table of the result."""

    name = "write"
    keeps = False
    writes_in_background = True

    def __init__(self, inspection: Inspection) -> None:
        self.output, self._inspection = inspection.output, inspection
        self._place, self._journal = self.output.place, Journal(self.output.place)
        self._drafts = f"{WORK_FOLDER}/drafts-{uuid.uuid4().hex}"
        self._writer = PartWriter(self.output, self._drafts, "")
        self._earlier = Takeover()
        self._plan: dict[str, Any] = {}
        self._parts: list[Part] = []  # those of this run, and of the runs that it continues
        self._folders: set[str] = set()  # the folders of those parts
        self._saved: dict[object, str] = {}  # the recorded files in `_resume`, by `Place.source`
        self._may_tidy = False
        # A query's next run may have other stages, so there is no use in saving this one's work.
        self._starts_anew = inspection.plan.has_query

    def __getstate__(self) -> dict[str, object]:
        """A worker gets only what `deliver` needs. The rest grows with the number of files."""
        return {"_writer": self._writer}

    @property
    def earlier(self) -> Takeover:
        return self._earlier

    @property
    def for_partials(self) -> Sink:
        return Sink() if self._starts_anew else SavePartials(self._place.drafts(self._drafts))

    def can_resume(self) -> bool:
        with contextlib.suppress(OSError, TailraceError):
            return reads_only_files(self._inspection.fingerprint) and self._journal.has_records()
        return False

    def inspect(self) -> None:
        """Sets `earlier`, or refuses an output that this run may not write to.

        It changes no file.
        """
        with writing(self._place):
            self._place.require_free()
            self._earlier = self._inspection.earlier()

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        if not self._place.has_claims():  # otherwise it could find another run's work in progress
            self.inspect()
        if self._earlier.complete_report:
            # The output is whole, even if this fails.
            with contextlib.suppress(OSError, WriteError):
                if self._has_leftovers():
                    with self._place.claimed():
                        self._take_over()
            if self._earlier.complete_report:
                yield
                return
        with self._place.claimed():
            self._take_over()
            try:
                yield
            finally:
                self._tidy_up()

    def begin(self, cuts: Iterable[Any], table_count: int, backend: str) -> None:
        place, journal, earlier = self._place, self._journal, self._earlier
        names = self.output.part_names(table_count, after=earlier.base)
        self._writer = PartWriter(self.output, self._drafts, backend)
        self._plan = self._new_plan(list(cuts), names)
        self._saved = {place.source(name): name for name in earlier.saved}
        earlier.parts = self._named(earlier.parts)
        with writing(place):
            if not earlier.continues:
                journal.forget_records()
            elif not earlier.is_staged:
                # The report goes first, so that a folder with parts missing never looks complete.
                unsound = (name for k, name in enumerate(names) if k not in earlier.parts)
                place.remove([REPORT_NAME, *unsound])
            journal.save(self._plan)
            self._may_tidy = True
            journal.clear(keeping=earlier.saved)
            place.make_room([f"{self._drafts}/draft"])

    def deliver(self, output: StageOutput) -> Future[Outcome]:
        return self._writer.write(output)

    def commit(self, outcomes: Mapping[int, Outcome], are_partitions: bool) -> dict[int, Outcome]:
        named, stages = self._named(outcomes), self._earlier.is_staged
        parts = [part for outcome in named.values() for part in outcome.parts]
        with writing(self._place):
            # A reduction's result is made again from its partial tables.
            if are_partitions and not self._starts_anew:
                self._saved |= {part.draft: part.draft for part in parts if stages}
                backend = self._writer.backend
                self._journal.append([part_record(*p, backend, stages) for p in named.items()])
            if not stages:
                self._place.move({part.draft: part.name for part in parts})
        return named

    def commit_partial(
        self, partial: Partial, outcome: Outcome, replaced: Sequence[Partial]
    ) -> Partial:
        if self._starts_anew:
            return partial
        assert outcome.file
        place, draft = self._place, f"{self._drafts}/{outcome.file.name}"
        name = draft if self._earlier.is_staged else f"{WORK_FOLDER}/{uuid.uuid4().hex}.partial"
        self._saved[place.source(name)] = name
        with writing(place):
            self._journal.append([partial_record(partial, outcome, self._writer.backend, name)])
            if name != draft:
                place.move({draft: name})
            if replaced:
                place.flush([name])
                place.remove([self._saved.pop(old.table) for old in replaced])
        return partial._replace(table=place.source(name))

    def complete(self, report: dict[str, Any], schema: pa.Schema, is_resumable: bool) -> None:
        """Puts the parts in place, and writes the report.

        With `is_resumable` the journal stays, so that skipped partitions can be tried again.
        """
        place, journal, earlier = self._place, self._journal, self._earlier
        self._add_to_report(report, schema)
        with writing(place):
            if earlier.is_staged:
                # An incremental run finds what was skipped in the report.
                keeps = is_resumable and not earlier.is_incremental
                partials = [*{*self._saved.values()} - {part.draft for part in self._parts}]
                plan = swap.decided(
                    journal, self._plan, self._parts, report, partials if keeps else None
                )
                self._may_tidy = False
                journal.save(plan)
                swap.finish(journal, plan)
                return
            place.flush([REPORT_NAME])
            place.put(REPORT_NAME, report_bytes(report))
            self._may_tidy = False
            journal.clear(self._saved.values() if is_resumable else None)

    def _take_over(self) -> None:
        """Inspects the output again under our claim, and finishes what a killed run has left."""
        with writing(self._place):
            self._earlier = self._inspection.earlier()
            if self._earlier.swap:
                swap.finish(self._journal, self._earlier.swap)
                announce(f"The parts that a stopped run left in {self._place} are now in place")
                self._earlier = self._inspection.earlier()
            if self._earlier.complete_report and self._has_leftovers():
                self._journal.clear()

    def _has_leftovers(self) -> bool:
        """Whether a run was killed after writing the report, or before it could add anything."""
        report, place = self._earlier.complete_report, self._place
        return bool(report and not report["skipped"] and place.has_work_folder())

    def _new_plan(self, cuts: Sequence[Any], names: Sequence[str]) -> dict[str, Any]:
        earlier = self._earlier
        plan = {"job": self._inspection.fingerprint, "partitions": cuts, "parts": names}
        if not earlier.is_staged:
            return {"format_version": DIRECT_FORMAT, **plan}
        return {
            "format_version": STAGED_FORMAT,
            **plan,
            "inputs": self._inspection.numbered_inputs(),
            "replaces": earlier.replaces,
            "extends": earlier.base is not None,
            "is_incremental": earlier.is_incremental,
            "is_published": earlier.is_published,
        }

    def _named(self, outcomes: Mapping[int, Outcome]) -> dict[int, Outcome]:
        """Gives the outcomes' parts their final names, and adds them to this run's parts."""
        named = {}
        for number, outcome in outcomes.items():
            parts = [part.of_table(self._plan["parts"][number]) for part in outcome.parts]
            named[number] = outcome._replace(parts=parts)
            self._parts += parts
            self._folders.update(part.folder for part in parts)
        if self.output.keys:
            self.output.keys.require_few(len(self._folders))
        return named

    def _add_to_report(self, report: dict[str, Any], schema: pa.Schema) -> None:
        earlier, job, base = self._earlier, self._inspection.fingerprint, self._earlier.base or {}
        written = earlier.written[1] if earlier.written and base.get("parts") else schema
        if change := increments.column_change(written, schema):
            # Only a map step's columns can have changed without being refused at the start.
            raise UsageError(
                f"cannot add to {self._place}: {change}\nLet the map step give the same types "
                "whatever its rows are, and start anew with --overwrite"
            )
        gaps = self._inspection.inputs.gaps(report, base) if job["files"] else {}
        if earlier.is_incremental:
            increments.add_to(report, earlier.base)
        if keys := self.output.keys:
            keys.stored(schema)  # after a map step, a result without rows has not been checked
            report["partition_by"] = keys.types(schema)
            keys.warn_of_lost_spelling(report["parts"], schema)
        backends = sorted(earlier.backends)
        report["resumed"] = {"partitions": len(earlier.numbers), "backends": backends}
        report["fingerprint"] = {"job": job, "schema": schema_text(schema), "gaps": gaps}
        source = self._inspection.plan.source
        if earlier.is_incremental and isinstance(source, FileSource):
            report["fingerprint"]["twins"] = increments.twin_numbers(source, report)

    def _tidy_up(self) -> None:
        """Cleans up after a failure. The plan stays if there is work to resume or to replace."""
        with contextlib.suppress(OSError, WriteError):
            if self._may_tidy:
                names = self.output.names()
                has_work = self._saved or REPORT_NAME in names or any(map(PART.fullmatch, names))
                is_kept = has_work or self._earlier.replaces or self._journal.has_records()
                self._journal.clear(self._saved.values() if is_kept else None)
