"""Files that are not on the device all at once."""

import os
import re
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
from support import handmade as hm
from support.compare import assert_same, read_with_vortex

import tailrace
from tailrace.kernels.columns import offsets
from tailrace.kernels.decode import device_read, wave_loop, waves
from tailrace.kernels.runtime import native_io, staging
from tailrace.kernels.runtime.idle import IdleDevice
from tailrace.kernels.storage.upload import Upload
from tailrace.kernels.vortex import chunks
from tailrace.kernels.vortex.container import trailers

ROWS = 300_000


@pytest.fixture
def path(write):
    n = np.arange(ROWS)
    noise = np.random.default_rng(2).integers(0, 1 << 40, ROWS)
    late_nulls = pa.array(noise, mask=(n > 200_000) & (n % 7 == 0))
    text = pa.array(noise).cast(pa.string())
    return write(
        {
            "late_nulls": late_nulls,
            "text": text,
            "vectors": pa.FixedSizeListArray.from_arrays(pa.array(noise.repeat(2)), 2),
            "lists": pa.ListArray.from_arrays(
                np.arange(ROWS + 1) // 2, text, mask=pa.array(n % 6 == 0)
            ),
            "pairs": pa.StructArray.from_arrays([late_nulls, pa.array(noise % 2 == 0)], "ab"),
        }
    )


@pytest.fixture
def uploads(monkeypatch):
    """Limits of a few chunks. Gives the bytes of the file on the device as each upload starts."""
    for name in ("WAVE_BYTES", "WHOLE_COLUMN_BYTES", "SLICE_BYTES"):
        monkeypatch.setattr(waves, name, 1)
    monkeypatch.setattr(waves, "BYTES_AT_ONCE", 1 << 20)
    monkeypatch.setattr(chunks, "TAILS_READ_AHEAD", range(1, 999))
    alive, totals = weakref.WeakKeyDictionary(), []

    class Watched(Upload):
        def __init__(self, device, source, offsets, lengths, send, arena):
            super().__init__(device, source, offsets, lengths, send, arena)
            if send:
                alive[self] = sum(dict(zip(offsets, lengths, strict=True)).values())
                totals.append(sum(alive.values()))

    monkeypatch.setattr(wave_loop, "Upload", Watched)
    return totals


@pytest.mark.parametrize("name", ["late_nulls", "text", "vectors", "lists", "pairs"])
def test_a_large_column_is_read_in_parts(name, path, kernel_backend, uploads):
    rows = slice(77, -5)
    table = tailrace.read(path, [name], rows=rows, backend=kernel_backend)
    assert_same(table, read_with_vortex(path).select([name]).cast(table.schema)[rows])
    assert len(uploads) > 1


@pytest.mark.parametrize("names", [["late_nulls", "vectors", "pairs"], ["text", "lists"]])
def test_each_wave_is_released_before_too_many_follow(names, path, kernel_backend, uploads):
    table = tailrace.read(path, names, backend=kernel_backend)
    assert max(uploads) <= 1 << 20 < table.report.bytes_read / 4


def test_waves_that_share_an_allocation_and_trailers_read_ahead(path, kernel_backend, monkeypatch):
    monkeypatch.setattr(waves, "WAVE_BYTES", 1)
    monkeypatch.setattr(chunks, "TAILS_READ_AHEAD", range(1, 999))
    monkeypatch.setattr(staging, "_GATHERED_BYTES", 1000)
    for guess in (2048, 100):  # the second is too short for any tree
        monkeypatch.setattr(trailers, "_GUESSED_BYTES", guess)
        table = tailrace.read(path, rows=slice(99_000, 140_000), backend=kernel_backend)
        assert_same(table, read_with_vortex(path).cast(table.schema)[99_000:140_000])


def test_parts_that_together_need_wide_offsets(path, kernel_backend, uploads, monkeypatch):
    monkeypatch.setattr(offsets, "MAX_SMALL_OFFSET", 2_000_000)
    found = tailrace.read(path, ["text"], backend=kernel_backend)["text"].to_arrow()
    assert found.equals(read_with_vortex(path)["text"].combine_chunks().cast(pa.large_string()))


def test_strings_that_change_between_the_passes(tmp_path, kernel_backend, uploads, monkeypatch):
    def write(last_offset):
        chunk = hm.flat(hm.varbin(["ab", "cd"], [0, 2, last_offset]), 2)
        return hm.write_column(tmp_path / "x.vortex", pa.string(), hm.chunked(chunk, chunk))

    counted, count_items = [], wave_loop.count_items

    def count_and_rewrite(column):
        if isinstance(column.device, IdleDevice):  # a first read begins with a dry run
            return count_items(column)
        counted.append(count_items(column))
        if len(counted) == 2:
            write(4)
        return counted[-1]

    monkeypatch.setattr(waves, "BYTES_AT_ONCE", 1)
    monkeypatch.setattr(wave_loop, "count_items", count_and_rewrite)
    with pytest.raises(tailrace.TailraceError, match=r"x\.vortex: it has changed") as raised:
        tailrace.read(write(3), backend=kernel_backend)
    # The kernels noticed it first, before they wrote past the bytes that were counted.
    assert re.search(r"column 'x'.*did the file change", str(raised.value.__context__))


def test_a_file_cut_short_while_it_is_read(path, device, monkeypatch):
    prepare = device.staging.prepare
    with open(os.devnull, "rb") as empty:
        monkeypatch.setattr(
            device.staging, "prepare", lambda to, _, *rest: prepare(to, empty.fileno(), *rest)
        )
        with pytest.raises(tailrace.TailraceError, match=r"\.vortex.*the file ends early"):
            tailrace.read(path, ["late_nulls"], backend=device.backend)
    assert not device.staging.unfinished


@pytest.mark.parametrize("is_queued", [False, True])
def test_an_interrupt_leaves_no_transfer_behind(is_queued, path, device, monkeypatch):
    enqueue = native_io.enqueue

    def interrupted(*arguments):
        if is_queued:
            enqueue(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(native_io, "enqueue", interrupted)
    with pytest.raises(KeyboardInterrupt):
        tailrace.read(path, ["late_nulls"], backend=device.backend)
    assert not device.staging.unfinished


def test_reads_in_several_threads(path, kernel_backend):
    names = ["late_nulls", "vectors"] * 3
    with ThreadPoolExecutor(len(names)) as threads:
        tables = threads.map(
            lambda name: tailrace.read(path, [name], backend=kernel_backend), names
        )
    for name, table in zip(names, tables, strict=True):
        assert_same(table, read_with_vortex(path).select([name]))


@pytest.mark.parametrize("is_first", [True, False])
def test_all_kernels_of_a_read_are_compiled_side_by_side(
    is_first, path, device, uploads, monkeypatch
):
    asked, resident = {}, device.resident
    monkeypatch.setattr(device_read, "_devices_that_have_read", set() if is_first else {device})
    monkeypatch.setattr(device, "generated_kernels", {})
    monkeypatch.setattr(IdleDevice, "staging_driver", None)  # a dry run must start no threads

    def recording(source, options=()):
        asked.setdefault(source, threading.current_thread())
        return resident(source, options)

    monkeypatch.setattr(device, "resident", recording)
    monkeypatch.setattr(device, "has_compiled", lambda source, _: source in asked)
    tailrace.read(path, ["text", "late_nulls"], rows=slice(9), backend=device.backend)
    assert len(asked) >= 4
    assert threading.current_thread() not in asked.values()
