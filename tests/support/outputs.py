"""Outputs as other libraries see them, and runs that are killed at any change to one."""

import contextlib
import json
import posixpath
import uuid

import duckdb
import fsspec
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.local import LocalFileSystem

from tailrace.pipeline.outputs.local_place import LocalPlace
from tailrace.pipeline.outputs.remote_place import RemotePlace


class Killed(BaseException):
    pass


class Output:
    """A folder or a URL."""

    def __init__(self, path, **options):
        self.path = str(path)
        self.store, self.root = fsspec.core.url_to_fs(self.path, **options)

    def files(self):
        self.store.invalidate_cache()
        return {path[len(self.root) + 1 :]: path for path in self.store.find(self.root)}

    def contents(self):
        """Of all files but the saved work."""
        paths = {n: path for n, path in self.files().items() if not n.startswith("_resume/")}
        return {name: self.store.cat_file(path) for name, path in paths.items()}

    def report(self):
        return json.loads(self.contents().get("_report.json", "null"))

    def numbers(self):
        """The column `n`, sorted, on which PyArrow's folder and a recursive glob must agree."""
        paths = [path for name, path in self.files().items() if name.endswith(".parquet")]
        if not paths:
            return []
        tables = (pq.read_table(pa.BufferReader(self.store.cat_file(path))) for path in paths)
        found = sorted(n for table in tables for n in table["n"].to_pylist())
        folder = ds.dataset(self.root, filesystem=self.store).to_table(["n"], use_threads=False)
        assert sorted(folder["n"].to_pylist()) == found
        return found

    def numbers_in_duckdb(self):
        globs = [self.path, posixpath.join(self.path, "**/*.parquet")]
        query = "SELECT n FROM read_parquet($1) ORDER BY n"
        folder, glob = ([n for (n,) in duckdb.execute(query, [g]).fetchall()] for g in globs)
        assert folder == glob
        return folder

    def is_clean(self):
        return sorted(self.files()) == sorted(["_report.json", *self.report()["parts"]])

    def saved(self):
        """All its files, for `restore`."""
        return {name: self.store.cat_file(path) for name, path in self.files().items()}

    def restore(self, files):
        with contextlib.suppress(FileNotFoundError):
            self.store.rm(self.root, recursive=True)
        for name, data in files.items():
            if "://" not in self.path:
                self.store.makedirs(posixpath.dirname(f"{self.root}/{name}"), exist_ok=True)
            self.store.pipe_file(f"{self.root}/{name}", data)


class Renaming(LocalFileSystem):
    """A store that has folders and can rename, as SFTP can."""

    protocol = "renaming"

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("renaming://"))


def new_output(kind, tmp_path):
    if kind == "renaming":
        fsspec.register_implementation(kind, Renaming)
        return Output(f"renaming://{tmp_path}/out")
    return Output(tmp_path / "out" if kind == "local" else f"memory://{uuid.uuid4().hex}/out")


@contextlib.contextmanager
def killed_at(is_due):
    """Each change to a file of an output is passed to `is_due`, as its number, kind and name.

    From the first for which that is true, none takes effect, not even those of the clean-up.
    It gives a list, which afterwards holds that change if there was one.
    """
    fatal, counted = [], []

    def check(kind, name):
        counted.append(name)
        if fatal or is_due(len(counted) - 1, kind, name):
            fatal.append((kind, name))
            raise Killed

    def whole(kind, change):
        return lambda place, name, data: check(kind, name) or change(place, name, data)

    def one_by_one(kind, change):
        def changed(place, names, **options):
            for name in names:
                check(kind, name)
                change(place, {name: names[name]} if kind == "move" else [name], **options)

        return changed

    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(Killed):
        for place in (LocalPlace, RemotePlace):
            for kind in ("put", "append"):
                patch.setattr(place, kind, whole(kind, getattr(place, kind)))
            for kind in ("move", "remove", "remove_folders"):
                patch.setattr(place, kind, one_by_one(kind, getattr(place, kind)))
        yield fatal


def each_kill(output, run):
    """Starts from the same files each time, and kills `run` one change later, until it ends."""
    files = output.saved()
    for last in range(1000):
        output.restore(files)
        with killed_at(lambda number, *_, last=last: number == last) as fatal:
            run()
        if not fatal:
            assert last > 8
            return
        yield fatal[0]
    raise AssertionError("the run never ends")


def numbered(path, start, stop, **more):
    """Writes a Parquet file with `n` in that range, and `k`, which is even or odd."""
    path.parent.mkdir(exist_ok=True)
    numbers = pa.array(range(start, stop), pa.int64())
    keys = pa.array([("even", "odd")[n % 2] for n in range(start, stop)], pa.string())
    pq.write_table(pa.table({"n": numbers, "k": keys, **more}), path)
    return path
