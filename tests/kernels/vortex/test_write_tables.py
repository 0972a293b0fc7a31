"""The encoder on real tables, and behind `Table.write` and `convert`."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import vortex
from support.compare import assert_same
from support.vortex_writing import read_without_views, write_with_kernels

import tailrace
from tailrace.kernels.columns.conform import conformed_arrow, plain_schema
from tailrace.kernels.columns.table import Table
from tailrace.kernels.formats.vortex import Vortex
from tailrace.kernels.vortex.write import writer
from tailrace.pipeline.cli import convert, example_data
from tailrace.pipeline.job import config


def lineitem(folder):
    table = pq.read_table(example_data.write_tpch(folder, "0.01"))
    return conformed_arrow(table, plain_schema(table.schema))


def embeddings(_):
    values = np.random.default_rng(0).normal(size=3000 * 128).astype("f4")
    return pa.table({"vector": pa.FixedSizeListArray.from_arrays(values, 128)})


def cells_with_moments(_):
    cells = example_data.subject_cells(300)
    moments = tailrace.moments(cells, backend="emulate").to_host().values
    return cells.append_column("moments", pa.FixedSizeListArray.from_arrays(moments.ravel(), 10))


TABLES = {
    "lineitem": lineitem,
    "flights": lambda _: example_data.flights()[:60_000],
    "weather": lambda _: example_data.weather(),
    "embeddings": embeddings,
    "cells": cells_with_moments,
}


@pytest.mark.parametrize("name", TABLES)
def test_a_file_is_about_as_small_as_vortex_datas(tmp_path, device, name):
    table, theirs = TABLES[name](tmp_path), tmp_path / "theirs.vortex"
    ours = write_with_kernels(device, table, tmp_path / "ours.vortex")
    vortex.io.write(table, str(theirs))
    assert ours.stat().st_size <= 1.25 * theirs.stat().st_size
    assert_same(read_without_views(ours), table)


@pytest.fixture
def events(tmp_path):
    table = pa.table({"id": np.arange(5000), "kind": ["tap", "swipe", None, "tap"] * 1250})
    pq.write_table(table, tmp_path / "events.parquet", row_group_size=1000)
    return table


def test_a_part_has_the_encoders_bytes(tmp_path, device, events):
    encoded = Vortex().encode(Table.from_arrow(device, events), device.backend)
    encoded.write(tmp_path / "part.vortex")
    assert encoded.fallbacks == ()
    expected = write_with_kernels(device, events, tmp_path / "expected.vortex")
    assert (tmp_path / "part.vortex").read_bytes() == expected.read_bytes()
    found = tailrace.read(expected, backend=device.backend, dictionaries=True)
    assert pa.types.is_dictionary(found["kind"].type)


def test_a_part_without_a_kernel_is_a_fallback(tmp_path, device, events, monkeypatch):
    monkeypatch.setattr(writer, "_MOST_BUFFERS", 0)
    encoded = Vortex().encode(Table.from_arrow(device, events), device.backend)
    encoded.write(tmp_path / "part.vortex")
    assert encoded.fallbacks == [("kind", "Vortex output", "a chunk of it is too large")]
    assert_same(read_without_views(tmp_path / "part.vortex"), events)


@pytest.mark.parametrize(("most_rows", "chunks"), [(None, 1), (2000, 3)])
def test_convert_encodes_on_the_device(tmp_path, kernel_backend, events, most_rows, chunks):
    settings, out = (
        config.Input(path="events.parquet", partition_rows=most_rows),
        tmp_path / "a.vortex",
    )
    with tailrace.device(kernel_backend).trace() as trace:
        assert convert.convert(settings, tmp_path, out, backend=kernel_backend) == len(events)
    assert [launch.name for launch in trace.launches].count("write_buffers") == chunks
    assert_same(read_without_views(out), events)


def test_convert_holds_a_bounded_part_of_its_input(monkeypatch, events):
    monkeypatch.setattr(convert, "GATHERED_BYTES", 2 * events[:500].nbytes)
    gathered = list(convert._gathered((events[k : k + 500] for k in range(0, 5000, 500)), None))
    assert [len(table) for table in gathered] == [1000] * 5


def test_convert_says_when_it_falls_back(tmp_path, kernel_backend, events, monkeypatch):
    monkeypatch.setattr(writer, "_MOST_BUFFERS", 0)
    settings, out = config.Input(path="events.parquet"), tmp_path / "a.vortex"
    with pytest.warns(UserWarning, match="is encoded on the CPU .column 'kind': a chunk"):
        convert.convert(settings, tmp_path, out, backend=kernel_backend)
    assert_same(read_without_views(out), events)


def test_convert_falls_back_for_what_cannot_go_to_a_device(tmp_path, kernel_backend):
    texts = pa.array(["[1]", None], pa.string_view())
    table = pa.table({"c": pa.ExtensionArray.from_storage(pa.json_(texts.type), texts)})
    with pa.ipc.new_file(tmp_path / "views.arrow", table.schema) as file:
        file.write_table(table)
    settings, out = config.Input(path="views.arrow"), tmp_path / "a.vortex"
    with pytest.warns(UserWarning, match="is encoded on the CPU .*string_view"):
        convert.convert(settings, tmp_path, out, backend=kernel_backend)
    assert read_without_views(out).to_pydict() == table.to_pydict()


def test_convert_takes_an_input_without_rows(tmp_path, kernel_backend, events):
    pq.write_table(events[:0], tmp_path / "none.parquet")
    out = tmp_path / "a.vortex"
    convert.convert(config.Input(path="none.parquet"), tmp_path, out, backend=kernel_backend)
    assert_same(tailrace.read(out, backend=kernel_backend), events[:0])
