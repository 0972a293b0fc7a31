"""Which partitions a stage has, and which of them share a task."""

from __future__ import annotations

import enum
import sys
from collections.abc import Collection, Sequence
from typing import NamedTuple, cast

from tailrace.pipeline.execute.workers import WorkerInfo
from tailrace.pipeline.inputs.held import Held, with_neighbours_joined
from tailrace.pipeline.inputs.partitions import JOINED_BYTES, Sizing, partition_bytes
from tailrace.pipeline.inputs.source import Partition, Selection
from tailrace.pipeline.inputs.surveyed_files import FilePartitions, sizes_of
from tailrace.pipeline.job import config
from tailrace.pipeline.outputs.background import MOST_WRITES
from tailrace.pipeline.outputs.sinks import Sink
from tailrace.pipeline.plan.flow import MERGED_TOGETHER
from tailrace.pipeline.plan.one_pass import fused
from tailrace.pipeline.plan.stage import Stage
from tailrace.pipeline.plan.step import Reduction

# A worker joins its reads only if all take a quarter of its memory or less.
_JOINED_SHARE = 4
# Small partitions share a task up to this size.
_SHARED_BYTES = 32 << 20
_SHARED_PARTITIONS = 128
_LEAST_TASKS_PER_WORKER = 8
# Steps that are fused into an aggregate's kernel add no columns, unless it meets too many groups
# and they run one by one. Counting a quarter of those columns keeps even such a partition within
# half of a GPU, or of a memory limit.
_FUSED_DISCOUNT = 4
# Parts that are being written may hold 1/24 of a GPU's memory, and 1/4 of a memory limit.
_WRITING_SHARE, _WRITING_LIMIT_SHARE = 24, 4
_HOST_WRITING_BYTES = 128 << 20
_LEAST_PART_BYTES = 256 << 20
LONG_PART_BYTES = 512 << 20  # for a result that is not cut into partitions


