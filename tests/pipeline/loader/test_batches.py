"""What a batch holds: tables of every type, and PyTorch's tensors."""

import json
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import nested_cases
from support.compare import assert_same
from support.loading import numbered, steps_of, write_parts
from support.sql import mixed_table

import tailrace

pytestmark = pytest.mark.filterwarnings("ignore:the epoch's last step")
ROWS = 203


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def with_ids(table):
    return table.append_column("id", pa.array(np.arange(len(table))))


@pytest.mark.parametrize("batch_size", [7, 64])
@pytest.mark.parametrize("make", [mixed_table, nested_cases.table])
def test_a_batch_has_its_rows_values(scan_here, backend, make, batch_size):
    table = with_ids(make(300)).append_column("nothing", pa.nulls(300))
    table = table.append_column(
        "vector", pa.array([[k, -k, 1.5] for k in range(300)], pa.list_(pa.float32(), 3))
    )
    batches = list(scan_here(table).loader(batch_size, window_rows=200))
    assert sum(map(len, batches)) == 300
    for batch in batches:
        assert batch.backend == backend
        assert_same(batch, table.take(batch["id"].to_arrow()))
        assert [c.null_count for c in batch.columns] == [c.null_count for c in batch.to_arrow()]


def test_a_batch_can_be_written_by_our_kernels(scan_here, tmp_path):
    table = with_ids(mixed_table(300)).select(["id", "s", "flag", "tiny"])
    batch = list(scan_here(table).loader(37))[3]
    batch.write(tmp_path / "batch.parquet")
    assert_same(batch, pq.read_table(tmp_path / "batch.parquet"))


def lists_table():
    rng = np.random.default_rng(0)
    lengths, words = rng.integers(0, 6, ROWS), ["b", "", "é", "A", None]

    def lists(item, kind):
        rows = [[item() for _ in range(n)] if n != 4 else None for n in lengths]
        return pa.array(rows, pa.list_(kind))

    def word():
        return words[rng.integers(5)]

    columns = {
        "vector": pa.array(rng.normal(size=(ROWS, 3)).tolist(), pa.list_(pa.float32(), 3)),
        "even": pa.array(rng.normal(size=(ROWS, 2)).tolist()),
        "tokens": lists(lambda: int(rng.integers(60_000)), pa.uint16()),
        "points": lists(lambda: rng.normal(size=2).tolist(), pa.list_(pa.float64(), 2)),
        "flags": lists(lambda: bool(rng.integers(2)), pa.bool_()),
        "tags": lists(word, pa.string()),
        "pair": pa.array([[word(), word()] for _ in lengths], pa.list_(pa.string(), 2)),
        "word": [word() for _ in lengths],
        "flag": lengths > 2,
        "day": pa.array(lengths, pa.int32()).cast(pa.date32()),
    }
    return with_ids(pa.table(columns))


@pytest.mark.torch
@pytest.mark.parametrize(("ragged", "room"), [("pad", 1 << 20), ("pad", 0), ("offsets", 0)])
def test_lists_and_text_become_tensors(torch, scan_here, backend, ragged, room, monkeypatch):
    monkeypatch.setattr("tailrace.pipeline.loader.tensors._MOST_PADDED_BYTES", room)
    table = lists_table()
    loader = scan_here(table).loader(16, tensors="torch", ragged=ragged, window_rows=100)
    words = ["", "A", "b", "é", None]
    assert loader.vocabularies == dict.fromkeys(["tags", "pair", "word"], words)

    def coded(value):
        return list(map(coded, value)) if isinstance(value, list) else words.index(value)

    seen = []
    for batch in loader:
        assert {tensor.is_cuda for tensor in batch.values()} == {backend == "cuda"}
        seen += batch["id"].tolist()
        rows = table.take(batch["id"].tolist()).to_pydict()
        assert batch["vector"].tolist() == rows["vector"]
        assert batch["flag"].tolist() == rows["flag"]
        assert batch["day"].tolist() == pa.array(rows["day"]).cast(pa.int32()).to_pylist()
        assert [batch[name].tolist() for name in ("word", "pair")] == coded(
            [rows["word"], rows["pair"]]
        )
        assert batch["tokens"].dtype == torch.uint16
        for name in ("even", "tokens", "points", "flags", "tags"):
            lists = [own or [] for own in rows[name]]
            lists = coded(lists) if name == "tags" else lists
            if ragged == "pad":
                width, zero = max(map(len, lists)), [0, 0] if name == "points" else 0
                assert batch[name].tolist() == [own + [zero] * (width - len(own)) for own in lists]
                mask = [[k < len(own) for k in range(width)] for own in lists]
                assert batch[f"{name}_mask"].tolist() == mask
            else:
                assert batch[name].tolist() == [item for own in lists for item in own]
                assert (
                    batch[f"{name}_offsets"].tolist() == np.cumsum([0, *map(len, lists)]).tolist()
                )
    assert sorted(seen) == list(range(ROWS))


