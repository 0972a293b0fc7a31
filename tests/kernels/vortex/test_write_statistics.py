"""The encoder's zone maps and statistics, and the filters that both readers answer with them."""

import decimal
import operator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import vortex
from support.compare import assert_same
from support.vortex_writing import suited_columns, write_with_kernels

import tailrace
from tailrace.kernels.vortex import statistics
from tailrace.kernels.vortex.container.file import VortexFile
from tailrace.kernels.vortex.container.zones import read_zones
from tailrace.kernels.vortex.write import columns, writer

ZONE, ZONES = 8192, 5
ROWS = ZONES * ZONE - 100
CUTS = [5000, 5001, 7000, 2 * ZONE, 30000]  # most of them within a zone
LONG = "x" * 62
COMPARISONS = {"<": operator.lt, "=": operator.eq, ">=": operator.ge, "<>": operator.ne}


@pytest.fixture(scope="module")
def rising():
    """Columns that rise from zone to zone. The second zone is all null; the fourth has nulls."""
    rng, row = np.random.default_rng(0), np.arange(ROWS)
    zone = row // ZONE
    is_null = (zone == 1) | ((zone == 3) & (rng.random(ROWS) < 0.1))
    numbers = (zone - 2) * 1000 + rng.integers(0, 900, ROWS)
    has_nans = (zone == 2) | ((zone == 4) & (row % 1000 == 0))
    starts = np.array(["", "a", LONG + "é", LONG + "水", "\U0010ffff" * 16])[zone]
    words = [f"{start}{k:03}" for start, k in zip(starts, numbers % 1000, strict=True)]
    values = {
        "integer": numbers.astype("i2"),
        "unsigned": (numbers + 2000).astype("u8") << np.uint64(51),
        "half": (numbers / 4).astype("f2"),
        "float": np.where(has_nans, np.nan, numbers / 4),
        "flag": zone > 2,
        "text": words,
        "binary": [b"\xff" * (16 * z) + b"\0" * (k % 3) for k, z in enumerate(zone)],
        "wide": pa.array([decimal.Decimal(k << 70) for k in numbers.tolist()], pa.decimal256(50)),
        "price": pa.array(numbers.astype("i4")).cast(pa.decimal128(12, 2)),
        "day": pa.array(numbers.astype("i4")).cast(pa.date32()),
    }
    rows = pa.array(row, mask=is_null)
    return pa.table({"row": row, **{name: pa.array(x).take(rows) for name, x in values.items()}})


@pytest.fixture(scope="module")
def files():
    return {}


@pytest.fixture
def path(files, rising, device, tmp_path_factory, monkeypatch):
    if device.backend not in files:
        for module in (columns, writer):
            monkeypatch.setattr(module, "CHUNK_VALUES", ZONE)
        target = tmp_path_factory.mktemp("zones") / "rising.vortex"
        files[device.backend] = write_with_kernels(device, rising, target, CUTS)
    return files[device.backend]


def real_values(column):
    return [value for value in column.drop_null().to_pylist() if value == value]


def assert_bounds(low, high, values):
    """They are exact, but for long strings."""
    if not values:
        assert low is high is None
    elif isinstance(low, str | bytes) and len(max(values)) > 16:
        assert min(values).startswith(low)
        assert high is None or high >= max(values)
    else:
        assert (low, high) == (min(values), max(values))


def test_zones_have_their_rows_statistics(path, rising):
    with VortexFile(path) as file:
        for column in file.select():
            for index, zone in enumerate(read_zones(file, column).table.to_pylist()):
                rows = rising[column.name][index * ZONE : (index + 1) * ZONE]
                values = real_values(rows)
                high = zone["max"] if "max" in zone else (zone["bounded_max"] or {}).get("bound")
                assert_bounds(zone["min"], high, values)
                assert zone["null_count"] == rows.null_count
                assert zone.get("nan_count", 0) == len(rows) - rows.null_count - len(values)


