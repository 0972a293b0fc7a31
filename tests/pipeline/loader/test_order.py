"""Which rows each rank gets, and when."""

import itertools

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.stats
import vortex
from support.files import saved
from support.loading import ids_of, numbered, steps_of, write_parts
from support.sql import duck

import tailrace
from tailrace.kernels.compute.batches.shuffle import drawn_rows
from tailrace.pipeline.loader.epoch import Batching, windows

pytestmark = pytest.mark.filterwarnings("ignore:the epoch's last step")
LENGTHS = [700, 1, 0, 1234, 350, 900]
ROWS = sum(LENGTHS)


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    return write_parts(tmp_path_factory.mktemp("parts"), LENGTHS)


def batches_of(device, lengths, batching, window_rows, key, first_step=0):
    """Each row is numbered by its place in the blocks, end to end."""
    starts, found = lengths.cumsum() - lengths, []
    for window in windows(lengths, batching, window_rows, key, first_step):
        held = np.concatenate([starts[k] + np.arange(lengths[k]) for k in window.blocks])
        for draw in window.draws(3):
            rows = drawn_rows(device, draw, window.placed)
            rows = device.download(rows) if device else rows
            assert (rows >= 0).all()
            found += held[rows].reshape(-1, draw.batch_rows).tolist() if len(rows) else [[]]
    return found


