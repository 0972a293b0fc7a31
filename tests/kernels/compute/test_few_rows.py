import numpy as np
import pyarrow as pa
import pytest
from support.compare import assert_same
from support.sql import mixed_table

from tailrace.kernels.columns.table import Table
from tailrace.kernels.columns.take import Rows
from tailrace.kernels.compute import few_rows


@pytest.mark.parametrize("count", [1, 129, few_rows.FEW_ROWS])
@pytest.mark.parametrize(("dtype", "least"), [("u4", 0), ("i4", -40), ("i8", -40)])
def test_flat_columns_share_two_launches(device, count, dtype, least):
    table, picked = mixed_table(), np.random.default_rng(count).integers(least, 300, count)
    table = table.append_column(
        "id", pa.array([bytes([k % 256] * 16) for k in range(300)], pa.uuid())
    )
    table = table.append_column("empty", pa.array([""] * 300))
    table = table.append_column("coded", table["s"].dictionary_encode())
    table = table.append_column("lists", pa.array([[k] * (k % 3) for k in range(300)]))
    given = Table.from_arrow(device, table)
    rows = Rows(count, device.upload(picked.astype(dtype)), int(dtype[1]), may_be_null=least < 0)
    assert_same(few_rows.take_rows(given, rows), table.take(pa.array(picked, mask=picked < 0)))
    with device.trace() as trace:
        few_rows.take_columns(given.columns[:-2], rows)
    assert [launch.name for launch in trace.launches] == ["take_few", "copy_few_texts"]


def test_texts_without_a_byte(device):
    table = pa.table({"empty": ["", "a"], "null": pa.array([None, "b"])})
    rows = Rows(3, device.zeros(3, np.uint32))
    assert_same(few_rows.take_rows(Table.from_arrow(device, table), rows), table.take([0, 0, 0]))