def test_the_file_has_its_columns_statistics(path, rising):
    with VortexFile(path) as file:
        for name, found in statistics.of_file(file, file.select()).items():
            ends = (end.view(rising[name].type)[0].as_py() for end in (found.low, found.high))
            assert_bounds(*ends, real_values(rising[name]))
            assert found.may_be_null == [name != "row"]
        assert statistics.of_file(file, file.select(["float"]))["float"].may_be_nan == [True]


@pytest.mark.parametrize(
    ("condition", "saves"),
    [
        ("integer < -1500", True),
        ("integer IS NULL", True),
        ("unsigned > 9000000000000000000", True),
        ("float < 0", True),
        ("NOT (float < 1e9)", True),  # only NaN passes
        ("float <> 500", False),
        ("NOT flag", True),
        ("price = 1200", True),
        ("day < DATE '1969-01-01'", True),
        ("text < '5'", True),
        (f"text = '{LONG}é007'", True),
        (f"text > '{LONG}水5'", True),
        ("text > '" + "\U0010ffff" * 16 + "5'", True),
    ],
)
def test_we_skip_only_what_cannot_match(path, condition, saves):
    found, expected = (
        tailrace.read(path, filter=condition, backend="cpu", prune=prune) for prune in (True, False)
    )
    assert_same(found, expected.to_arrow())
    assert not saves or (found.report.bytes_skipped > 0 and len(found) > 0)


def rows_where(file, condition):
    found = file.scan(["row"], expr=condition).to_arrow_array()
    return pa.Table.from_struct_array(found)["row"].to_pylist() if len(found) else []


def assert_filters_agree(path, table, rows):
    """vortex-data is asked to compare each column with its values in those rows."""
    file = vortex.open(str(path))
    for name in table.column_names[1:]:
        column, subject = table[name], vortex.expr.column(name)
        nulls = table["row"].filter(column.is_null()).to_pylist()
        assert rows_where(file, vortex.expr.is_null(subject)) == nulls, name
        is_float = pa.types.is_floating(column.type)
        for value in real_values(column.take(rows)):
            scalar = pa.scalar(value, column.type)
            constant = vortex.array(pa.array([value], column.type)).scalar_at(0)
            literal = vortex.expr.literal(constant.dtype, constant)
            left, right = (x.cast(pa.float64()) if is_float else x for x in (column, scalar))
            left = pc.if_else(pc.is_nan(left), np.inf, left) if is_float else left
            for sign, compare in COMPARISONS.items():
                wanted = pa.table({"x": left, "row": table["row"]})
                wanted = wanted.filter(compare(pc.field("x"), right))["row"].to_pylist()
                assert rows_where(file, compare(subject, literal)) == wanted, (name, sign, value)


def test_vortex_data_skips_only_what_cannot_match(path, rising):
    assert_filters_agree(path, rising, [0, 2 * ZONE, 3 * ZONE + 1, ROWS - 1])


def test_vortex_data_filters_each_encoding_rightly(tmp_path, device):
    """It compares many encodings without decoding them, and trusts them to be as it makes them."""
    table = pa.table(suited_columns())[:3000]
    table = table.add_column(0, "row", [np.arange(len(table))])
    assert_filters_agree(write_with_kernels(device, table, tmp_path / "a.vortex"), table, [5, 2000])


def test_vortex_data_uses_the_zones(path, rising):
    """The first chunk of a column is destroyed, which goes unnoticed if it is ruled out."""
    with VortexFile(path) as file:
        start, size = file.segment_offsets[0], file.segment_lengths[0]
    data = bytearray(path.read_bytes())
    data[start : start + size] = b"\xff" * size
    file, row = vortex.open_readable(pa.BufferReader(bytes(data))), vortex.expr.column("row")
    assert rows_where(file, row >= ROWS - 2) == [ROWS - 2, ROWS - 1]
    with pytest.raises(BaseException, match=r"(?i)buffer|segment|flatbuffer"):
        rows_where(file, row < 2)
