import itertools

import numpy as np
import pytest
import vortex

from tailrace.pipeline.inputs.file import Location
from tailrace.pipeline.inputs.partitions import Sizing
from tailrace.pipeline.inputs.vortex import VortexInput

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
