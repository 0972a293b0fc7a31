"""A loader's state, and going on from it."""

import itertools
import json
import pickle
import shutil
import threading
from pathlib import Path

import pytest
from support.loading import ids_of, write_parts

import tailrace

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


def test_leaving_an_epoch_ends_its_thread(scan_here, parts):
    for _ in scan_here(parts).loader(10, window_rows=500):
        assert any(t.name.startswith("tailrace-loader") for t in threading.enumerate())
        break
    assert not any(t.name.startswith("tailrace-loader") for t in threading.enumerate())
