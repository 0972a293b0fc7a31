import itertools

import numpy as np
import pyarrow as pa
import pytest
import vortex
from support import handmade as hm

from tailrace.kernels.compute.keys.launch import MAX_ROWS
from tailrace.pipeline.execute.layout import RunOptions, lay_out
from tailrace.pipeline.execute.workers import WorkerInfo
from tailrace.pipeline.inputs.file import Location
from tailrace.pipeline.inputs.partitions import Extent, Sizing
from tailrace.pipeline.inputs.vortex import VortexInput
from tailrace.pipeline.job import config
from tailrace.pipeline.outputs.sinks import Sink

ROWS = 1_200_000


@pytest.fixture
def file(write):
    path = write({"x": np.random.default_rng(0).integers(0, 2**40, ROWS)})
    return VortexInput(Location(str(path)))


def bounds(file, *sizes, **options):
    partitions = list(Sizing(ROWS, *sizes, **options).cut(file.survey(file.schema, []).extent))
    assert all(a.stop == b.start for a, b in itertools.pairwise(partitions))
    assert (partitions[0].start, partitions[-1].stop) == (0, ROWS)
    return [partition.start for partition in partitions] + [ROWS]


@pytest.mark.parametrize("workers", [1, 2, 4])
def test_one_file_spreads_over_the_workers_at_chunk_boundaries(file, workers):
    cuts = bounds(file, workers, 1 << 30)
    assert workers <= len(cuts) - 1 <= workers + 1
    assert set(cuts[:-1]) <= {start for start, _ in vortex.open(file.location.path).splits()}


@pytest.mark.parametrize("rows", [1000, 131_072, 300_000])
def test_partition_rows_is_an_upper_bound(file, rows):
    assert rows // 2 < np.diff(bounds(file, 1, 1 << 30, max_rows=rows)).max() <= rows


def test_the_default_size_counts_what_the_steps_add(file):
    sizes = np.diff(bounds(file, 1, 16 << 20, added_row_bytes=72))
    assert 8 << 20 < sizes.max() * 80 <= 16 << 20


def rows_on_a_gpu(dataset, **settings):
    gpu = WorkerInfo("cuda", "", "a GPU", 80 << 30)
    options = RunOptions(config.Cluster(**settings))
    found = lay_out(dataset._plan().stages[-1], Sink(), options, [gpu], 1)
    return [partition.rows for partition in found.partitions]


@pytest.mark.parametrize(
    ("value", "settings", "most_bytes", "row_bytes"),
    [
        ("max(y)", {}, 10 << 30, 8 + 16 // 4),
        ("max(y)", {"device_memory_limit": "8GiB"}, 1 << 30, 8 + 16 // 4),
        ("median(y)", {}, 5 << 30, 8 + 16),
    ],
)
def test_steps_that_can_be_fused_get_larger_partitions(
    tmp_path, scan_on_cpu, value, settings, most_bytes, row_bytes
):
    path = hm.write_column(tmp_path / "t.vortex", pa.int64(), hm.constant(7), 2_000_000_000)
    dataset = scan_on_cpu(path).derive(y="x + 1").aggregate(found=value)
    assert max(rows_on_a_gpu(dataset, **settings)) == most_bytes // row_bytes


def test_a_map_step_before_an_aggregate_sees_partitions_of_the_usual_size(tmp_path, scan_on_cpu):
    path = hm.write_column(tmp_path / "t.vortex", pa.int64(), hm.constant(7), 2_000_000_000)
    dataset = scan_on_cpu(path).map(lambda table: table).aggregate(found="max(x)")
    assert max(rows_on_a_gpu(dataset)) == (5 << 30) // 8


def test_narrow_rows_are_cut_to_as_many_as_a_kernel_can_number():
    extent = Extent.unchunked(5 << 30, row_bytes=1)
    parts = Sizing(extent.rows, 1, 16 << 30, added_row_bytes=1).cut(extent)
    assert list(map(len, parts)) == [MAX_ROWS, MAX_ROWS, extent.rows - 2 * MAX_ROWS]
