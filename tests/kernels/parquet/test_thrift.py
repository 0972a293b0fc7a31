"""The walk over Thrift's compact protocol, on structs that are spelt out by its specification."""

import numpy as np
import pytest

from tailrace.kernels.parquet.thrift import ABSENT, Field, Fields, Parsed, Wire
from tailrace.kernels.storage.refusals import Refused

FIELDS = Fields(
    {
        "flags": Field((1,), Wire.TRUE, is_list=True),
        "items": Field((2,), Wire.STRUCT, is_list=True),
        **{f"n{k}": Field((2, k)) for k in range(1, 7)},
        "text": Field((20,), Wire.BINARY),
    }
)


def test_unknown_fields_and_other_types_are_passed_over():
    flags = "19 31 01 02 01"
    # Field 1 is -2; it is text; it is 300, after a map, a double and a list of lists.
    items = (
        "19 3c",
        "15 03 00",
        "18 01 41 00",
        f"7b 01 58 02 01 42 17 {'00' * 8} 19 19 15 02 06 02 d804 00",
    )
    data = bytes.fromhex(" ".join([flags, *items, "08 28 02 6869 00"]))
    parsed = Parsed(data * 2, FIELDS, np.array([1, 2]) * len(data))
    assert parsed.numbers("flags").tolist() == [1, 0, 1] * 2
    assert parsed.numbers("n1").tolist() == [-2, ABSENT, 300] * 2
    assert parsed.owners("items").tolist() == [0, 0, 0, 1, 1, 1]
    spans = zip(*parsed.spans("text"), strict=True)
    assert [parsed.data[at : at + size] for at, size in spans] == [b"hi"] * 2
    for length in range(len(data)):
        with pytest.raises(Refused):
            Parsed(data, FIELDS, np.array([length]))


def test_tables_grow_only_with_the_bytes_that_fill_them():
    hundred = "29 fc 64"
    assert (
        Parsed(bytes.fromhex(hundred + "15 0e 00" * 100 + "00"), FIELDS).numbers("n1").sum() == 700
    )
    for hostile in (hundred + "00" * 101, "29 fc ffffffff07 00", "1c" * 100 + "00" * 101):
        with pytest.raises(Refused, match="damaged"):
            Parsed(bytes.fromhex(hostile), FIELDS)
