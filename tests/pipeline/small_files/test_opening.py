"""Many small files are opened together, and their metadata is remembered until they change."""

import os
import resource

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.compare import assert_same
from support.files import saved
from support.small_files import WHOLE, as_tuples, rows_of, tables

from tailrace.kernels.parquet import joined
from tailrace.kernels.parquet.read.headers import HeaderWalk
from tailrace.kernels.storage import many_files
from tailrace.pipeline.inputs import alike, discovery, recent_parses, recent_surveys, suffixes
from tailrace.pipeline.inputs.opened_files import OpenedFiles
from tailrace.pipeline.inputs.stores import LocalStore, folders_of
from tailrace.pipeline.job import config


@pytest.fixture
def reads_of_tails(monkeypatch):
    """The number of files in each."""
    counts, read_ends = [], many_files.ManyFiles.read_ends

    def counted(files, steps, lengths):
        counts.append(len(lengths))
        return read_ends(files, steps, lengths)

    monkeypatch.setattr(many_files.ManyFiles, "read_ends", counted)
    return counts


@pytest.fixture
def _settled(monkeypatch):
    monkeypatch.setattr(recent_surveys, "SETTLED_NANOSECONDS", 0)
    yield
    recent_parses.forget_parses()


def test_no_read_holds_too_many_files_open(scan, folder, monkeypatch):
    monkeypatch.setattr(alike, "MOST_FILES", 6)
    found = scan(folder).persist()
    assert found.report["tasks"] == 2
    assert_same(found.to_arrow(), WHOLE)


def test_few_of_them_become_objects_and_none_stays_open(scan, tmp_path, suffix, monkeypatch):
    for number, table in enumerate(tables([5] * 40)):
        saved(table, tmp_path / f"{number}.{suffix}")

    asked, file_at = set(), OpenedFiles.__getitem__
    monkeypatch.setattr(OpenedFiles, "__getitem__", lambda f, k: asked.add(k) or file_at(f, k))
    assert as_tuples(scan(tmp_path).aggregate(total="sum(n)")) == [(sum(range(200)),)]
    assert asked <= {0, 1}
    descriptors = (f"/proc/self/fd/{name}" for name in os.listdir("/proc/self/fd"))
    assert not [path for path in map(os.path.realpath, descriptors) if str(tmp_path) in path]


def test_later_footers_may_be_far_longer_than_the_first(scan, tmp_path):
    for number, table in enumerate(tables([60] * 9)):
        pq.write_table(table, tmp_path / f"{number}.parquet", row_group_size=60 >> number % 5)
    found = scan(tmp_path).persist()
    assert found.report["tasks"] == 1
    assert_same(found.to_arrow(), pa.concat_tables(tables([60] * 9)))


def test_a_link_among_many_files_is_read_once(scan, tmp_path, suffix):
    for number, table in enumerate(tables([5] * 20)):
        saved(table, tmp_path / f"{number:02}.{suffix}")
    (tmp_path / f"99.{suffix}").symlink_to(f"03.{suffix}")
    for path in (tmp_path, tmp_path / "*"):
        assert scan(path).to_arrow()["n"].to_pylist() == list(range(100))


@pytest.mark.usefixtures("_settled")
def test_their_metadata_is_read_again_only_after_a_change(scan, tmp_path, suffix, reads_of_tails):
    def total(condition="true"):
        return as_tuples(scan(tmp_path, filter=condition).aggregate(total="sum(n)"))

    for number, table in enumerate(tables([5] * 10)):
        saved(table, tmp_path / f"{number}.{suffix}")
    assert total() == [(sum(range(50)),)]
    assert reads_of_tails.count(10) == 1
    assert total() == [(sum(range(50)),)]
    assert reads_of_tails.count(10) == 1
    assert total("n >= 100") == [(None,)]
    saved(rows_of(100, 7), tmp_path / f"9.{suffix}")
    assert total("n >= 100") == [(sum(range(100, 107)),)]
    assert total() == [(sum(range(45)) + sum(range(100, 107)),)]


@pytest.mark.usefixtures("_settled")
@pytest.mark.parametrize("has_room", [True, False])
def test_page_headers_are_kept_while_the_files_stay_the_same(scan, tmp_path, monkeypatch, has_room):
    def write(number, page_rows):
        options = {"max_rows_per_page": page_rows, "write_batch_size": page_rows}
        pq.write_table(whole.slice(6 * number, 6), tmp_path / f"{number}.parquet", **options)

    def walks_of(name):
        walks.clear()
        found = scan(tmp_path, columns=[name]).persist().to_arrow()
        assert found[name].to_pylist() == whole[name].to_pylist()
        return bool(walks)

    walks, finish, whole = [], HeaderWalk.finish, rows_of(0, 60)
    first, second = whole.column_names[:2]
    monkeypatch.setattr(HeaderWalk, "finish", lambda walk: walks.append(1) or finish(walk))
    monkeypatch.setattr(joined, "_HEADER_BYTES_PER_FOOTER_BYTE", 100 * has_room)
    for number in range(10):
        write(number, 6)
    assert [walks_of(name) for name in (first, second) * 2] == [True] * 2 + [not has_room] * 2
    write(3, 2)
    assert walks_of(first)


