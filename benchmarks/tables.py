"""The tables that are decoded, each written with vortex-data's and PyArrow's defaults."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import vortex

from tailrace.kernels.moments.inputs import CELL_COLUMNS
from tailrace.pipeline.cli import example_data

WEATHER_COPIES_PER_SCALE = 200
FLIGHTS_COPIES_PER_SCALE = 18
EMBEDDINGS_PER_SCALE = 50_000
DIMENSIONS = 384
SMALL_FILES_PER_SCALE, SMALL_FILE_ROWS = 50, 20_000
CELL_FILES, CELLS_PER_SCALE = 4, 3_200_000
FSST_EDITION = "core2025.10.0"  # the last without OnPair


class Tables:
    def __init__(self, folder, scale, cells=0, cudf_python=sys.executable, disk=None, patterns=()):
        """`scale` is TPC-H's scale factor, and sizes the other tables too."""
        self.folder, self.scale, self.cells = folder / f"scale-{scale:g}", scale, cells
        self.cudf_python, self.disk, self.patterns = cudf_python, disk, patterns
        self.lineitem, self.tenth = f"SF{scale:g} lineitem", f"SF{scale / 10:g} lineitem"

    def path(self, name, suffix=".vortex"):
        """The first call writes them all."""
        if not (self.folder / "done").exists():
            self._write()
        return self._path(name, suffix)

    def small_files(self):
        """A folder of Vortex files, and one of the same as Parquet: the start of `lineitem`."""
        count = max(int(SMALL_FILES_PER_SCALE * self.scale), 1)
        batches = pq.ParquetFile(self.path(self.lineitem, ".parquet")).iter_batches(SMALL_FILE_ROWS)

        def write(number, batch):
            self._as_vortex(f"small-vortex/{number:04}", pa.table(batch))
            self._as_parquet(f"small-parquet/{number:04}", pa.table(batch))

        return self._folders(["small-vortex", "small-parquet"], write, range(count), batches)

    def cell_files(self):
        def write(number):
            count = int(CELLS_PER_SCALE * self.scale) // CELL_FILES
            cells = example_data.typical_cells(np.random.default_rng(number), count)
            self._as_vortex(f"cells/{number}", pa.table(list(cells.T), names=CELL_COLUMNS))

        return self._folders(["cells"], write, range(CELL_FILES))[0]

    def compact(self):
        """A tenth of `lineitem`, in vortex-data's compact mode."""

        def write(name):
            table = pq.read_table(self.path(self.tenth, ".parquet"))
            vortex.io.VortexWriteOptions.compact().write(table, str(self._path(name)))

        self._folders(["compact"], write, ["compact/lineitem"])
        return self._path("compact/lineitem")

    def flight_strings(self):
        """Three of the flights' columns of strings, repeated to about the length of `lineitem`."""

        def write(name):
            copies = max(int(FLIGHTS_COPIES_PER_SCALE * self.scale), 1)
            strings = example_data.flights().select(["carrier", "origin", "tailnum"])
            self._as_vortex(name, pa.concat_tables([strings] * copies).combine_chunks())

        self._folders(["strings"], write, ["strings/flights"])
        return self._path("strings/flights")

    def tpch(self, suffix):
        """The paths of all eight tables of TPC-H, by name. The first call writes both formats."""
        names = example_data.TPCH_TABLES

        def write(name):
            self._as_vortex(f"tpch/{name}", pq.read_table(self._path(f"tpch/{name}", ".parquet")))

        if not (self.folder / "tpch.done").exists():
            example_data.write_tpch_tables(self.folder / "tpch", f"{self.scale:g}")
            self._folders(["tpch"], write, names)
            settle(self.folder / "tpch")
        return {name: self._path(f"tpch/{name}", suffix) for name in names}

    def _folders(self, names, write, *arguments):
        """Fills them by calls of `write`, unless an earlier run has."""
        folders, done = [self.folder / name for name in names], self.folder / f"{names[0]}.done"
        if not done.exists():
            for folder in folders:
                folder.mkdir(parents=True, exist_ok=True)
            with ThreadPoolExecutor(8) as threads:
                list(threads.map(write, *arguments))
            done.touch()
        return folders

    def _path(self, name, suffix=".vortex"):
        return self.folder / (name + suffix)

    def _write(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        with ThreadPoolExecutor(8) as threads:
            writes = [
                threads.submit(write, name, table)
                for name, table, writers in self._tables()
                for write in writers
            ]
        for write in writes:
            write.result()
        settle(self.folder)
        (self.folder / "done").touch()

    def _tables(self):
        both = self._as_vortex, self._as_parquet
        copies = max(int(WEATHER_COPIES_PER_SCALE * self.scale), 1)
        yield "weather", pa.concat_tables([example_data.weather()] * copies).combine_chunks(), both
        yield "embeddings", embeddings(int(EMBEDDINGS_PER_SCALE * self.scale)), both
        yield "flights", example_data.flights(), both
        lineitem = self._generate(self.lineitem, self.scale)
        yield self.lineitem, lineitem, [self._as_vortex]
        yield "comments", lineitem.select(["l_comment"]), [self._with_fsst]
        prices = lineitem["l_extendedprice"].cast(pa.float64()).to_numpy().round(2)
        yield (
            "prices",
            pa.table({"price": prices, "price + 100,000": (prices + 1e5).round(2)}),
            [self._as_vortex],
        )
        yield self.tenth, self._generate(self.tenth, self.scale / 10), [self._as_vortex]

    def _generate(self, name, scale):
        return pq.read_table(
            example_data.write_tpch(self.folder, f"{scale:g}").replace(self._path(name, ".parquet"))
        )

    def _as_vortex(self, name, table):
        vortex.io.write(table, str(self._path(name)))

    def _with_fsst(self, name, table):
        vortex.io.write(table, str(self._path(name)), edition=FSST_EDITION)

    def _as_parquet(self, name, table):
        pq.write_table(table, self._path(name, ".parquet"))


def settle(folder):
    """Frees what writing left in memory. Otherwise writing back would disturb the first timings."""
    pa.default_memory_pool().release_unused()
    for path in filter(Path.is_file, folder.iterdir()):
        with open(path, "rb") as file:
            os.fsync(file)


def embeddings(rows):
    """Random unit vectors."""
    vectors = np.random.default_rng(0).standard_normal((rows, DIMENSIONS), np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    lists = pa.FixedSizeListArray.from_arrays(vectors.reshape(-1), DIMENSIONS)
    return pa.table({"id": np.arange(rows), "embedding": lists})


def with_vortex(path, names=None):
    return vortex.open(str(path)).to_arrow(names).read_all()


def check(table, path):
    """Every value of a table that Tailrace read, against vortex-data's."""
    assert not table.report.fallbacks

    def check_column(name):
        found = pa.chunked_array([table[name].to_arrow()])
        assert found.equals(with_vortex(path, [name])[name].cast(found.type)), (path, name)

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(check_column, table.schema.names))
