"""A loader's state, and going on from it."""

import itertools
import json
import pickle
import shutil
import subprocess
import sys
import threading
from concurrent.futures import Future
from pathlib import Path

import pytest
from support.loading import ids_of, write_parts

import tailrace
from tailrace.pipeline.loader.feed import Feed

STORED = Path(__file__).parents[1] / "stored/loader-1.json"


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    return write_parts(tmp_path_factory.mktemp("parts"), [1000] * 8)


def state_after(loader, batches):
    assert len(list(itertools.islice(loader, batches))) == batches
    return json.loads(json.dumps(loader.state_dict()))


@pytest.mark.parametrize("shuffle", [True, False])
def test_it_goes_on_with_the_next_batch_and_reads_nothing_earlier(scan_here, parts, shuffle):
    rows = scan_here(parts, filter="k <> 3")
    first = rows.loader(100, shuffle, seed=4, window_rows=1000)
    first.set_epoch(2)
    counting = (len(first), first.bytes_read)[1]
    whole, epoch_bytes = ids_of(first), first.bytes_read - counting
    second = rows.loader(100, shuffle)
    second.load_state_dict(state_after(first, 65))
    second.set_epoch(2)
    assert ids_of(second) == whole[65:]
    assert second.bytes_read < 0.2 * epoch_bytes
    assert ids_of(second) == whole


def test_it_resumes_on_another_number_of_ranks(scan_on_cpu, parts):
    rows = scan_on_cpu(parts)
    alone = rows.loader(60, window_rows=2000)
    whole, state = ids_of(alone), state_after(alone, 41)
    ranks = [rows.loader(20, rank=rank, world_size=3) for rank in range(3)]
    for loader in ranks:
        loader.load_state_dict(state)
        assert loader.state_dict() == state
    steps = [sorted(itertools.chain(*step)) for step in zip(*map(ids_of, ranks), strict=True)]
    assert steps == list(map(sorted, whole[41:]))


def test_a_state_from_the_end_of_an_epoch_leaves_nothing_of_it(scan_on_cpu, parts):
    first, second = (scan_on_cpu(parts).loader(3000) for _ in range(2))
    ids_of(first)
    second.load_state_dict(first.state_dict())
    assert ids_of(second) == []
    second.load_state_dict(first.state_dict())
    for loader in (first, second):
        loader.set_epoch(loader.epoch + 1)
    assert ids_of(second) == ids_of(first) != []


def test_the_data_may_have_moved(scan_on_cpu, parts, tmp_path):
    first = scan_on_cpu(parts).loader(1000)
    second = scan_on_cpu(shutil.copytree(parts, tmp_path / "copy")).loader(1000)
    second.load_state_dict(state_after(first, 5))
    assert ids_of(second) == ids_of(first)[5:]


def test_a_state_for_other_folder_keys_is_refused(scan_on_cpu, tmp_path):
    day = write_parts(tmp_path / "day=1", [10])
    state = scan_on_cpu(tmp_path).loader(4).state_dict()
    day.rename(tmp_path / "day=2")
    with pytest.raises(tailrace.TailraceError, match="saved for other rows"):
        scan_on_cpu(tmp_path).loader(4).load_state_dict(state)


def test_a_state_of_something_else_is_refused(scan_on_cpu, parts):
    rows = scan_on_cpu(parts, filter="k > 1")
    state = state_after(rows.loader(100), 1)
    for loader, given, message in [
        (rows.loader(50), state, r"batch_size \* world_size = 100, but here it is 50"),
        (rows.loader(100, shuffle=False), state, "shuffle = True"),
        (scan_on_cpu(parts, filter="k > 2").loader(100), state, "saved for other rows"),
        (scan_on_cpu(parts / "part-0[0-6]*", filter="k > 1").loader(100), state, "other rows"),
        (rows.loader(100), {**state, "format_version": 2}, "a later Tailrace"),
        (rows.loader(100), {"loader": state}, "not a loader's state"),
    ]:
        with pytest.raises(tailrace.TailraceError, match=message):
            loader.load_state_dict(given)


def test_a_state_is_refused_if_a_join_or_a_limit_now_gives_other_rows(scan_on_cpu, parts):
    rows, sides = scan_on_cpu(parts), [scan_on_cpu(parts / f"part-0{k}.parquet") for k in (0, 1)]
    for first, second in [
        [rows.sort(key).limit(50) for key in ("x", "k")],
        [side.limit(50) for side in sides],
        [rows.join(side, "id", "semi") for side in sides],
    ]:
        state = state_after(first.loader(10), 1)
        first.loader(10).load_state_dict(state)
        with pytest.raises(tailrace.TailraceError, match="saved for other rows"):
            second.loader(10).load_state_dict(state)


