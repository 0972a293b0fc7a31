"""Pickling and copying a data set.

A pickle carries a data set to another process with the same release; it is no stored format. Most
of a data set is plain data: its steps, and what was learnt of its files, with their versions. Three
parts belong to one process, and are replaced wherever they occur, even inside a join or a query:

- A Dask client becomes its scheduler's address.
- Persisted partitions become a table in memory, with the same partitions.
- A map step's function is dropped from its options, since the step already has it as bytes.

Unpickling opens no file, device or connection, and does not load a map step's function. An error
there would kill a worker of `multiprocessing.Pool`, whose caller would then wait for ever.
"""

from __future__ import annotations

import copy
import dataclasses
import io
import pickle
from collections.abc import Callable
from typing import Any, TypeVar

import cloudpickle
import pyarrow as pa

from tailrace.kernels.columns.pickling import by_value
from tailrace.kernels.columns.table import Table
from tailrace.pipeline import executors
from tailrace.pipeline.inputs.held import HeldSource
from tailrace.pipeline.inputs.memory import PartitionedTable
from tailrace.pipeline.job import config

Rows = TypeVar("Rows", bound=Any)  # a `Dataset`, which lies above this module


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, rows_of: Callable[[HeldSource], pa.Table]) -> None:
        super().__init__(file)
        self._rows_of = rows_of

    def reducer_override(self, part: object) -> Any:
        if isinstance(part, Table):
            return by_value(part)
        if isinstance(part, HeldSource):
            table = Table.from_arrow(None, self._rows_of(part))
            return PartitionedTable, (table, [held.rows for held in part.partitions])
        if isinstance(part, config.MapOptions):
            return _named_map, (config.function_name(part.function),)
        return super().reducer_override(part)


def reduced(dataset: Any) -> tuple[Any, ...]:
    """Returns the value of a data set's `__reduce__`."""

    def rows_of(held: HeldSource) -> pa.Table:
        bare = type(dataset)(held, config.Reading(), dataset._cluster, dataset._client)
        return bare.to_arrow()

    client, file = executors.for_another_process(dataset._client), io.BytesIO()
    _Pickler(file, rows_of).dump({**vars(dataset), "_client": client, "_is_bound": False})
    return _restored, (type(dataset), file.getvalue())


def shallow_copy(dataset: Rows) -> Rows:
    """Returns a data set that shares all but the reports of later actions."""
    copied: Rows = dataclasses.replace(dataset, _reports=[*dataset._reports])
    return copied


def deep_copy(dataset: Rows, memo: dict[int, Any]) -> Rows:
    """Returns a data set that shares only the client and any persisted partitions."""
    memo[id(dataset._client)] = dataset._client
    copied: Rows = type(dataset)(**copy.deepcopy(vars(dataset), memo))
    return copied


def _restored(kind: Callable[..., Rows], fields: bytes) -> Rows:
    return kind(**pickle.loads(fields))


def _named_map(name: str) -> config.MapOptions:
    return config.MapOptions.model_construct(function=name)  # a lambda's name would fail the check
