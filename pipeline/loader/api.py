"""The loader that users hold."""

from __future__ import annotations

import contextlib
import copy
import functools
import hashlib
import json
import numbers
import os
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns.table import Fallback, Table
from tailrace.kernels.compute.batches.cut import cut_table
from tailrace.kernels.errors import UsageError
from tailrace.kernels.runtime.backends import announce_cpu, choose_backend, on_gpu
from tailrace.kernels.runtime.device import Device
from tailrace.kernels.runtime.streams import Stream
from tailrace.kernels.vortex.read import FallbackWarning, describe_fallbacks
from tailrace.pipeline.inputs.files import FileSource
from tailrace.pipeline.job import loading
from tailrace.pipeline.loader import ranks
from tailrace.pipeline.loader.blocks import names_and_rows
from tailrace.pipeline.loader.census import Census, stored_census, take_census
from tailrace.pipeline.loader.epoch import Batching, epoch_key, windows
from tailrace.pipeline.loader.feed import Feed
from tailrace.pipeline.loader.options import (
    MOST_STEP_ROWS,
    STATE_VERSION,
    LoaderOptions,
    LoaderState,
)
from tailrace.pipeline.loader.rows import BlockRows, can_stream
from tailrace.pipeline.loader.tensors import TorchBatches
from tailrace.pipeline.loader.vocabulary import has_text
from tailrace.pipeline.plan.fingerprint import steps_digest
from tailrace.pipeline.plan.plan import Plan
from tailrace.pipeline.plan.query import Query


class Loadable(Protocol):
    """What a loader needs of a data set."""

    @property
    def schema(self) -> pa.Schema | None: ...

    @property
    def _is_bound(self) -> bool: ...

    def _plan(self) -> Plan: ...

    def _query(self) -> Query: ...

    def _gathered_here(self) -> Table: ...


