"""A table of nested columns with nulls at every depth, and SQL for each operation on them."""

import datetime
import functools
from decimal import Decimal

import numpy as np
import pyarrow as pa
from support.sql import WORDS

ITEM = pa.struct({"price": pa.decimal128(9, 2), "name": pa.large_string(), "n": pa.uint64()})
COLUMNS = {
    "a": pa.struct(
        {
            "id": pa.int16(),
            "Two Words": pa.struct({"x": pa.float32(), "day": pa.date32(), "ok": pa.bool_()}),
            "items": pa.list_(ITEM),
            "vast": pa.decimal128(30, 3),
        }
    ),
    "list": pa.list_(pa.int64()),
    "text": pa.large_list(pa.string()),
    "trio": pa.list_(pa.float64(), 3),
    "grid": pa.list_(pa.list_(pa.list_(pa.int8(), 2), 2)),
    "map": pa.map_(pa.string(), pa.list_(pa.int32())),
    "codes": pa.map_(pa.int8(), pa.string()),
    "i": pa.int32(),
    "s": pa.string(),
    "a.id": pa.int8(),
}


def _value(kind, rng, nulls=0.15):
    if rng.random() < nulls:
        return None
    if pa.types.is_struct(kind):
        return {field.name: _value(field.type, rng) for field in kind}
    if pa.types.is_map(kind):
        keys = dict.fromkeys(_value(kind.key_type, rng, 0) for _ in range(rng.integers(7)))
        return [(key, _value(kind.item_type, rng)) for key in keys]
    if kind.num_fields:
        size = getattr(kind, "list_size", rng.integers(5))
        return [_value(kind.value_type, rng) for _ in range(size)]
    n = int(rng.integers(-5, 6))
    if pa.types.is_decimal(kind):
        return Decimal(n * 10 ** (kind.precision - 4) + 1).scaleb(-kind.scale)
    if kind in (pa.string(), pa.large_string()):
        return WORDS[n]
    day = datetime.date(1970, 1, 1) + datetime.timedelta(n)
    return {pa.date32(): day, pa.bool_(): n > 0, pa.uint64(): n % 2**64}.get(kind, n)


@functools.cache
def table(rows=300):
    rng = np.random.default_rng(0)
    return pa.table(
        {
            name: pa.array([_value(kind, rng) for _ in range(rows)], kind)
            for name, kind in COLUMNS.items()
        }
    )


VALUES = {
    "row": ["a.id", 'a.id + "a.id"::int'],
    "part": ['a."Two Words".x', "A['two words'].DAY", "struct_extract(a, 'vast')", "a.items"],
    "item_count": ["len(list)", "length(text)", "array_length(trio)", "cardinality(map)"],
    "item_position": ["list[1]", "text[-1]", "trio[i]", "a.items[2].price", "a.items[i]"],
    "entry_position": ["map['é']", "map[s][1]", "codes[-2]", "codes[i::tinyint]"],
}
CONDITIONS = {}