@pytest.mark.parametrize("condition", [None, "k > 1"])
def test_a_damaged_state_is_refused_and_changes_nothing(scan_on_cpu, parts, condition):
    loader = scan_on_cpu(parts / "part-00.parquet", filter=condition).loader(100)
    state = state_after(loader, 1)
    first, *others = state["blocks"]
    damages = [
        {"blocks": [first, first, *others[1:]]},
        {"blocks": [*others, first]},
        {"blocks": [first, *others, [1, 0, 5, 5]]},
        {"blocks": [[*first[:3], 0], *others]},
        {"blocks": [[*first[:3], 2**63], *others]},
        {"step": len(loader) + 1},
        {"vocabularies": {"s": ["a", "a"]}},
        *([] if condition else [{"blocks": others}]),
    ]
    for damage in damages:
        with pytest.raises(tailrace.TailraceError, match=r"damaged|not a loader's state"):
            loader.load_state_dict({**state, "epoch": 5, **damage})
    assert loader.state_dict() == state


def test_a_loop_that_took_no_batch_leaves_the_loaded_place(scan_on_cpu, parts):
    loader = scan_on_cpu(parts).loader(1000)
    whole = ids_of(loader)
    loader.load_state_dict(state_after(loader, 3))
    iter(loader)  # some frameworks try this before they begin
    assert ids_of(loader) == whole[3:]


def test_a_loop_that_was_overtaken_no_longer_moves_the_state(scan_on_cpu, parts):
    loader = scan_on_cpu(parts).loader(1000)
    whole, state, old = ids_of(loader), state_after(loader, 5), iter(loader)
    loader.load_state_dict({**state, "seed": 9})
    assert ids_of([next(old)]) == whole[:1]
    assert loader.state_dict()["step"] == 5
    old = iter(loader)
    loader.set_epoch(1)
    next(old)
    assert loader.state_dict()["step"] == 0


def test_two_loops_at_once_each_get_every_batch(scan_here, parts):
    loader = scan_here(parts / "part-00.parquet").loader(200, window_rows=400)
    first, second = map(ids_of, zip(*zip(loader, loader, strict=True), strict=True))
    assert first == second == ids_of(loader)


def test_a_state_of_format_1_gives_the_batches_that_followed_it(scan_here, parts):
    stored = json.loads(STORED.read_text())
    loader = scan_here(parts, filter="k = 1 AND id < 4000").loader(8, rank=1, world_size=2)
    loader.load_state_dict(stored["state"])
    assert ids_of(loader) == stored["batches"]


def test_a_loader_can_be_pickled_with_its_place(scan_on_cpu, parts):
    loader = scan_on_cpu(parts).loader(500, seed=3, rank=1, world_size=2)
    loader.set_epoch(4)
    whole = ids_of(loader)
    loader.load_state_dict(state_after(loader, 3))
    assert ids_of(pickle.loads(pickle.dumps(loader))) == whole[3:]


def test_a_pickled_loader_needs_no_rank_in_the_environment(scan_on_cpu, parts, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    loader = scan_on_cpu(parts).loader(2000, world_size=2)
    monkeypatch.delenv("RANK")
    assert ids_of(pickle.loads(pickle.dumps(loader))) == ids_of(loader)


def test_an_epoch_can_be_dropped_on_the_thread_that_reads_it(scan_on_cpu, parts, monkeypatch):
    """The garbage collector does that to an iterator that is in a cycle of references."""
    is_begun, outcome, read = threading.Event(), Future(), Feed._read
    windows = itertools.count()

    def closing_read(feed, window):
        if next(windows):
            is_begun.wait(60)
            try:
                outcome.set_result(batches.close())
            except RuntimeError as error:
                outcome.set_exception(error)
        return read(feed, window)

    monkeypatch.setattr(Feed, "_read", closing_read)
    batches = iter(scan_on_cpu(parts).loader(100, window_rows=1000))
    next(batches)
    is_begun.set()
    outcome.result(60)
    assert list(batches) == []


UNFINISHED = """
import threading, time, tailrace
from concurrent.futures import ThreadPoolExecutor

def wait_for_exit(table):
    if threading.current_thread() is not threading.main_thread() and table["id"].tensor()[0] >= 800:
        print("read ahead", flush=True)
        try:
            while ThreadPoolExecutor().submit(time.sleep, 0.01).result() is None:
                pass
        except RuntimeError:  # Python has begun to exit
            pass
    return table

rows = tailrace.scan({"id": range(1600)}, backend="cpu").map(wait_for_exit)
batches = iter(rows.loader(100, shuffle=False, window_rows=800))
next(batches)
"""


def test_python_exits_without_reading_the_rest_of_the_next_window():
    command = sys.executable, "-c", UNFINISHED
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr, done.stdout) == (0, "", "read ahead\n")


def test_leaving_an_epoch_ends_its_thread(scan_here, parts):
    def started():
        return [t for t in threading.enumerate() if t not in before and "loader" in t.name]

    before = threading.enumerate()
    for _ in scan_here(parts).loader(10, window_rows=500):
        assert started()
        break
    assert not started()
