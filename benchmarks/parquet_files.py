"""Writes the files of the `parquet` part, each as its writer makes it by default."""

import argparse
import fnmatch
import importlib.util
import math
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from pydoc_data.topics import topics

import checksums
import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tables
from pyarrow_writer import write_table

from tailrace.kernels.runtime.cores import usable_cores
from tailrace.pipeline.cli import example_data

WRITERS = ("arrow-rs", "pyarrow", "duckdb-snappy", "duckdb-zstd", "polars")
TENTH = "-tenth"
OPTIONS = {
    "pyarrow": {},
    # zlib's default level, which Spark uses. PyArrow's own takes several times as long to write.
    "gzip": {"compression": "gzip", "compression_level": 6},
    "lz4": {"compression": "lz4"},
    "delta": {"use_dictionary": False, "store_decimal_as_integer": True},
    "checksums": {"write_page_checksum": True},
}
OTHERS = ("weather", "embeddings", "texts")
QUERIES = ("q6", "q1")
NAMES = (
    *(name + TENTH for name in dict.fromkeys([*WRITERS, *OPTIONS])),
    *WRITERS,
    *OTHERS,
    *QUERIES,
)
Q1_COLUMNS = ["l_quantity", "l_extendedprice", "l_discount", "l_tax"]
Q1_COLUMNS += ["l_returnflag", "l_linestatus", "l_shipdate"]
TEXT_BYTES_PER_SCALE, MEDIAN_TEXT_BYTES, TEXT_SIGMA, LONGEST_TEXT_BYTES = 150e6, 2000, 2, 8 << 20


def chosen(patterns):
    """The names that match any of those shell patterns; with none, all."""
    for pattern in patterns:
        if not fnmatch.filter(NAMES, pattern):
            raise SystemExit(f"{pattern} matches none of {', '.join(NAMES)}")
    names = [n for n in NAMES if any(fnmatch.fnmatch(n, p) for p in patterns or ["*"])]
    return [n for n in names if "polars" not in n or importlib.util.find_spec("polars")]


class ParquetFiles:
    def __init__(self, folder, scale):
        self.folder, self.scale = folder / "parquet", scale
        self.checksums = self.folder / "lineitem.json"

    def path(self, name):
        special = {"q6": "arrow-rs.parquet", "q1": "lineitem.arrow"}
        return self.folder / special.get(name, f"{name}.parquet")

    def title(self, name):
        scale = self.scale / 10 if name.endswith(TENTH) else self.scale
        return name if name in OTHERS + QUERIES else f"SF{scale:g} {name.removesuffix(TENTH)}"

    def write(self, names):
        """Those that are missing, all at once. Gives what went wrong, by name."""
        self.folder.mkdir(parents=True, exist_ok=True)
        writes = self._write_all(names)
        pa.default_memory_pool().release_unused()
        return {name: write.exception() for name, write in writes.items() if write.exception()}

    def _write_all(self, names):
        full = _Lineitem(self.path("arrow-rs"), self.scale)
        tenth = _Lineitem(self.path("arrow-rs" + TENTH), self.scale / 10)
        with ThreadPoolExecutor(1 + len(NAMES)) as threads:
            writes = {
                name: threads.submit(self._write, name, tenth if name.endswith(TENTH) else full)
                for name in names
            }
            if {*names} & {*WRITERS}:
                writes["lineitem's checksums"] = threads.submit(
                    _make, self.checksums, lambda path: checksums.save(full.table(), path)
                )
        return writes

    def _write(self, name, lineitem):
        path, kind = self.path(name), name.removesuffix(TENTH)
        if kind in OTHERS:
            _make(path, lambda draft: write_table(self._other(kind), draft))
        elif kind in ("arrow-rs", "q6"):
            lineitem.source()
        else:
            _make(path, lambda draft: lineitem.rewrite(kind, draft))

    def _other(self, name):
        if name == "weather":
            copies = max(int(tables.WEATHER_COPIES_PER_SCALE * self.scale), 1)
            return pa.concat_tables([example_data.weather()] * copies)
        if name == "texts":
            return texts(int(TEXT_BYTES_PER_SCALE * self.scale))
        table = tables.embeddings(int(tables.EMBEDDINGS_PER_SCALE * self.scale))
        return table.set_column(1, "embedding", table["embedding"].cast(pa.list_(pa.float32())))


