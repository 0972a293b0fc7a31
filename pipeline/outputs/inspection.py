"""What an output holds already, and whether a run may replace, continue or add to it."""

from __future__ import annotations

import contextlib
import dataclasses
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tailrace.kernels.errors import UsageError
from tailrace.pipeline.inputs.files import FileSource
from tailrace.pipeline.outputs import swap
from tailrace.pipeline.outputs.folder import DRAFT, PART, REPORT_NAME, OutputFolder
from tailrace.pipeline.outputs.increments import Inputs, require_extensible
from tailrace.pipeline.outputs.journal import Journal, is_staged, stored_schema
from tailrace.pipeline.outputs.saved_work import Takeover, saved_work
from tailrace.pipeline.outputs.sinks import Mode
from tailrace.pipeline.plan.fingerprint import differences
from tailrace.pipeline.plan.plan import Plan

Stored = Mapping[str, Any]  # a report, or a journal's plan

_UNRECORDED = "nothing there says what inputs and steps it was made from"


@dataclass(frozen=True)
class Inspection:
    """Compares a run with what its output already holds. Nothing here changes a file."""

    output: OutputFolder
    plan: Plan
    fingerprint: dict[str, Any]
    mode: Mode

    def __post_init__(self) -> None:
        if self.mode.overwrite and self.mode.resume:
            raise UsageError("--overwrite and --resume exclude each other")
        if self.mode.incremental:
            require_extensible(self.plan)

    def earlier(self) -> Takeover:
        """Returns what the run takes over, or raises a UsageError if it may not write there."""
        names, saved = self.output.names(), None
        with contextlib.suppress(UsageError):
            saved = self._journal.plan()
        if saved and "swap" in saved and (found := self._stopped_swap(saved)):
            return found
        if self.mode.overwrite:
            replaces = self._replaced_files(names, saved)
            stages = bool(replaces) or REPORT_NAME in names or self._always_stages
            return Takeover(is_staged=stages, replaces=replaces)
        parts = list(filter(self._is_like_our_parts, names))
        self._require_no_input(parts)
        if not (parts or REPORT_NAME in names or self._journal.has_records()):
            return Takeover(is_staged=self._always_stages, is_incremental=self.mode.incremental)
        if not any(self.mode):
            is_stopped = REPORT_NAME not in names and self._journal.has_records()
            raise self._taken(is_unfinished=is_stopped or _is_waiting(saved))
        with self._sound():
            return self._continued(names, self._journal.plan(), self.output.report())

    @property
    def _journal(self) -> Journal:
        return Journal(self.output.place)

    @property
    def inputs(self) -> Inputs:
        return Inputs(self.output, self.plan, self.fingerprint)

    @property
    def _always_stages(self) -> bool:
        """Whether parts must stay drafts until the end, even in an empty output.

        A store's moves are too slow to wait for one by one, and a key's value can be refused late.
        Also, only staged work can go on after more input files have come, or give a table any
        number of parts.
        """
        has_many = bool(self.output.keys) or self.plan.may_be_long
        return self.output.place.folder is None or has_many or self.mode.incremental

    def _stopped_swap(self, saved: Stored) -> Takeover | None:
        """Takes over a swap that was stopped halfway.

        Returns None if it cannot be finished, but this run overwrites the output anyway.
        """
        if not any(self.mode):
            raise self._taken(is_unfinished=True)
        with contextlib.suppress(*[UsageError] * self.mode.overwrite), self._sound():
            if lost := swap.lost_part(self._journal, saved):
                raise self._refusal(f"its new part {lost} has been removed or changed")
            return Takeover(swap=saved)
        return None

    def _continued(self, names: Sequence[str], saved: Stored | None, report: Any) -> Takeover:
        report = report if report and "fingerprint" in report else None
        is_direct = saved is not None and not is_staged(saved)
        was_incremental = saved is not None and saved.get("is_incremental", False)
        if (self.mode.incremental or was_incremental) and (report or not is_direct):
            return self._increment(names, saved if _is_waiting(saved) else None, report)
        # A direct run removes the report before it saves anything, so work beside one is left over.
        if saved and not (is_direct and report and not report["skipped"]):
            self._require_same(saved["job"])
            return self._unfinished(names, saved)
        if not report:
            raise self._refusal(_UNRECORDED)
        self._require_same(report["fingerprint"]["job"])
        if report["skipped"] and "incremental" in report:  # it has no journal to retry them from
            return self._increment(names, None, report)
        self._require_whole(report)
        return Takeover(complete_report=report)

    def _unfinished(self, names: Sequence[str], saved: Stored) -> Takeover:
        if self.plan.has_query:
            return Takeover(is_staged=True, replaces=self._replaced_files(names, saved))
        found = saved_work(self.output, saved)
        if found.is_staged and not saved["extends"]:
            parts = (part for outcome in found.parts.values() for part in outcome.parts)
            kept = {part.name for part in parts if not part.draft}
            found.replaces = [n for n in self._replaced_files(names, saved) if n not in kept]
        return found

    def _increment(self, names: Sequence[str], saved: Stored | None, report: Any) -> Takeover:
        """Works out what an incremental run adds to the output.

        Staged work that no longer fits is dropped, since no reader has seen any of it.
        """
        require_extensible(self.plan)
        inputs, begun = self.inputs, self._begun(names, saved) if saved else None
        if saved and begun and not saved["extends"]:
            return begun
        if not report:
            if REPORT_NAME in names or any(map(self._is_like_our_parts, names)):
                if saved:
                    self._require_same(saved["job"])
                raise self._refusal(_UNRECORDED)
            return Takeover(is_staged=True, is_incremental=True)
        covered, skipped = inputs.covered(report)
        schema = stored_schema(report["fingerprint"]["schema"])
        if changes := inputs.changes(covered):
            raise self._refusal("since it was written," + _listed(changes))
        self._require_whole(report)
        self._require_no_foreign(names, report["parts"])
        if saved and not saved["is_incremental"]:
            problem = "is given up, because the job has changed since it began"
            warnings.warn(
                f"the unfinished overwrite of {self.output.place} {problem}", stacklevel=2
            )
        left = inputs.remainder(covered, skipped)
        unread = {item["path"] for item in report["skipped"]}
        if not any(left) and unread == self.plan.selection.unreadable.keys():
            return Takeover(complete_report=report)
        if misfit := inputs.misfit(schema):
            raise self._refusal(misfit)
        found = begun or Takeover(is_staged=True, is_incremental=True, remainder=left)
        return dataclasses.replace(found, base=report, written=(report["rows"], schema))

    def _begun(self, names: Sequence[str], saved: Stored) -> Takeover | None:
        """Takes over a stopped run's work, and the files that are new since, if the work fits."""
        inputs = self.inputs
        if inputs.changes(saved["job"]):
            return None
        found = self._unfinished(names, saved)
        if any(inputs.misfit(outcome.schema) for outcome in found.parts.values()):
            return None
        cuts = [[saved["inputs"][number], ranges] for number, ranges in saved["partitions"]]
        found.cuts, found.remainder = None, inputs.remainder(saved["job"], cuts)
        found.is_incremental = saved["is_incremental"]
        return found

    def _replaced_files(self, names: Sequence[str], saved: Stored | None) -> list[str]:
        """Returns the files that an overwrite removes, or refuses if some may not be ours.

        Ours are the parts that the report or the journal lists, if there is either.
        """
        lists = list(_lists_of_parts(self.output.report(), saved))
        listed = {name for parts in lists for name in parts if PART.fullmatch(str(name))}
        alike = set(filter(self._is_like_our_parts, names))
        self._require_no_input([*listed, *alike])
        # Only at the top does a name suffice. A key's folder could be an output of its own.
        self._require_no_foreign(names, listed if lists else {n for n in alike if "/" not in n})
        drafts = filter(DRAFT.fullmatch, names)
        return sorted({*self.output.place.sizes(listed | alike), *drafts})

    def _require_no_input(self, names: Sequence[str]) -> None:
        for plan in self.plan.with_sides:
            self.output.require_no_input(names, plan.source)

    def _require_no_foreign(self, names: Sequence[str], ours: Iterable[str]) -> None:
        if foreign := set(filter(self._is_like_our_parts, names)).difference(ours):
            raise UsageError(
                f"output.path: the earlier run did not write {self.output.place}/{min(foreign)}, "
                "and it would pass for a part; move it away"
            )

    def _require_whole(self, report: Stored) -> None:
        sizes = self.output.place.sizes(report["parts"])
        if missing := [name for name in report["parts"] if name not in sizes]:
            raise self._refusal(f"it was complete, but {missing[0]} has been removed")
        if sum(sizes.values()) != report["bytes_written"]:
            raise self._refusal("it was complete, but its parts have been changed")

    def _require_same(self, earlier: Stored) -> None:
        if changes := differences(earlier, self.fingerprint, self.output.place.folder):
            raise self._refusal("since it began," + _listed(changes))

    @contextlib.contextmanager
    def _sound(self) -> Iterator[None]:
        """Reports errors in reading a stored plan or report as damage. It may have any shape."""
        try:
            yield
        except UsageError:
            raise
        except (AttributeError, IndexError, KeyError, TypeError, ValueError):
            raise self._journal.refusal("it is damaged") from None

    def _taken(self, is_unfinished: bool) -> UsageError:
        state = "an unfinished output; continue it with --resume"
        state = state if is_unfinished else "an output; choose another folder"
        return UsageError(
            f"output.path: {self.output.place} already holds {state}, or replace it with "
            "--overwrite (resume=True or overwrite=True in Python)"
        )

    def _refusal(self, cause: str) -> UsageError:
        action = "add to" if self.mode.incremental else "resume"
        return UsageError(
            f"cannot {action} {self.output.place}: {cause}\nStart anew with --overwrite"
        )

    def _is_like_our_parts(self, name: str) -> bool:
        return bool(PART.fullmatch(name)) and name.endswith(self.output.suffix)

    def numbered_inputs(self) -> list[str]:
        """Returns the fingerprint's name for each file, by the number that cuts give the file."""
        source, names = self.plan.source, self.fingerprint["files"]
        if not isinstance(source, FileSource) or len(names) != len(source.paths):
            return []
        by_path = dict(zip(source.paths, names, strict=True))
        return [by_path[path] for path in source.opened_paths]


def _is_waiting(saved: Stored | None) -> bool:
    """Whether it is the plan of a run that has yet to show any of its parts."""
    return saved is not None and is_staged(saved) and not saved.get("is_published")


def _lists_of_parts(report: Stored | None, saved: Stored | None) -> Iterator[Sequence[str]]:
    if report and "parts" in report:
        yield report["parts"]
    if saved and is_staged(saved):
        yield saved.get("replaces", ())
        yield saved.get("swap", {}).get("report", {}).get("parts", ())
    elif saved and "parts" in saved:
        yield saved["parts"]


def _listed(changes: Sequence[str]) -> str:
    return "".join(f"\n  {text}" for text in changes)