class RunOptions(NamedTuple):
    """What a job says about how it is run."""

    cluster: config.Cluster
    partition_rows: int | None = None
    skips: bool = False  # a partition that fails is left out
    keeps_long_tables: bool = False  # the whole result is kept, and its tables may have any length
    is_reported: bool = True  # the report lists the rows that each partition gave

    def memory_limit(self, workers: Sequence[WorkerInfo]) -> int | None:
        limits = [self.cluster.memory_limit(worker.device_memory) for worker in workers]
        limits += [worker.spill_limit for worker in workers if worker.backend == "cuda"]
        return min(filter(None, limits), default=None)

    def piece_bytes(self, workers: Sequence[WorkerInfo]) -> int:
        """Returns how many bytes a step that multiplies rows may make at a time."""
        memory = min(worker.device_memory or 0 for worker in workers)
        return partition_bytes(memory, self.memory_limit(workers), aggregates=False)

    def writing_bytes(self, workers: Sequence[WorkerInfo]) -> int:
        """Returns how much of a worker's memory the parts that are being written may hold."""
        gpu_bytes = (_gpu_memory(workers) or 0) // _WRITING_SHARE
        limit = self.memory_limit(workers) or sys.maxsize
        return min(gpu_bytes or _HOST_WRITING_BYTES, limit // _WRITING_LIMIT_SHARE)


class Joining(enum.Enum):
    """What a task does with the one table that it has read for several partitions."""

    NO_STEPS = enum.auto()  # it keeps the table as it is
    STEPS_ONCE = enum.auto()  # it runs the steps on the whole table, which changes no result
    STEPS_FOR_EACH = enum.auto()  # it runs the steps on each partition's rows in turn


class Layout(NamedTuple):
    """A stage's partitions, and the tasks that they are dealt into."""

    partitions: Sequence[Partition]
    groups: Sequence[Sequence[int]]  # for each task still to do, the numbers of its partitions
    joined: Collection[int] = ()  # the first numbers of the groups that are read as one table
    joining: Joining = Joining.NO_STEPS


def lay_out(
    stage: Stage,
    sink: Sink,
    options: RunOptions,
    workers: Sequence[WorkerInfo],
    spread: int,
    selection: Selection | None = None,
) -> Layout:
    """Cuts a stage's input into partitions for `spread` workers, and groups them into tasks.

    A resumed run keeps the earlier run's cuts. If `selection` is given, it replaces the stage's
    own: the run has narrowed it, or has made its partitions.
    """
    first, selection, earlier = stage.chain[0], selection or stage.selection, sink.earlier
    memory, limit = min(w.device_memory or 0 for w in workers), options.memory_limit(workers)
    sizing = _sizing(stage, selection, options, workers, spread)
    if earlier.cuts is None:
        partitions = selection.partitions(sizing)
        if sink.writes_in_background and _gpu_memory(workers) and not first.reduction:
            partitions = _enough_to_write(selection, sizing, partitions)
    else:
        partitions = selection.restored(earlier.cuts)
    if partitions and isinstance(partitions[0], Held) and _takes_any_length(first, options):
        partitions = with_neighbours_joined(cast(Sequence[Held], partitions))
    done = earlier.numbers
    left = [number for number in range(len(partitions)) if number not in done]
    sizes = sizes_of(partitions, sizing.added_row_bytes)
    only_keeps = sink.keeps and not first.all_steps
    if memory and not options.partition_rows:
        joining = Joining.NO_STEPS if only_keeps else _joining(first, options)
        if joining and isinstance(partitions, FilePartitions) and partitions.has_alike:
            layout = _of_small_files(partitions, sizes, left, sizing, joining, len(workers))
            if layout:
                return layout
        groups = _joined_reads(partitions, len(workers), limit or memory) if only_keeps else []
        if joined := {group[0] for group in groups if group[1:]}:
            return Layout(partitions, groups, joined)
    gathers = isinstance(first.reduction, Reduction) and first.reduction.gathers
    is_unsaved = gathers or (first.reduction and sink.for_partials.keeps)
    if is_unsaved and len(workers) == 1 and _fit_one_merge(partitions):
        # Separate tasks would only add round trips, since none could run beside another.
        return Layout(partitions, [range(len(partitions))])
    return Layout(partitions, _shared_tasks(partitions, sizes, left, sizing))


def _sizing(
    stage: Stage,
    selection: Selection,
    options: RunOptions,
    workers: Sequence[WorkerInfo],
    spread: int,
) -> Sizing:
    first, gpu_memory = stage.chain[0], _gpu_memory(workers)
    is_unwritten = first.reduction is not None or options.keeps_long_tables
    is_fused = bool(
        gpu_memory and first.reduction and fused(first.steps, first.reduction, selection.schema)
    )
    max_bytes = partition_bytes(gpu_memory, options.memory_limit(workers), is_unwritten, is_fused)
    added = stage.added_row_bytes() // (_FUSED_DISCOUNT if is_fused else 1)
    return Sizing(selection.rows, spread, max_bytes, added, options.partition_rows)


def _joining(stage: Stage, options: RunOptions) -> Joining | None:
    """Chooses how joined files go through the steps.

    A limit gets None, so that it reads no more files than it needs.
    """
    if isinstance(stage.reduction, Reduction) and stage.reduction.enough_rows is not None:
        return None
    reports_each = options.is_reported and not stage.reduction
    as_one = _takes_any_length(stage, options) and not reports_each
    return Joining.STEPS_ONCE if as_one else Joining.STEPS_FOR_EACH


def _of_small_files(
    files: FilePartitions,
    sizes: Sequence[int],
    left: Sequence[int],
    sizing: Sizing,
    joining: Joining,
    workers: int,
) -> Layout | None:
    """Returns a layout in which neighbouring files share a read, or None if no two can."""
    if joining is Joining.STEPS_FOR_EACH:
        shared = _shared_tasks(files, sizes, left, sizing)
        runs = [run for group in shared for run in files.joinable_runs(sizes, group, sys.maxsize)]
    else:
        share = sum(sizes) // workers + max(sizes)
        runs = files.joinable_runs(sizes, left, min(share, sizing.max_bytes, JOINED_BYTES))
    joined = [run for run in runs if run[1:]]
    alone = _shared_tasks(files, sizes, [run[0] for run in runs if not run[1:]], sizing)
    firsts = {run[0] for run in joined}
    return Layout(files, sorted(joined + alone), firsts, joining) if joined else None


def _takes_any_length(stage: Stage, options: RunOptions) -> bool:
    """Whether several partitions can go through the steps as one table, with no visible effect."""
    if any(step.sees_partitions for step in stage.steps):
        return False
    if stage.reduction:
        return isinstance(stage.reduction, Reduction)
    return options.keeps_long_tables


def _gpu_memory(workers: Sequence[WorkerInfo]) -> int | None:
    is_gpu = workers[0].backend == "cuda"
    return min(worker.device_memory or 0 for worker in workers) if is_gpu else None


def _enough_to_write(
    selection: Selection, sizing: Sizing, partitions: Sequence[Partition]
) -> Sequence[Partition]:
    """Cuts a middling job into smaller partitions, since storage needs several writes at once."""
    sizes = sizes_of(partitions, sizing.added_row_bytes)
    wanted = max(sum(sizes) // (MOST_WRITES * sizing.workers), _LEAST_PART_BYTES)
    if sizing.max_rows or max(sizes, default=0) <= wanted:
        return partitions
    return selection.partitions(sizing._replace(max_bytes=wanted))


def _fit_one_merge(partitions: Sequence[Partition]) -> bool:
    first, *others = partitions
    return len(others) < MERGED_TOGETHER and all(map(first.can_share_task, others))


def _joined_reads(partitions: Sequence[Partition], workers: int, memory: int) -> list[list[int]]:
    """Groups neighbours to be read as one, if all fit easily. It is for a stage without steps."""
    share = sum(partition.nbytes for partition in partitions) // workers + len(partitions)
    groups: list[list[int]] = []
    joined = None
    for number, partition in enumerate(partitions):
        joined = joined and joined.then(partition)
        if not (joined and joined.nbytes <= share <= memory // _JOINED_SHARE):
            groups.append([])
            joined = partition
        groups[-1].append(number)
    return groups


def _shared_tasks(
    partitions: Sequence[Partition], sizes: Sequence[int], numbers: Sequence[int], sizing: Sizing
) -> list[list[int]]:
    """Small neighbours share a task, if there are plenty for every worker."""
    most = min(len(numbers) // (sizing.workers * _LEAST_TASKS_PER_WORKER), _SHARED_PARTITIONS)
    groups: list[list[int]] = []
    room = -1
    for number in numbers:
        size = sizes[number]
        if (
            size > room
            or len(groups[-1]) >= most
            or groups[-1][-1] != number - 1
            or not partitions[groups[-1][0]].can_share_task(partitions[number])
        ):
            groups.append([])
            room = min(sizing.max_bytes, _SHARED_BYTES)
        groups[-1].append(number)
        room -= size
    return groups