def test_the_metadata_of_new_files_is_not_remembered(scan, folder, reads_of_tails, monkeypatch):
    monkeypatch.setattr(recent_surveys, "SETTLED_NANOSECONDS", 3600 * 10**9)
    scan(folder)
    once = len(reads_of_tails)
    scan(folder)
    assert len(reads_of_tails) == 2 * once > 0


@pytest.mark.parametrize("quick_seconds", [0, 3600], ids=["on threads", "in one thread"])
def test_a_files_identity_is_what_the_system_states(folder, monkeypatch, quick_seconds):
    monkeypatch.setattr(many_files, "_QUICK_SECONDS", quick_seconds)
    paths = sorted(folder.iterdir())
    expected = [
        [s.st_size, s.st_mtime_ns, s.st_ctime_ns, s.st_ino, os.major(s.st_dev), os.minor(s.st_dev)]
        for s in map(os.stat, paths)
    ]
    *found, absent, no_file = many_files.identities_of(
        [*map(str, paths), f"{folder}/x", f"{folder}"]
    )
    assert [[*row[:4], row[4] & 0xFFFF_FFFF, row[4] >> 32] for row in found] == expected
    assert {*absent, *no_file} == {-1}
    opened = many_files.ManyFiles([*map(str, paths)])
    opened.visit(many_files.OPEN | many_files.STATUS | many_files.CLOSE)
    assert opened.identities().tolist() == [row.tolist() for row in found]


@pytest.mark.parametrize("change", [("HAS_STATX", False), ("_visit", lambda *_: None)])
def test_they_are_read_where_the_system_states_nothing(scan, folder, monkeypatch, change):
    monkeypatch.setattr(many_files, *change)
    assert_same(scan(folder).to_arrow(), WHOLE)


def test_quick_ones_are_opened_and_closed_without_threads(scan, folder, monkeypatch):
    monkeypatch.setattr(many_files, "_QUICK_SECONDS", 3600)
    found = scan(folder).persist()
    assert found.report["tasks"] == 1
    assert_same(found.to_arrow(), WHOLE)


def test_they_may_be_more_than_a_process_can_hold_open(scan, tmp_path, suffix):
    for number, table in enumerate(tables([2] * 40)):
        saved(table, tmp_path / f"{number}.{suffix}")
    rows, limits = (
        scan(tmp_path).aggregate(total="sum(n)"),
        resource.getrlimit(resource.RLIMIT_NOFILE),
    )
    assert as_tuples(rows) == [(sum(range(80)),)]
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/proc/self/fd")) + 20, limits[1]))
    try:
        assert as_tuples(rows) == [(sum(range(80)),)]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert rows.report["tasks"] > 1


@pytest.mark.parametrize(
    "paths",
    [[], ["a"], ["a", "b/c"], ["/a/x", "/a/y"], ["/a/x", "/a/b/y"], ["/a/x", "/b/x"], ["/x", "y"]],
)
def test_the_folders_of_some_paths(paths):
    for ordered in paths, paths[::-1]:
        assert folders_of(ordered) == set(map(os.path.dirname, paths))


@pytest.mark.parametrize("last", ["z.vortex", "z.parquet", "z.vortex.csv", "x.vortex/z"])
def test_one_name_of_another_format_is_noticed(last):
    paths = ["a.vortex", "b.vortex", last]
    assert suffixes.data_formats(paths) == {path: suffixes.data_format(path) for path in paths}


@pytest.mark.parametrize(
    ("folder", "names", "is_plain"),
    [
        ("in", ["10.parquet", "9.parquet", "a2.parquet", "a.parquet"], True),
        ("in", ["a.parquet", "_b.parquet", ".c.parquet", "_SUCCESS", "a.parquet.crc"], True),
        ("in", ["a.vortex", "_b.vortex", "_report.json"], True),
        ("day=1/x=a%20b", ["a.vortex"], True),
        ("in[1]", ["a.vortex"], True),
        ("in", ["a.vortex", "b.parquet"], False),
        ("in", ["a.parquet", "b.csv"], False),
        ("in", ["a.parquet", "b.parquet/c.parquet"], False),
        ("data", ["a.vortex", "../metadata/1.metadata.json"], False),
    ],
)
@pytest.mark.parametrize("wanted", [None, "csv", "vortex"])
def test_a_plain_folder_gives_what_a_search_does(
    tmp_path, monkeypatch, folder, names, is_plain, wanted
):
    for name in names:
        (tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / folder / name).touch()
    settings = config.Input(path=f"{folder}/", format=wanted)
    assert bool(discovery._in_plain_folder(LocalStore(folder, tmp_path))) == is_plain
    found = discovery.find_files(settings, tmp_path)
    monkeypatch.setattr(discovery, "_in_plain_folder", lambda store: {})
    searched = discovery.find_files(settings, tmp_path)
    assert (list(found.files), found) == (list(searched.files), searched)