@pytest.mark.torch
@pytest.mark.parametrize("ragged", ["pad", "offsets"])
def test_an_empty_batch_has_every_tensor(torch, scan_here, ragged):
    rows = scan_here(lists_table()[:5])
    full, empty = rows.loader(2, rank=0, world_size=2, tensors="torch", ragged=ragged)
    assert {k: (t.dtype, t.ndim) for k, t in empty.items()} == {
        k: (t.dtype, t.ndim) for k, t in full.items()
    }
    assert (len(empty["vector"]), len(empty["tokens"])) == (0, 0)


@pytest.mark.torch
def test_bfloat16(torch, scan_here):
    table = lists_table().select(["id", "vector", "even"])
    vectors = torch.tensor(table["vector"].to_pylist())
    (batch,) = scan_here(table).loader(ROWS, False, tensors="torch", dtypes=torch.bfloat16)
    assert [t.dtype for t in batch.values()] == [torch.int64, *[torch.bfloat16] * 2, torch.bool]
    assert torch.equal(batch["vector"].cpu(), vectors.bfloat16())
    (batch,) = scan_here(table).loader(ROWS, tensors="torch", dtypes={"id": "float32"})
    assert [batch[name].dtype for name in ("id", "even")] == [torch.float32, torch.float64]
    given = scan_here({"v": vectors.bfloat16()}).to_arrow()
    assert given["v"].to_pylist() == vectors.bfloat16().tolist()


@pytest.mark.torch
def test_a_vocabulary_is_the_same_on_every_rank_and_can_be_given(torch, scan_here, tmp_path):
    rows = scan_here(write_parts(tmp_path, [500] * 4)).filter("id >= 700")
    rows = rows.derive(name="'n' || (id // 300)::VARCHAR").select(["id", "name"])
    loaders = [rows.loader(50, rank=rank, world_size=2, tensors="torch") for rank in range(2)]
    assert [each.vocabularies for each in loaders] == [{"name": ["n2", "n3", "n4", "n5", "n6"]}] * 2
    for batch in loaders[1]:
        assert torch.equal(batch["name"], batch["id"] // 300 - 2)
    resumed = rows.loader(50, rank=1, world_size=2, tensors="torch")
    resumed.load_state_dict(json.loads(json.dumps(loaders[0].state_dict())))
    assert (resumed.vocabularies, resumed.bytes_read) == (loaders[0].vocabularies, 0)

    given = {"name": ["n6", None, "n2"]}
    for batch in rows.loader(700, tensors="torch", vocabularies=given):
        assert batch["name"].tolist() == [
            {6: 0, 2: 2}.get(k // 300, 1) for k in batch["id"].tolist()
        ]
    with pytest.raises(tailrace.TailraceError, match="'name': it has 'n3', which is not in its"):
        list(rows.loader(700, False, tensors="torch", vocabularies={"name": ["n2"]}))


@pytest.mark.torch
def test_text_that_a_function_makes_gets_a_vocabulary(torch, scan_on_cpu):
    rows = scan_on_cpu(numbered(0, 4)).map(lambda table: {**table, "s": list("baab")})
    for own in (rows, rows.sort("id")):
        (batch,) = own.loader(4, False, tensors="torch")
        assert batch["s"].tolist() == [1, 0, 0, 1]
    with pytest.raises(tailrace.TailraceError, match="no vocabulary for 's'"):
        rows.loader(4, tensors="torch").load_state_dict(rows.loader(4).state_dict())


@pytest.mark.torch
def test_a_block_in_which_a_function_gives_only_nulls_gets_the_others_types(
    torch, scan_here, tmp_path
):
    def labelled(table):
        ids = table["id"].to_arrow().to_pylist()
        words, lists = zip(*[("a", [k]) if k >= 16 else (None, None) for k in ids], strict=True)
        return pa.table({"word": words, "items": lists})

    rows = scan_here(write_parts(tmp_path, [16, 16])).map(labelled)
    first, second = (rows.loader(16, False, tensors="torch", window_rows=16) for _ in range(2))
    state = json.loads(json.dumps(first.state_dict()))
    second.load_state_dict(state)
    assert second.vocabularies == {"word": ["a", None]}
    for loader in (first, second):
        found = [(batch["word"].tolist(), batch["items"].tolist()) for batch in loader]
        assert found == [([1] * 16, [[]] * 16), ([0] * 16, [[k] for k in range(16, 32)])]
    with pytest.raises(tailrace.TailraceError, match="damaged"):
        second.load_state_dict({**state, "map_schema": state["map_schema"][:40]})


@pytest.mark.torch
def test_one_long_list_in_each_batch_does_not_pad_them_all_at_once(torch, scan_on_cpu, monkeypatch):
    monkeypatch.setattr("tailrace.pipeline.loader.tensors._MOST_PADDED_BYTES", 10_000)
    rows = scan_on_cpu({"a": [[1] * 100, *[[]] * 9] * 20})
    batches = rows.loader(10, False, tensors="torch")
    assert [batch["a"].untyped_storage().nbytes() for batch in batches] == [8000] * 20


@pytest.mark.torch
@pytest.mark.parametrize("as_array", [np.array, pa.array])
def test_arguments_can_come_from_numpy(torch, scan_on_cpu, as_array):
    options = {"tensors": "torch", "dtypes": np.float16, "vocabularies": {"s": as_array([*"ba"])}}
    rows = scan_on_cpu({"x": [0.5, 1.5, 2.5], "s": [*"abb"]})
    (batch,) = rows.loader(np.int8(2), np.False_, drop_last=np.True_, **options)
    assert (batch["x"].dtype, batch["s"].tolist()) == (torch.float16, [1, 0])


@pytest.mark.torch
@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"a": [1, None]}, {}, "'a': it has nulls"),
        ({"a": [[1], [2, None]]}, {}, "'a': it has nulls"),
        ({"a": pa.array([[1], None], pa.list_(pa.int8(), 1))}, {}, "'a': it has nulls"),
        ({"a": [Decimal("1.5")]}, {}, "cast it to DOUBLE"),
        ({"a": [[[1], [2, 3]]]}, {}, "'a' of list.* cannot be a tensor"),
        ({"a": [pa.MonthDayNano([1, 2, 3])]}, {}, "'a' of month_day_nano.* cannot be a tensor"),
        ({"a": [[1]], "a_mask": [1]}, {}, "need the key 'a_mask'"),
        ({"a": [1]}, {"dtypes": {"b": "float32"}}, "dtypes: .*'b'"),
        ({"a": [1]}, {"dtypes": {"a": "int8"}}, "bfloat16"),
        ({"a": [1]}, {"vocabularies": {"a": ["x"]}}, "cannot apply to 'a'"),
    ],
)
def test_what_cannot_be_a_tensor_is_refused(torch, scan_here, columns, options, message):
    with pytest.raises(tailrace.TailraceError, match=message):
        list(scan_here(columns).loader(2, tensors="torch", **options))


