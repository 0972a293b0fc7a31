"""Tables that reach the device through a ring of pinned memory."""

import numpy as np

from tailrace.kernels.runtime import table_ring


def test_tables_of_any_size_arrive_though_the_ring_goes_round(device, monkeypatch):
    monkeypatch.setattr(table_ring, "HALF_BYTES", 256)
    ring, rng = table_ring.TableRing(device), np.random.default_rng(0)
    tables = [rng.integers(0, 99, (rows, 3), "i4") for rows in [0, 1, 21, 22, 100, 5] * 4]
    with device.trace() as trace:
        uploaded = [ring.upload(table) for table in tables]
    for table, found in zip(tables, uploaded, strict=True):
        np.testing.assert_array_equal(device.download(found), table, strict=True)
    assert not trace.launches
