"""What an incremental run adds to an output: the input files that its report does not cover."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from tailrace.kernels.columns.widening import common_field
from tailrace.kernels.errors import UsageError
from tailrace.kernels.storage.durable import writing
from tailrace.kernels.storage.urls import without_secrets
from tailrace.pipeline.inputs.files import FileSource
from tailrace.pipeline.inputs.source import Remainder
from tailrace.pipeline.outputs.folder import OutputFolder
from tailrace.pipeline.outputs.journal import Journal
from tailrace.pipeline.plan.fingerprint import differences, recorded_name
from tailrace.pipeline.plan.plan import Plan
from tailrace.pipeline.plan.step import Barrier

_SUMMED = ("input_rows", "rows", "bytes_written", "escaped_cells")


def require_extensible(plan: Plan) -> None:
    """Refuses a job whose result is not simply each file's result, concatenated."""
    if plan.has_query:
        raise UsageError("--incremental needs a job with `input`, and not `sql`; use --overwrite")
    if not all(isinstance(each.source, FileSource) for each in plan.with_sides):
        raise UsageError("--incremental needs a job that reads files")
    assert isinstance(plan.source, FileSource)
    for step in plan.steps:
        if isinstance(step, Barrier):
            raise UsageError(
                f"--incremental: {step.key} spans partitions, so a new file would change the rows "
                "that are written already; use --overwrite"
            )
    for name, count in Counter(map(without_secrets, plan.source.paths)).items():
        if count > 1:
            raise UsageError(f"--incremental cannot tell apart the {count} inputs at {name}")


def recorded_twins(output: OutputFolder, paths: Sequence[str]) -> dict[str, str]:
    """Maps files that the output already covers to a "twin", a file with the same schema.

    Such files need not even be opened. Opening a text file parses all of it, so without this every
    run would read all earlier input.
    """
    try:
        with writing(output.place):
            plan, report = Journal(output.place).plan(), output.report()
        if not report or (plan and not (plan["extends"] and "swap" not in plan)):
            return {}  # what is unfinished there may need any file
        by_name = {recorded_name(path, output.place.folder): path for path in paths}
        stored = report["fingerprint"]
        found = [by_name.get(name) for name in stored["job"]["files"]]
        twins = {path: found[k] for path, k in zip(found, stored["twins"], strict=True)}
    except (IndexError, KeyError, TypeError, ValueError):  # the inspection says what is wrong
        return {}
    return {
        path: twin for path, twin in twins.items() if path and twin and twins[twin] == twin != path
    }


def twin_numbers(source: FileSource, report: Mapping[str, Any]) -> list[int]:
    """Returns the place of each file's twin, or else its own, for the next `recorded_twins`."""
    uncovered = {item["path"] for item in report["skipped"]}
    twins, firsts = source.twins(), dict[str, int]()
    return [
        firsts.setdefault(twins[path], k)
        if path in twins and without_secrets(path) not in uncovered
        else k
        for k, path in enumerate(source.paths)
    ]


