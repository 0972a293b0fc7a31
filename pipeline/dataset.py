"""`tailrace.scan` and the data set that it returns: a job that is built step by step in Python."""

from __future__ import annotations

import contextlib
import dataclasses
import numbers
import os
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NoReturn, Unpack, cast

import pyarrow as pa

from tailrace.kernels.columns.categorical import Marks
from tailrace.kernels.columns.data_frames import as_data_frame, require_pandas
from tailrace.kernels.columns.hints import Backend, Compression
from tailrace.kernels.columns.rebatch import in_batches
from tailrace.kernels.columns.table import Table
from tailrace.kernels.errors import TailraceError, UsageError
from tailrace.pipeline import executors, pickling, runner
from tailrace.pipeline.cluster.address import ClientOrAddress
from tailrace.pipeline.execute.executor import Executor
from tailrace.pipeline.inputs.csv_repairs import with_csv_repairs
from tailrace.pipeline.inputs.files import FileSource
from tailrace.pipeline.inputs.held import HeldSource
from tailrace.pipeline.inputs.memory import MemorySource
from tailrace.pipeline.inputs.source import Source
from tailrace.pipeline.job import config, loading
from tailrace.pipeline.job.hints import Data, ExecutorName, ScanKeywords
from tailrace.pipeline.notebook import counting, display
from tailrace.pipeline.notebook.arrow_stream import batch_reader
from tailrace.pipeline.notebook.describing import described
from tailrace.pipeline.outputs.sinks import Mode
from tailrace.pipeline.plan.building import build_step
from tailrace.pipeline.plan.explain import explained_plan
from tailrace.pipeline.plan.join_step import Join
from tailrace.pipeline.plan.plan import Plan
from tailrace.pipeline.plan.query import Query, has_int96
from tailrace.pipeline.plan.step import Step, schemas_through, warn_of_alike_names
from tailrace.pipeline.step_methods import StepMethods

if TYPE_CHECKING:
    import dask.array
    import pandas
    from distributed import Client

    from tailrace.kernels.fit.fitted import Fitted
    from tailrace.pipeline.loader.api import Loader
    from tailrace.pipeline.loader.options import FloatTypes

_MOST_LIMITED_ROWS = 2**62 - 1


class _NotComputed(UsageError, TypeError):
    """It is a TypeError too, since that is how Python code finds out what cannot be iterated."""

    def __str__(self) -> str:
        return (
            "a data set holds no rows until an action runs it; use its to_pandas(), to_arrow(), "
            "head() or iter_batches()"
        )


def scan(
    paths: Data,
    columns: Sequence[str] | None = None,
    filter: str | None = None,
    client: Client | None = None,
    *,
    backend: Backend = "auto",
    executor: ExecutorName = "dask",
    **options: Unpack[ScanKeywords],
) -> Dataset:
    """Opens files, or data in memory, as a lazy data set.

    `paths` is a file, a folder, a glob, a URL or a list of them. It can also be a table, a
    DataFrame, a mapping of names to arrays, an [n, 6] array of cells, or another data set.
    `columns` chooses the columns and `filter` is a SQL condition on them. The `options` are the
    other keys of a job's `input`, such as `partition_rows` and `csv`.

    Actions run on the Dask cluster of `client`. Without one, the first action that needs a cluster
    starts one on this machine, which lasts as long as the process. With `executor="local"` there is
    no cluster, and actions run in this process on one device. `backend` chooses between the GPU and
    the CPU.

    >>> rows = tailrace.scan({"shop": ["a", "b", "a"], "price": [3, 5, 4]}, filter="price > 3")
    >>> rows.head().to_pydict()
    {'shop': ['b', 'a'], 'price': [5, 4]}
    """
    chosen = {"backend": backend, "executor": executor}
    settings = loading.checked(config.Cluster, chosen, "scan got a bad argument")
    executors.require_no_client_if_local(settings, client)
    given = {**options, "columns": list(columns) if isinstance(columns, tuple) else columns}
    if isinstance(paths, Dataset):
        return _scanned_again(paths, filter, settings, client, given)
    source: Source
    if are_paths(paths):
        reading: config.Reading
        reading = files = loading.checked(
            config.Input, {"path": paths, **given}, "scan got a bad argument"
        )
        source = with_csv_repairs(FileSource(files, Path.cwd()), lambda found: found.schema)
    else:
        reading = loading.checked(config.Reading, given, "scan got a bad argument")
        source = MemorySource(paths, reading.columns)
    marks = source.marks if isinstance(source, MemorySource) else {}
    dataset = Dataset(source, reading, settings, client, _marks=marks)
    return dataset if filter is None else dataset.filter(filter)


