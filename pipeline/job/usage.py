"""What tasks count: facts about their rows, and where their time went."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tailrace.kernels.columns.table import Fallback, ReadReport


@dataclass(frozen=True)
class Tally:
    """Facts about the rows of some partitions, which the report adds up.

    Each partition is in a run's tally once, however often it was tried or resumed.
    """

    read: ReadReport = field(default_factory=ReadReport)
    statuses: Mapping[str, Mapping[int, int]] = field(
        default_factory=dict
    )  # rows, by step and status
    # What a pass of a fit has measured. No report or journal stores this.
    findings: tuple[Any, ...] = ()

    @classmethod
    def total(cls, tallies: Iterable[Tally]) -> Tally:
        reads, findings, statuses = [], list[Any](), defaultdict[str, Counter[int]](Counter)
        for tally in tallies:
            reads.append(tally.read)
            findings += tally.findings
            for step, counts in tally.statuses.items():
                statuses[step].update(counts)
        return cls(ReadReport.total(reads), dict(statuses), tuple(findings))

    def to_json(self) -> dict[str, Any]:
        return {
            "bytes_read": self.read.bytes_read,
            "decode_launches": self.read.launches,
            "fallbacks": [fallback._asdict() for fallback in self.read.fallbacks],
            "status_counts": {
                step: {str(status): counts[status] for status in sorted(counts)}
                for step, counts in self.statuses.items()
            },
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Tally:
        fallbacks = [Fallback(**item) for item in stored["fallbacks"]]
        statuses = {
            step: {int(status): count for status, count in counts.items()}
            for step, counts in stored["status_counts"].items()
        }
        return cls(ReadReport(stored["decode_launches"], fallbacks, stored["bytes_read"]), statuses)


@dataclass
class KernelTime:
    """The totals over one kernel's launches."""

    launches: int = 0
    length: int = 0
    seconds: float = 0.0

    def add(self, launches: int, length: int, seconds: float) -> None:
        self.launches += launches
        self.length += length
        self.seconds += seconds


@dataclass
class Usage:
    """What a task or a run spent. Unlike a `Tally`, it counts repeated work each time."""

    tasks: int = 0
    read_retries: int = 0
    splits: int = 0
    task_retries: int = 0
    unread_rows: int = 0  # rows that were left unread because a limit had enough
    # Seconds, by the name of the stage.
    stages: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    # By the names of the stage and the kernel.
    kernels: dict[tuple[str, str], KernelTime] = field(
        default_factory=lambda: defaultdict(KernelTime)
    )

    def add(self, other: Usage) -> None:
        self.tasks += other.tasks
        self.read_retries += other.read_retries
        self.splits += other.splits
        self.unread_rows += other.unread_rows
        self.task_retries += other.task_retries
        for stage, seconds in other.stages.items():
            self.stages[stage] += seconds
        for key, spent in other.kernels.items():
            self.kernels[key].add(spent.launches, spent.length, spent.seconds)