@dataclass(frozen=True)
class Inputs:
    """A job's input files, against which earlier runs' records are compared."""

    output: OutputFolder
    plan: Plan
    job: Mapping[str, Any]  # the job's fingerprint

    def changes(self, earlier: Mapping[str, Any]) -> list[str]:
        """Lists all that differs from an earlier fingerprint, except for files new since then."""
        old, new, folder = _read_files(earlier), self.job["files"], self.output.place.folder
        same = None if old is None else {name: new[name] for name in old if name in new}
        return differences({**earlier, "files": old}, {**self.job, "files": same}, folder)

    def misfit(self, schema: pa.Schema) -> str | None:
        """Says how the result's columns differ from those of the parts already written."""
        now = self.plan.schema
        return None if now is None else column_change(schema, now)

    def covered(self, report: Mapping[str, Any]) -> tuple[dict[str, Any], list[Any]]:
        """Returns the report's fingerprint for the files that it has rows of, and skipped cuts."""
        stored, job = report["fingerprint"], report["fingerprint"]["job"]
        if job["files"] is None:
            return job, []
        # The reports of release 0.3 say what was skipped only by its paths.
        gaps = stored["gaps"] if "gaps" in stored else self.gaps(report, {})
        files, cuts = dict(job["files"]), list[Any]()
        for name, ranges in gaps.items():
            if name not in files:
                raise UsageError(
                    f"cannot add to {self.output.place}: rows of {os.path.basename(name)} were "
                    "skipped, and it has moved since\nStart anew with --overwrite"
                )
            if ranges is None:
                del files[name]
            else:
                cuts += [[name, [rows]] for rows in ranges]
        return {**job, "files": files}, cuts

    def gaps(self, report: Mapping[str, Any], base: Mapping[str, Any]) -> dict[str, Any]:
        """Returns each file's skipped rows, or None if neither this run nor `base` has any of it.

        Files are named as in a fingerprint, since the next run may reach them by other paths.
        """
        folder, failed = self.output.place.folder, defaultdict[str, list[list[int]]](list)
        for item in report["skipped"]:
            if item["start"] is not None:
                failed[recorded_name(item["path"], folder)].append([item["start"], item["stop"]])
        if not failed:
            return {}
        paths = {item["path"] for item in report["partitions"] if item["rows"] is not None}
        begun = {recorded_name(path, folder) for path in paths}
        if base:
            begun.update(_read_files(self.covered(base)[0]) or ())
        return {name: ranges if name in begun else None for name, ranges in failed.items()}

    def remainder(self, earlier: Mapping[str, Any], cuts: Sequence[Any]) -> Remainder:
        """Returns what is left to read: those cuts, and then the files that `earlier` lacks.

        The cuts name their files as a fingerprint does.
        """
        assert isinstance(self.plan.source, FileSource)
        paths = dict(zip(self.job["files"], self.plan.source.paths, strict=True))
        old, new = _read_files(earlier) or {}, _read_files(self.job) or {}
        return Remainder(
            [(paths[name], ranges) for name, ranges in cuts],
            [paths[name] for name in new if name not in old],
        )


def column_change(written: pa.Schema, now: pa.Schema) -> str | None:
    """Says what would keep other libraries from reading parts of both schemas as one table."""
    if now == written:
        return None
    if now.names != written.names:
        odd = set(now.names) ^ set(written.names)
        state = f"column {min(odd)!r} is not in both" if odd else "their order differs"
        return f"the new files change the result's columns: {state}"
    for was, field in zip(written, now, strict=True):
        if common_field(was, field) is None:
            return f"the new files make column {field.name!r} {field.type}; it was {was.type}"
    return None


def add_to(report: dict[str, Any], base: Mapping[str, Any] | None) -> None:
    """Turns the report of what a run has added into the report of the whole output."""
    done = [item for item in report["partitions"] if item["rows"] is not None]
    report["incremental"] = {
        "files": len({item["path"] for item in done}),
        "partitions": len(report["partitions"]),
        "input_rows": report["input_rows"],
        "rows": report["rows"],
    }
    if base is None:
        return
    for key in _SUMMED:
        report[key] += base.get(key, 0)
    report["parts"] = [*base["parts"], *report["parts"]]
    # Those that were skipped have been tried again, and so are among the new ones.
    kept = [item for item in base["partitions"] if item["rows"] is not None]
    report["partitions"] = [*kept, *report["partitions"]]
    for step, counts in base.get("status_counts", {}).items():
        total = Counter(counts) + Counter(report["status_counts"].get(step, {}))
        report["status_counts"][step] = {key: total[key] for key in sorted(total, key=int)}


def _read_files(job: Mapping[str, Any]) -> dict[str, Any] | None:
    """Returns the stamps of the files that could be opened, which a stamp's last item says."""
    files = job["files"]
    return None if files is None else {name: stamp for name, stamp in files.items() if stamp[-1]}