@pytest.mark.torch
def test_free_text_is_refused(torch, scan_on_cpu, monkeypatch):
    monkeypatch.setattr("tailrace.pipeline.loader.vocabulary.MOST_FOUND_WORDS", 2)
    with pytest.raises(tailrace.TailraceError, match="'s' has over 2 distinct texts"):
        len(scan_on_cpu({"s": list("abc")}).loader(2, tensors="torch"))


@pytest.mark.torch
def test_a_data_loader_can_wrap_it_but_not_with_workers(torch, scan_on_cpu):
    import torch.utils.data

    loader = scan_on_cpu(numbered(0, 10)).loader(4, tensors="torch")
    wrapped = torch.utils.data.DataLoader(loader, batch_size=None)
    assert [batch["id"].tolist() for batch in wrapped] == [b["id"].tolist() for b in loader]
    with pytest.raises(tailrace.TailraceError, match="num_workers=0"):
        list(torch.utils.data.DataLoader(loader, batch_size=None, num_workers=2, timeout=60))


@pytest.mark.gpu
def test_batches_stay_whole_on_a_busy_stream_of_pytorch(torch, tmp_path):
    rows = tailrace.scan(write_parts(tmp_path, [200_000] * 8, 5000), backend="cuda")
    total = torch.zeros((), dtype=torch.int64, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for batch in rows.loader(1000, tensors="torch", window_rows=200_000):
            torch.cuda._sleep(500_000)
            total += (batch["id"] * batch["k"]).sum()
    torch.cuda.synchronize()
    table = numbered(0, 1_600_000)
    assert total.item() == table["id"].to_numpy() @ table["k"].to_numpy()


TRAINING = """
import json, sys, torch, tailrace

torch.distributed.init_process_group("gloo")
rows = tailrace.scan(sys.argv[1], filter="k < 9", backend=sys.argv[2])
steps = []
for batch in rows.loader(32, seed=3, window_rows=900, tensors="torch"):
    ids = [None, None]
    torch.distributed.all_gather_object(ids, batch["id"].tolist())  # it waits for the other rank
    steps.append(sorted(ids[0] + ids[1]))
if torch.distributed.get_rank() == 0:
    print(json.dumps(steps))
torch.distributed.destroy_process_group()
"""


@pytest.mark.torch
@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_two_ranks_under_torchrun_stay_in_step(torch, scan_on_cpu, tmp_path, backend):
    parts, script = write_parts(tmp_path / "parts", [1500, 40, 700]), tmp_path / "train.py"
    script.write_text(TRAINING)
    launcher = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"
    command = sys.executable, *launcher, "--nproc-per-node=2", script, parts, backend
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    expected = steps_of(scan_on_cpu(parts, filter="k < 9"), 64, 1, seed=3, window_rows=900)
    assert json.loads(done.stdout.splitlines()[-1]) == expected