def _scanned_again(
    rows: Dataset,
    condition: str | None,
    settings: config.Cluster,
    client: Client | None,
    options: Mapping[str, Any],
) -> Dataset:
    """A data set stays lazy, and keeps its own options for how it is read and where it runs."""
    refused = [name for name, value in options.items() if name != "columns" and value is not None]
    for name, default in (("backend", "auto"), ("executor", "dask")):
        if getattr(settings, name) not in (default, getattr(rows._cluster, name)):
            refused.append(name)
    if client is not None and client is not rows._client:
        refused.append("client")
    if refused:
        raise UsageError(
            f"scan cannot change `{refused[0]}` of a data set; give it to the call that made the "
            "data set, or scan the data set's to_arrow()"
        )
    rows = rows if options["columns"] is None else rows.select(options["columns"])
    return rows if condition is None else rows.filter(condition)


def are_paths(given: Any) -> bool:
    listed = given if isinstance(given, list | tuple) else [given]
    return all(isinstance(path, str | os.PathLike) for path in listed)


@dataclass(frozen=True, eq=False, repr=False)
class Dataset(StepMethods):
    """Rows that have not been computed yet: a source, and the steps to apply to it.

    `tailrace.scan` and `tailrace.sql` make one; the constructor is not public. A step, such as
    `filter`, checks its arguments and returns a new data set. An action, such as `to_arrow`, reads
    the source and runs the steps. Polars, DuckDB and PyArrow can read a data set directly.

    >>> rows = tailrace.scan({"shop": ["a", "b", "a"], "price": [3, 5, 4]}, executor="local")
    >>> rows.aggregate("shop", total="sum(price)").to_arrow().to_pydict()
    {'shop': ['a', 'b'], 'total': [7, 5]}
    """

    _source: Source
    _reading: config.Reading
    _cluster: config.Cluster
    _client: ClientOrAddress | None
    _configured: tuple[config.StepOptions, ...] = ()
    _steps: tuple[Step, ...] = ()
    _reports: list[dict[str, Any]] = field(default_factory=list)
    _marks: Marks = field(default_factory=dict)  # of the columns that were given as categories
    _is_bound: bool = False  # it reads persisted partitions, so it can run only where they are

    __reduce__, __copy__, __deepcopy__ = pickling.reduced, pickling.shallow_copy, pickling.deep_copy

    @property
    def schema(self) -> pa.Schema | None:
        """The PyArrow schema of the rows. After a map step it is None, until they are persisted.

        >>> tailrace.scan({"x": [1, 2]}).derive(half="x / 2").schema
        x: int64
        half: double
        """
        if has_int96(self._source):
            with contextlib.suppress(TailraceError):  # an action will raise it
                return self._plan().schema
        schemas = schemas_through(self._steps, self._source.schema)
        return schemas[-1] if len(schemas) > len(self._steps) else None

    @property
    def columns(self) -> list[str] | None:
        """The names of the columns. After a map step it is None, and `head(1)` shows them.

        >>> tailrace.scan({"x": [1, 2]}).derive(half="x / 2").columns
        ['x', 'half']
        """
        schema = self._query().schema
        return None if schema is None else list(schema.names)

    @property
    def report(self) -> dict[str, Any] | None:
        """The report of the last run, with the keys of `_report.json`. It is None before any.

        >>> rows = tailrace.scan({"x": [1, 2, 3]}, filter="x > 1", executor="local")
        >>> table = rows.to_arrow()
        >>> rows.report["input_rows"], rows.report["rows"]
        (3, 2)
        """
        return self._reports[-1] if self._reports else None

    def __repr__(self) -> str:
        return display.as_text(self._query())

    def _repr_html_(self) -> str:
        return display.as_html(self._query())

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Runs the data set as an Arrow stream, which Polars, DuckDB and PyArrow read directly.

        Each call starts a new run. The rows come in order, in host memory, and partitions are
        computed only a little ahead of the reader.

        >>> import duckdb
        >>> rows = tailrace.scan({"x": [1, 2, 3]}, executor="local")
        >>> duckdb.from_arrow(rows).aggregate("max(x)").fetchall()
        [(3,)]
        """
        prepared = self._prepare()
        executor, _ = executors.for_scan(self._cluster, self._client)
        reader = batch_reader(prepared, executor, self._keep_report)
        return reader.__arrow_c_stream__(requested_schema)

    def __iter__(self) -> NoReturn:
        # Without these two, pandas fails obscurely and NumPy wraps the data set as one object.
        raise _NotComputed

    def __array__(self, dtype: object = None, copy: bool | None = None) -> NoReturn:
        raise _NotComputed

    def head(self, n: int = 5) -> pa.Table:
        """Returns the first `n` rows as a PyArrow table, and stops reading once it has them.

        It starts no cluster: it uses one that is already running, or else this process. After a
        sort or an aggregate, all the rows must still be read.

        >>> tailrace.scan({"x": [5, 6, 7]}).head(2).to_pydict()
        {'x': [5, 6]}
        """
        _require_count("n", n, 0)
        return self._fetch(self._without_new_cluster().limit(min(int(n), _MOST_LIMITED_ROWS)))

    def count(self) -> int:
        """Returns the number of rows, from metadata alone unless a step can change it.

        After such a step, as a filter or a join is, it reads only the columns that decide the
        count. Like `head`, it starts no cluster.

        >>> rows = tailrace.scan({"x": [5, 6, 7]})
        >>> rows.count(), rows.filter("x > 5").count()
        (3, 2)
        """
        query = self._query()
        if (rows := counting.known_rows(query, counting.current_rows)) is not None:
            return rows
        needed = counting.without_idle_steps(query)
        shortened = dataclasses.replace(
            self._without_new_cluster(),
            _source=needed.source,
            _steps=tuple(needed.steps),
            _configured=tuple(needed.configured),
        )
        return int(self._fetch(shortened.aggregate(rows="count(*)"))["rows"][0].as_py())

    def describe(self) -> pa.Table:
        """Summarises the data as a PyArrow table that has a row for each column.

        Each row has the `column` and its `type`, its `count` of values that are not null, its
        `null_count` and `nan_count`, and its `mean`, `std`, `min` and `max`. The last four leave
        out nulls and NaNs. `std` is the sample's standard deviation, and `min` and `max` are text.
        A statistic that does not apply to the column's type is null.

        >>> rows = tailrace.scan({"x": [1, 2, 3, None]}, executor="local")
        >>> rows.describe().select(["column", "count", "mean", "std", "max"]).to_pylist()
        [{'column': 'x', 'count': 3, 'mean': 2.0, 'std': 1.0, 'max': '3'}]
        """
        return described(self, self._plan().schema, self._fetch)

    def to_pandas(self) -> pandas.DataFrame:
        """Runs the steps, and returns all the rows as a pandas DataFrame.

        A column of integers with nulls gets a nullable type such as `Int64`, so that no value is
        rounded to a float. Other types convert as they do in PyArrow.

        >>> tailrace.scan({"id": [2**53 + 1, None]}, executor="local").to_pandas()
                         id
        0  9007199254740993
        1              <NA>
        """
        require_pandas()
        return as_data_frame(self.to_arrow())

    def join(
        self,
        other: Data,
        on: str | Mapping[str, str] | Sequence[str | Mapping[str, str]],
        how: Literal["inner", "left", "semi", "anti"] | str = "inner",
        *,
        condition: str | None = None,
        suffix: str = "_right",
    ) -> Dataset:
        """Pairs the rows with those of `other` that have equal keys, and keeps their order.

        `other` is a data set or anything that `scan` takes. It must fit on one device, so make it
        the smaller side. `on` names the keys, as `{left: right}` where their names differ. `how` is
        "inner", "left", "semi" or "anti". A pair must also meet the SQL `condition`. A column of
        `other` whose name is taken gets the `suffix`, in the condition too.

        >>> sales = tailrace.scan({"shop": [1, 2, 1]})
        >>> sales.join({"shop": [1], "town": ["Ely"]}, on="shop", how="left").head().to_pydict()
        {'shop': [1, 2, 1], 'town': ['Ely', None, 'Ely']}
        """
        given = {"on": on, "how": how, "condition": condition, "suffix": suffix}
        terms = loading.checked(config.JoinTerms, given, "join got a bad argument")
        side: Dataset = other if isinstance(other, Dataset) else scan(other)
        placed = self._with_reach_of(side, "join: the other side")
        options = config.JoinOptions.model_construct(
            **dict(terms), input=side._reading, steps=list(side._configured)
        )
        joined = placed._then(side._query(), join=options)
        step, schema = cast(Join, joined._steps[-1]), self.schema
        added = () if schema is None else step.added_names(schema)
        marks = {new: side._marks[old] for old, new in added if old in side._marks}
        return dataclasses.replace(joined, _marks={**joined._marks, **marks})

    def explain(self) -> str:
        """Returns the plan as text: what is read of which files, and then each step.

        It runs no step. The wording is for people, and may change.

        >>> print(tailrace.scan({"x": [1, 2], "y": [3, 4]}, filter="x > 1").select("x").explain())
        read 2 rows of a table in memory [x]
        filter x > 1
        """
        return explained_plan(self._plan())

    def to_arrow(self) -> pa.Table:
        """Runs the steps, and returns all the rows in order as a PyArrow table in host memory.

        >>> tailrace.scan({"x": [1, 2]}, executor="local").derive(y="x * 10").to_arrow().to_pydict()
        {'x': [1, 2], 'y': [10, 20]}
        """
        return self._execute(self._prepare(), self._opening(), runner.ALL_ROWS).to_arrow()

    def write(
        self,
        path: str | os.PathLike[str],
        format: Literal["parquet", "vortex", "csv"] | str = "parquet",
        *,
        overwrite: bool = False,
        resume: bool = False,
        escape_formulas: bool = True,
        compression: Compression = "snappy",
        incremental: bool = False,
        partition_by: str | Sequence[str] | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> runner.Result:
        """Runs the steps, and writes the rows as a folder of files, locally or at a URL.

        `format` is "parquet", "vortex" or "csv", and `compression` applies to Parquet.
        `partition_by` makes a folder for each value of those columns. `escape_formulas` keeps a
        spreadsheet from running the text in a CSV file. `storage_options` go to fsspec.

        An earlier output is an error, unless `overwrite` replaces it, `resume` finishes it, or
        `incremental` adds to it the input files that it does not cover yet.

        >>> tailrace.scan({"x": [1, 2, 3]}, executor="local").write("out/").report["rows"]
        3
        >>> tailrace.scan("out/").count()
        3
        """
        given = {
            "path": path,
            "format": format,
            "escape_formulas": escape_formulas,
            "compression": compression,
            "partition_by": partition_by,
            "storage_options": storage_options,
        }
        settings = loading.checked(config.Output, given, "write got a bad argument")
        prepared = self._prepare()
        prepared.write_to(settings, Path.cwd(), Mode(overwrite, resume, incremental))
        return self._execute(prepared, self._opening(), 0)

    def persist(self) -> Dataset:
        """Runs the steps, and returns a data set whose rows stay in the devices' memory.

        Later actions start from those rows, and read no file again. The memory is freed when that
        data set and all that were made from it have been dropped.

        >>> kept = tailrace.scan({"x": [1, 2, 3]}, filter="x > 1", executor="local").persist()
        >>> kept.count(), kept.aggregate(total="sum(x)").to_arrow().to_pylist()
        (2, [{'total': 5}])
        """
        if isinstance(self._source, HeldSource) and not self._steps:
            return self
        prepared = self._prepare()
        executor, client = executors.for_scan(self._cluster, self._client)
        result = self._execute(prepared, contextlib.nullcontext(executor), 0)
        assert result._held is not None
        settings = self._cluster.model_copy(update={"backend": executor.workers[0].backend})
        held = Dataset(result._held, config.Reading(), settings, client, _reports=[result.report])
        return dataclasses.replace(held, _marks=self._marks, _is_bound=True)

    def gather(self) -> Table:
        """Runs the steps, and returns all the rows in order as one table on this process's device.

        >>> table = tailrace.scan({"x": [1, 2, 3]}, executor="local").gather()
        >>> table.num_rows, table.column_names
        (3, ['x'])
        """
        held = self.persist()
        assert isinstance(held._source, HeldSource)
        with held._opening() as executor:
            return executor.fetch(held._source.handles(), held._source.schema)

    def iter_batches(self, batch_size: int | None = None, prefetch: int = 2) -> Iterator[Table]:
        """Runs the steps, and yields the rows in order as tables on this process's device.

        Each table but the last has `batch_size` rows. Without a size, each is one partition. The
        workers prepare at most `prefetch` partitions beyond the one that is being used.

        >>> rows = tailrace.scan({"x": [1, 2, 3, 4, 5]}, executor="local")
        >>> [batch.num_rows for batch in rows.iter_batches(2)]
        [2, 2, 1]
        """
        if batch_size is not None:
            _require_count("batch_size", batch_size, 1)
        _require_count("prefetch", prefetch, 0)
        tables = self._tables(self._prepare(), int(prefetch))
        return tables if batch_size is None else in_batches(tables, int(batch_size))

    def loader(
        self,
        batch_size: int,
        shuffle: bool = True,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        drop_last: bool = False,
        *,
        window_rows: int | None = None,
        tensors: Literal["torch"] | None = None,
        ragged: Literal["pad", "offsets"] = "pad",
        dtypes: FloatTypes | None = None,
        vocabularies: Mapping[str, Sequence[str | None]] | None = None,
    ) -> Loader:
        """Batches for training, which this process reads and decodes on its own GPU.

        Every row comes once an epoch, and every rank gets the same number of batches. `rank` and
        `world_size` are by default those of torchrun, or else 0 and 1. Rows are shuffled within
        windows of `window_rows`, by default about 2 GiB for all ranks together.

        A batch is a table or, with `tensors="torch"`, a dict of tensors. Then lists of different
        lengths are padded or given with offsets, as `ragged` says; `dtypes` converts all floats,
        or the named columns, to a type such as "bfloat16"; and text becomes its place in one of the
        `vocabularies`, which are by default found in the data. docs/training.md has the details.

        >>> loader = tailrace.scan({"x": [1, 2, 3, 4, 5]}).loader(2, seed=7)
        >>> sorted(x for batch in loader for x in batch["x"].to_arrow().to_pylist())
        [1, 2, 3, 4, 5]
        """
        from tailrace.pipeline.loader.api import Loader
        from tailrace.pipeline.loader.options import LoaderOptions

        given = {
            "batch_size": batch_size,
            "shuffle": shuffle,
            "seed": seed,
            "rank": rank,
            "world_size": world_size,
            "drop_last": drop_last,
            "window_rows": window_rows,
            "tensors": tensors,
            "ragged": ragged,
            "dtypes": dtypes,
            "vocabularies": vocabularies,
        }
        options = loading.checked(LoaderOptions, given, "loader got a bad argument")
        return Loader(self, self._cluster.backend, options)

    def to_dask_array(self, columns: str | Sequence[str] | None = None) -> dask.array.Array:
        """Runs the steps, and returns a Dask array that has a chunk for each partition.

        The chunks are CuPy arrays on the cuda backend, and NumPy arrays otherwise. One name gives
        that column's shape. A list of names, or by default every column, gives a matrix.

        >>> rows = tailrace.scan({"x": [1.0, 2.0], "y": [3.0, 4.0]}, executor="local")
        >>> rows.to_dask_array().sum(axis=0).compute().tolist()
        [3.0, 7.0]
        """
        from tailrace.pipeline.cluster.dask_array import (
            as_dask_array,
            long_integer_columns,
            rounded_as_doubles,
        )

        held = (self if columns is None else self.select(columns)).persist()
        assert isinstance(held._source, HeldSource)
        is_matrix = not isinstance(columns, str)
        array: dask.array.Array = as_dask_array(held._cluster.backend, held._source, is_matrix)
        if array.dtype.kind == "f" and (names := long_integer_columns(held._source.schema)):
            found = held.select(names).map(rounded_as_doubles).to_arrow()
            for name in (name for name in names if any(found[name].to_pylist())):
                problem = (
                    "has integers that the matrix rounds, since its other columns make it float64"
                )
                warnings.warn(f"column {name!r} {problem}; take it alone", stacklevel=2)
        return array

    def _then(self, other: Query | None = None, /, **given: object) -> Dataset:
        configured = loading.checked(config.StepOptions, given, "it is not a valid step")
        steps = (*self._steps, build_step(configured, len(self._steps), Path.cwd(), other))
        source = with_csv_repairs(self._source, lambda found: schemas_through(steps, found.schema))
        if len(schemas := schemas_through(steps, source.schema)) > len(steps):
            warn_of_alike_names(steps[-1].key, *schemas[-2:])
        made = {
            *(configured.derive or ()),
            *(configured.aggregate.values if configured.aggregate else ()),
            *(configured.kernel.outputs if configured.kernel else ()),
            *(configured.unnest or configured.drop or ()),
        }
        renamed = configured.rename or {}
        kept = set(self._marks) - made
        if len(schemas) >= len(steps):
            # A column that an earlier step dropped must not lend its mark to a new one.
            kept &= set(schemas[len(steps) - 1].names)
        marks = {renamed.get(name, name): own for name, own in self._marks.items() if name in kept}
        return dataclasses.replace(
            self,
            _marks=marks,
            _source=source,
            _configured=(*self._configured, configured),
            _steps=steps,
            _reports=[],
        )

    def _query(self) -> Query:
        return Query(self._source, self._steps, self._reading, self._configured)

    def _with_reach_of(self, other: Dataset, what: str) -> Dataset:
        """Files and tables can be read anywhere, but persisted partitions stay where they are."""
        if not other._is_bound:
            return self
        ours, theirs = self._cluster, other._cluster
        is_open = self._client is None and not self._is_bound
        if not (
            ours.executor == theirs.executor
            and ours.backend in ("auto", theirs.backend)
            and (is_open or self._client == other._client)
        ):
            raise UsageError(
                f"{what} was persisted with another client, executor or backend; use the same, or "
                "give its to_arrow()"
            )
        return dataclasses.replace(self, _cluster=theirs, _client=other._client, _is_bound=True)

    def _without_new_cluster(self) -> Dataset:
        settings = executors.without_new_cluster(self._cluster, self._client)
        return dataclasses.replace(self, _cluster=settings)

    def _fetch(self, derived: Dataset) -> pa.Table:
        """Runs a data set that was made from this one, as an action of this one."""
        return dataclasses.replace(derived, _reports=self._reports).to_arrow()

    def _gathered_here(self) -> Table:
        """As `gather`, but with no cluster unless its rows are persisted on one."""
        local = self._cluster.model_copy(update={"executor": "local"})
        here = self if self._is_bound else dataclasses.replace(self, _cluster=local, _client=None)
        return here.gather()

    def _fitted(self) -> Fitted:
        """The model of its fit step."""
        model = self._execute(self._prepare(), self._opening(), runner.ALL_ROWS)._model
        assert model
        return model

    def _prepare(self) -> runner.Run:
        started = time.perf_counter()
        return runner.Run(self._plan(), self._reading, self._configured, self._cluster, started)

    def _plan(self) -> Plan:
        return Plan(self._source, self._steps, self._reading.prunes)

    @contextlib.contextmanager
    def _opening(self) -> Iterator[Executor]:
        """Nothing is started until this is entered, which a complete output never needs."""
        yield executors.for_scan(self._cluster, self._client)[0]

    def _execute(
        self, prepared: runner.Run, opening: AbstractContextManager[Executor], first_rows: int
    ) -> runner.Result:
        result = prepared.execute_on(opening, first_rows)
        self._keep_report(result.report)
        return result

    def _tables(self, prepared: runner.Run, prefetch: int) -> Iterator[Table]:
        with self._opening() as executor:
            yield from prepared.stream(executor, prefetch, self._keep_report)

    def _keep_report(self, report: dict[str, Any]) -> None:
        self._reports[:] = [report]


def _require_count(name: str, value: object, least: int) -> None:
    if not (isinstance(value, numbers.Integral) and int(value) >= least):
        raise UsageError(f"{name} must be an integer of at least {least}; got {value!r}")