class _Lineitem:
    """At one scale. tpchgen writes it with arrow-rs, and the other writers start from that file."""

    def __init__(self, path, scale):
        self._path, self._scale, self._table = path, scale, None
        self._generating, self._reading = threading.Lock(), threading.Lock()

    def source(self):
        with self._generating, tempfile.TemporaryDirectory(dir=self._path.parent) as folder:
            if not self._path.exists():
                example_data.write_tpch(Path(folder), f"{self._scale:g}").replace(self._path)
        return self._path

    def table(self):
        with self._reading:
            if self._table is None:
                self._table = self._read()
        return self._table

    def rewrite(self, writer, path):
        source = str(self.source())
        if writer == "polars":
            importlib.import_module("polars").scan_parquet(source).sink_parquet(path)
        elif writer.startswith("duckdb"):
            codec = writer.removeprefix("duckdb-")
            copy = f"COPY (FROM read_parquet($1)) TO $2 (FORMAT parquet, COMPRESSION {codec})"
            with duckdb.connect(config={"enable_external_file_cache": False}) as connection:
                connection.execute(copy, [source, str(path)])
        elif writer == "q1":
            table = self.table().select(Q1_COLUMNS)
            with pa.ipc.new_file(path, table.schema) as file:
                file.write_table(table)
        else:
            table = self.table()
            encodings = delta_encodings(table.schema) if writer == "delta" else None
            write_table(table, path, column_encoding=encodings, **OPTIONS[writer])

    def _read(self):
        """With plain strings, as most tables have, where tpchgen's schema asks for views."""
        path = self.source()
        schema = pa.schema(
            field.with_type(pa.string()) if field.type == pa.string_view() else field
            for field in pq.read_schema(path)
        )

        def read(group):
            return pq.ParquetFile(path).read_row_group(group, use_threads=False).cast(schema)

        with ThreadPoolExecutor(usable_cores()) as threads:
            return pa.concat_tables(threads.map(read, range(pq.read_metadata(path).num_row_groups)))


def _make(path, write):
    if not path.exists():
        write(draft := path.with_suffix(".draft"))
        draft.replace(path)


def delta_encodings(schema):
    kinds = {False: "DELTA_BINARY_PACKED", True: "DELTA_BYTE_ARRAY"}
    encodings = {field.name: kinds[field.type == pa.string()] for field in schema}
    return encodings | {"l_comment": "DELTA_LENGTH_BYTE_ARRAY"}


def texts(nbytes):
    """Of log-normal lengths, cut from Python's manual, which repeats beyond Snappy's reach."""
    prose = np.frombuffer(
        " ".join(" ".join(topics.values()).split()).encode("ascii", "ignore"), "u1"
    )
    rows = math.ceil(nbytes / MEDIAN_TEXT_BYTES / math.exp(TEXT_SIGMA**2 / 2))
    lengths = np.random.default_rng(0).lognormal(math.log(MEDIAN_TEXT_BYTES), TEXT_SIGMA, rows)
    offsets = np.r_[0, np.minimum(lengths, LONGEST_TEXT_BYTES).astype(np.int64).cumsum()]
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(np.resize(prose, offsets[-1]))]
    column = pa.Array.from_buffers(pa.large_string(), rows, buffers)
    column = column.cast(pa.string()) if offsets[-1] < 2**31 else column
    return pa.table({"id": np.arange(rows), "text": column})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--scale", type=float, default=10)
    parser.add_argument("--file", action="append", default=[], help="a name or a shell pattern")
    options, started = parser.parse_args(), time.time()
    files = ParquetFiles(tables.Tables(options.data, options.scale).folder, options.scale)
    errors = files.write(chosen(options.file))
    for path in sorted(files.folder.iterdir(), key=lambda path: path.stat().st_mtime):
        if (seconds := path.stat().st_mtime - started) > 0:
            print(f"[{seconds:3.0f} s] {path.name}: {path.stat().st_size / 1e6:,.0f} MB")
    if errors:
        raise SystemExit(f"not written: {errors}")


if __name__ == "__main__":
    main()