class Loader:
    """A data set's rows in batches, for one rank of a training job. `Dataset.loader` makes it.

    Each loop over it is an epoch. docs/training.md says what it promises.

    >>> loader = tailrace.scan({"x": [1, 2, 3, 4, 5]}).loader(2)
    >>> len(loader), [len(batch) for batch in loader]
    (3, [2, 2, 1])
    """

    def __init__(self, dataset: Loadable, backend: str, options: LoaderOptions) -> None:
        self._dataset, self._requested, self._options = dataset, backend, options
        rank, world_size = ranks.rank_and_world_size(options.rank, options.world_size)
        self._batching = Batching(options.batch_size, rank, world_size, options.drop_last)
        if self._batching.step_rows > MOST_STEP_ROWS:
            raise UsageError(f"batch_size * world_size may be at most {MOST_STEP_ROWS:,}")
        # A DataLoader's workers each get a copy of it, so they would all give the same batches.
        self._sharding_process = None if options.rank is None else os.getpid()
        self._seed, self._epoch, self._step, self._first_step = options.seed, 0, 0, 0
        self._tensors = TorchBatches(options.ragged, options.dtypes) if options.tensors else None
        self._given_words = options.vocabularies or {}
        if self._tensors and (schema := dataset.schema) is not None:
            self._tensors.check(schema, list(self._given_words))
        self._bytes_read, self._warned, self._has_coders = 0, set[Fallback](), False
        if data := sys.modules.get("torch.utils.data"):
            data.IterableDataset.register(Loader)  # or a DataLoader would try to index it

    def __len__(self) -> int:
        """The number of batches in an epoch, which is the same on every rank."""
        return self._batching.steps(sum(self._census.block_rows))

    def __iter__(self) -> Iterator[Any]:
        """Starts the epoch, or goes on from the state that was just loaded."""
        if ranks.is_data_loader_worker() and self._sharding_process != os.getpid():
            raise UsageError(
                "each of a DataLoader's workers would give all of this loader's batches. It reads "
                "ahead by itself, so loop over it directly, or give the DataLoader num_workers=0"
            )
        self._warn_of_empty_batches()
        self._step = self._first_step
        return self._batches(self._census, self._seed, self._epoch, self._step)

    def __repr__(self) -> str:
        size, rank, world_size, _ = self._batching
        place = f"rank {rank} of {world_size}, epoch {self._epoch}, step {self._step}"
        return f"<tailrace Loader: batches of {size:,} rows, {place}>"

    def __reduce__(self) -> Any:
        _, rank, world_size, _ = self._batching
        settled = {"seed": self._seed, "rank": rank, "world_size": world_size}
        arguments = self._dataset, self._requested, self._options.model_copy(update=settled)
        kept = ("_epoch", "_step", "_first_step", "_census")
        state = {name: vars(self)[name] for name in kept if name in vars(self)}
        return Loader, arguments, {**state, "_sharding_process": None}

    @property
    def epoch(self) -> int:
        """The epoch that a loop over it gives. Only `set_epoch` and a loaded state change it.

        >>> tailrace.scan({"x": [1, 2, 3]}).loader(2).epoch
        0
        """
        return self._epoch

    @property
    def bytes_read(self) -> int:
        """The stored bytes that this rank has read from files so far, in all epochs.

        >>> tailrace.scan({"x": [1, 2, 3]}).loader(2).bytes_read
        0
        """
        self._take_reports()
        return self._bytes_read

    @property
    def vocabularies(self) -> dict[str, list[str | None]]:
        """With `tensors="torch"`, each text column's values in the order of their codes.

        >>> rows = tailrace.scan({"city": ["Oslo", "Lima", "Oslo"]})
        >>> rows.loader(2, tensors="torch").vocabularies  # doctest: +SKIP
        {'city': ['Lima', 'Oslo']}
        """
        return copy.deepcopy(self._census.vocabularies | self._given_words)

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch, and with it the order. Call it on every rank before each loop.

        After `load_state_dict`, setting the state's own epoch keeps its place in that epoch.

        >>> loader = tailrace.scan({"x": [1, 2, 3]}).loader(2)
        >>> loader.set_epoch(3)
        """
        if not (isinstance(epoch, numbers.Integral) and int(epoch) >= 0):
            raise UsageError(f"epoch must be an integer of at least 0; got {epoch!r}")
        self._step = self._first_step = self._first_step if epoch == self._epoch else 0
        self._epoch = int(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Where it is, as plain data that JSON or `torch.save` can store. All ranks give the same.

        >>> loader = tailrace.scan({"x": [1, 2, 3]}).loader(2)
        >>> batch = next(iter(loader))
        >>> loader.state_dict()["step"]
        1
        """
        return {
            "format_version": STATE_VERSION,
            "epoch": self._epoch,
            "step": self._step,
            "seed": self._seed,
            "shuffle": self._options.shuffle,
            "step_rows": self._batching.step_rows,
            "data": self._digest,
            **self._census.as_state(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next loop go on with the batch that followed when `state` was taken.

        The state brings its seed, epoch and window. The number of ranks may have changed, as long
        as `batch_size * world_size` has not.

        >>> rows = tailrace.scan({"x": [1, 2, 3]})
        >>> first, second = rows.loader(2), rows.loader(2)
        >>> batch = next(iter(first))
        >>> second.load_state_dict(first.state_dict())
        >>> [len(batch) for batch in second]
        [1]
        """
        given = dict(state) if isinstance(state, Mapping) else state
        version = given.get("format_version") if isinstance(given, dict) else None
        if isinstance(version, int) and version > STATE_VERSION:
            raise UsageError(f"a later Tailrace saved this loader's state, in format {version}")
        found = loading.checked(LoaderState, given, "that is not a loader's state")
        for name, then, now in (
            ("batch_size * world_size", found.step_rows, self._batching.step_rows),
            ("shuffle", found.shuffle, self._options.shuffle),
        ):
            if then != now:
                raise UsageError(f"the state was saved with {name} = {then}, but here it is {now}")
        if found.data != self._digest:
            raise UsageError(
                "the state was saved for other rows: the files' names or lengths have changed, or "
                "the data set's steps"
            )
        census = stored_census(found, self._rows)
        schema = census.map_schema or self._rows.schema
        texts = [f.name for f in schema or () if self._tensors and has_text(f.type)]
        if lacking := set(texts).difference(found.vocabularies, self._given_words):
            raise UsageError(
                f"the state has no vocabulary for {min(lacking)!r}; give the loader one"
            )
        self._census, self._has_coders = census, False
        self._seed, self._epoch = found.seed, found.epoch
        self._step = self._first_step = found.step

    def _batches(self, census: Census, seed: int, epoch: int, step: int) -> Iterator[Any]:
        def note_place() -> None:
            # After another epoch was set or a state was loaded, this loop no longer counts.
            if self._epoch == epoch and self._census is census:
                self._step, self._first_step = step, 0

        rows, tensors = self._rows, self._tensors
        key = epoch_key(seed, epoch) if self._options.shuffle else None
        lengths = np.array(census.block_rows, np.int64)
        coming = windows(lengths, self._batching, census.window_rows, key, step)
        stream_of = tensors.stream if tensors else _current_stream
        feed = Feed(rows, census, self._as_tensors if tensors else cut_table, stream_of)
        with contextlib.closing(feed.runs(coming)) as runs:
            for batches in runs:
                self._take_reports()
                for batch in batches:
                    step += 1
                    note_place()
                    yield batch
                del batches, batch
        note_place()  # a loaded state may have left the loop no batch

    def _as_tensors(self, table: Table, batch_rows: int) -> Iterable[dict[str, Any]]:
        assert self._tensors
        if not self._has_coders:
            self._tensors.check(table.schema, list(self._given_words))  # a map step hid it
            self._tensors.use_vocabularies(table.device, self.vocabularies)
            self._has_coders = True
        return self._tensors.cut(table, batch_rows)

    @functools.cached_property
    def _plan(self) -> Plan:
        return self._dataset._plan()

    @property
    def _is_streamed(self) -> bool:
        return not self._dataset._is_bound and can_stream(self._plan)

    @functools.cached_property
    def _rows(self) -> BlockRows:
        plan, (backend, reason) = self._plan, choose_backend(self._requested)
        with on_gpu(ranks.own_gpu() if backend == "cuda" else 0):
            if not self._is_streamed:
                return BlockRows.of_table(self._dataset._gathered_here())
            if self._requested == "auto" and backend == "cpu":
                announce_cpu(reason)
            for doubt in (doubt for each in plan.with_sides for doubt in each.selection.doubts):
                warnings.warn(doubt, stacklevel=5)
            return BlockRows.of_plan(plan, backend)

    @functools.cached_property
    def _census(self) -> Census:
        rows, known = self._rows, self._given_words if self._tensors else None
        with rows.device.current_stream() if rows.device else contextlib.nullcontext():
            census = take_census(rows, self._options.window_rows, self._batching.step_rows, known)
        self._take_reports()
        return census

    @functools.cached_property
    def _digest(self) -> str:
        rows, plans = self._rows, self._plan.with_sides
        are_files_enough = self._is_streamed and rows.keeps_rows
        steps = "" if are_files_enough else steps_digest(self._dataset._query())
        sources = (plan.source for plan in (plans[1:] if self._is_streamed else plans))
        others = [names_and_rows(each) for each in sources if isinstance(each, FileSource)]
        described = json.dumps([rows.input.identity(), steps, *others])
        return hashlib.sha256(described.encode()).hexdigest()

    def _take_reports(self) -> None:
        reports = self._rows.reports if "_rows" in vars(self) else []
        while reports:
            report = reports.pop(0)
            self._bytes_read += report.bytes_read
            if fallbacks := [each for each in report.fallbacks if each not in self._warned]:
                self._warned.update(fallbacks)
                warnings.warn(describe_fallbacks(fallbacks), FallbackWarning, stacklevel=3)

    def _warn_of_empty_batches(self) -> None:
        batching = self._batching
        left = sum(self._census.block_rows) % batching.step_rows
        if 0 < left < batching.world_size and not batching.drop_last:
            warnings.warn(
                f"the epoch's last step has {left} of its rows for {batching.world_size} ranks, so "
                "some get an empty batch; drop_last=True leaves that step out",
                stacklevel=3,
            )


def _current_stream(device: Device) -> Stream:
    return device.current_stream()