def test_any_blocks_and_sizes_give_each_row_once_in_the_same_steps():
    rng = np.random.default_rng(0)
    for case in range(150):
        lengths = rng.integers(1, rng.choice([3, 40, 300]), rng.integers(1, 12))
        slots, window_rows = int(rng.choice([1, 6, 12, 30, 64])), int(rng.integers(1, 500))
        key, drop_last, total = (None if case % 4 == 0 else case), case % 3 == 0, lengths.sum()
        first_step, by_world = int(rng.integers(total // slots + 2)), []
        for world in (w for w in (1, 2, 3, 6, 32) if slots % w == 0):
            shares = [Batching(slots // world, rank, world, drop_last) for rank in range(world)]
            ranks = [batches_of(None, lengths, own, window_rows, key) for own in shares]
            by_world.append([sorted(itertools.chain(*step)) for step in zip(*ranks, strict=True)])
            resumed = batches_of(None, lengths, shares[-1], window_rows, key, first_step)
            assert resumed == ranks[-1][first_step:]
        steps = by_world[0]
        assert all(other == steps for other in by_world)
        last = [total % slots] if total % slots and not drop_last else []
        assert list(map(len, steps)) == [slots] * (total // slots) + last
        rows = list(itertools.chain(*steps))
        assert len(set(rows)) == len(rows)
        assert key is not None or rows == list(range(len(rows)))


@pytest.mark.parametrize("key", [None, -3, 2**62])
def test_the_kernel_gives_the_order_of_the_cpu(device, key):
    lengths = np.array([5, 1, 700, 64, 1025, 2])
    for batching in (
        Batching(37, 1, 3, False),
        Batching(1, 0, 1, True),
        Batching(4000, 0, 1, False),
    ):
        expected = batches_of(None, lengths, batching, 600, key, first_step=0)
        if batching.batch_size == 1:
            assert batches_of(device, lengths, batching, 600, key, 1780) == expected[1780:]
        else:
            assert batches_of(device, lengths, batching, 600, key) == expected


@pytest.mark.parametrize(("lengths", "batch_size"), [([6], 1), ([6], 2), ([2, 3, 1], 3), ([6], 6)])
def test_any_row_is_as_likely_in_any_place(lengths, batch_size):
    counts, batching = np.zeros((6, 6)), Batching(batch_size, 0, 1, False)
    for key in range(900):
        order = batches_of(None, np.array(lengths), batching, 100, key)
        counts[np.arange(6), np.concatenate(order)] += 1
    # The rows and columns of the counts have fixed sums, which leaves 25 degrees of freedom.
    assert scipy.stats.chi2.sf(((counts - 150) ** 2 / 150).sum() * 5 / 6, 25) > 1e-4


@pytest.mark.parametrize("window_rows", [None, 800])
def test_files_give_the_same_steps_on_any_number_of_ranks(
    scan_here, scan_on_cpu, parts, window_rows
):
    steps = steps_of(scan_on_cpu(parts), 96, 1, seed=5, window_rows=window_rows)
    assert sorted(itertools.chain(*steps)) == list(range(ROWS))
    assert steps_of(scan_here(parts), 96, 3, seed=5, window_rows=window_rows) == steps


def test_the_order_changes_with_the_seed_and_the_epoch_alone(scan_on_cpu, parts):
    loader = scan_on_cpu(parts).loader(64)
    first = ids_of(loader)
    assert ids_of(loader) == first
    assert ids_of(scan_on_cpu(parts).loader(64, seed=1)) != first
    loader.set_epoch(1)
    assert ids_of(loader) != first
    loader.set_epoch(0)
    assert ids_of(loader) == first


def test_a_batch_mixes_files_even_with_a_small_window(scan_on_cpu, tmp_path):
    rows = scan_on_cpu(write_parts(tmp_path, [1000] * 8))
    batches = ids_of(rows.loader(100, window_rows=2000))
    assert min(len({id // 1000 for id in batch}) for batch in batches) >= 6
    order = np.concatenate(batches)
    assert abs(scipy.stats.spearmanr(order[1:], order[:-1]).statistic) < 0.2
    assert np.mean(abs(np.diff(order)) == 1) < 0.01


def test_without_shuffling_rows_keep_their_order(scan_here, parts):
    rows = scan_here(parts).select(["id"])
    expected = [list(range(ROWS))[k : k + 500] for k in range(0, ROWS, 500)]
    assert ids_of(rows.loader(500, shuffle=False, window_rows=1200)) == expected
    assert steps_of(rows, 500, 2, shuffle=False) == expected


def test_drop_last_leaves_out_other_rows_in_each_epoch(scan_on_cpu, parts):
    loader, dropped = scan_on_cpu(parts).loader(100, drop_last=True), []
    for epoch in range(2):
        loader.set_epoch(epoch)
        batches = ids_of(loader)
        assert list(map(len, batches)) == [100] * (ROWS // 100)
        dropped.append(set(range(ROWS)).difference(*batches))
    assert len(dropped[0]) == ROWS % 100
    assert len(dropped[0] & dropped[1]) < 20


def test_a_rank_without_a_row_in_the_last_step_gets_an_empty_batch(scan_here):
    rows = scan_here(numbered(0, 9).append_column("s", pa.array(list("abcdefghi"))))
    with pytest.warns(UserWarning, match="has 1 of its rows for 4 ranks"):
        batches = list(rows.loader(2, rank=0, world_size=4))
    assert list(map(len, batches)) == [2, 0]
    assert batches[1].to_arrow().schema == rows.schema
    assert steps_of(scan_here(numbered(0, 2)), 8, 4) == [[0, 1]]


def _doubled(table):
    arrow = table.to_arrow()
    return pa.concat_tables([arrow, arrow[:1]]).select(["id"])


STEPS = {
    "filter": (lambda t: t.filter("k < 3 OR id < 50").select(["id"]), "WHERE k < 3 OR id < 50"),
    "pruning": (lambda t: t.filter("id BETWEEN 650 AND 1500"), "WHERE id BETWEEN 650 AND 1500"),
    "nothing": (lambda t: t.filter("id < 0"), "WHERE id < 0"),
    "no survivor": (lambda t: t.filter("k % 2 = 5"), "WHERE k % 2 = 5"),
    "join": (
        lambda t: t.join({"k": [1, 1, 4], "w": [1, 2, 3]}, "k").derive(y="x * w"),
        "JOIN (VALUES (1), (1), (4)) o(k) USING (k)",
    ),
    "top rows": (lambda t: t.sort("x").limit(333), "ORDER BY x LIMIT 333"),
    "persisted": (lambda t: t.filter("k > 6").persist(), "WHERE k > 6"),
}


@pytest.mark.parametrize("name", STEPS)
def test_after_any_step_all_ranks_have_as_many_batches(scan_here, parts, name):
    through, clause = STEPS[name]
    rows = through(scan_here(parts))
    expected = duck(f"SELECT id FROM t {clause}", t=numbered(0, ROWS))["id"].to_pylist()
    steps = steps_of(rows, 60, 1, window_rows=1600)
    assert sorted(itertools.chain(*steps)) == sorted(expected)
    assert steps_of(rows, 60, 2, window_rows=1600) == steps


def test_a_query_and_a_function_can_be_loaded(scan_on_cpu, parts):
    query = tailrace.sql(f"SELECT id + 1 AS id FROM '{parts}' WHERE k = 2", backend="cpu")
    expected = [id + 1 for id in range(ROWS) if id * 7919 % 13 == 2]
    assert sorted(itertools.chain(*steps_of(query, 32, 2))) == expected
    mapped = scan_on_cpu(parts).map(_doubled)
    steps = steps_of(mapped, 64, 1)
    assert set(itertools.chain(*steps)) == set(range(ROWS))
    assert steps_of(mapped, 64, 4) == steps


def test_a_function_that_changes_its_mind_is_an_error(scan_on_cpu, parts):
    calls = itertools.count()
    loader = scan_on_cpu(parts).map(lambda table: table.to_arrow()[next(calls) :]).loader(64)
    with pytest.raises(tailrace.TailraceError, match="the same number of rows every time"):
        list(loader)


def test_a_function_that_writes_to_its_table_changes_no_later_epoch(scan_on_cpu):
    def add_one(table):
        values = table["id"].tensor()
        if values.flags.writeable:
            values += 1
        return table

    ids = np.arange(3)
    loader = scan_on_cpu({"id": ids}).map(add_one).loader(3, shuffle=False)
    assert ids_of(loader) == ids_of(loader)
    assert ids.tolist() == [0, 1, 2]


def test_a_function_whose_types_differ_by_block_is_refused_by_every_rank(scan_on_cpu, parts):
    rows = scan_on_cpu(parts).map(lambda table: {"v": table["x" if len(table) == 1 else "id"]})
    with pytest.raises(tailrace.TailraceError, match="every partition the same columns"):
        len(rows.loader(10, rank=1, world_size=2))


def test_a_window_is_at_least_a_step_and_warns_if_it_rereads_much(scan_on_cpu, tmp_path):
    rows = scan_on_cpu(write_parts(tmp_path, [4000], row_group_size=4000))
    assert len(rows.loader(2000, window_rows=1).state_dict()["blocks"]) == 16
    with pytest.warns(UserWarning, match="may read them 40 times; raise window_rows"):
        len(rows.loader(10, window_rows=100))


def test_rows_persisted_on_a_cluster_can_be_loaded(cluster_clients, parts):
    held = tailrace.scan(parts, client=cluster_clients(False), backend="cpu").persist()
    assert sorted(itertools.chain(*ids_of(held.loader(500)))) == list(range(ROWS))


@pytest.mark.parametrize("suffix", ["vortex", "arrow", "csv.gz", "jsonl"])
def test_every_format_can_be_loaded_with_its_folders_keys(scan_here, tmp_path, suffix):
    for part in range(4):
        saved(numbered(part * 300, part * 300 + 300), tmp_path / f"part={part}" / f"a.{suffix}")
    loader = scan_here(tmp_path, columns=["id", "part"]).loader(128, window_rows=700)
    found = pa.concat_tables(batch.to_arrow() for batch in loader).sort_by("id")
    assert found.to_pydict() == {"id": [*range(1200)], "part": [k // 300 for k in range(1200)]}


@pytest.mark.parametrize("suffix", ["parquet", "vortex"])
def test_a_rank_reads_little_more_than_its_share(scan_here, tmp_path, suffix):
    rng, rows = np.random.default_rng(0), 300_000
    vectors = pa.FixedSizeListArray.from_arrays(rng.integers(0, 2**63, rows * 8), 8)
    table, path = pa.table({"id": np.arange(rows), "v": vectors}), tmp_path / f"t.{suffix}"
    if suffix == "vortex":
        vortex.io.write(table, str(path))
    else:
        pq.write_table(table, path, row_group_size=8000, use_dictionary=False, compression="none")
    loader = scan_here(path).loader(20_000, rank=1, world_size=3)
    assert sum(map(len, loader)) == rows // 3
    assert 0.32 < loader.bytes_read / path.stat().st_size < 0.45


def test_a_damaged_file_is_named(scan_here, tmp_path):
    rows = scan_here(write_parts(tmp_path, [300, 300]))
    loader, path = rows.loader(10), tmp_path / "part-01.parquet"
    assert len(loader) == 60
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(tailrace.TailraceError, match=r"part-01\.parquet"):
        list(loader)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"batch_size": 0}, "batch_size"),
        ({"batch_size": 2.5}, "batch_size"),
        ({"rank": 2, "world_size": 2}, "less than world_size; got 2 of 2"),
        ({"rank": 1}, "less than world_size; got 1 of 1"),
        ({"world_size": 2}, "neither `rank` nor RANK"),
        ({"batch_size": 1 << 27}, "at most 67,108,864"),
        ({"tensors": "jax"}, "tensors"),
        ({"dtypes": "bfloat16"}, 'need tensors="torch"'),
        ({"tensors": "torch", "dtypes": "half"}, "dtypes: a type must be one of bfloat16"),
        ({"tensors": "torch", "vocabularies": {"s": ["a", "a"]}}, "lists 'a' more than once"),
    ],
)
def test_bad_arguments_are_refused_at_once(scan_on_cpu, arguments, message):
    with pytest.raises(tailrace.TailraceError, match=message):
        scan_on_cpu(numbered(0, 3)).loader(**{"batch_size": np.int64(2), **arguments})


def test_the_rank_comes_from_the_environment(scan_on_cpu, parts, monkeypatch):
    rows = scan_on_cpu(parts)
    expected, alone = ids_of(rows.loader(50, rank=2, world_size=3)), ids_of(rows.loader(50))
    monkeypatch.setenv("RANK", "2")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert ids_of(rows.loader(50)) == expected
    assert ids_of(rows.loader(50, world_size=1)) == alone
