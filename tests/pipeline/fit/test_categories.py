"""Columns that their owner marks as categories, however they reach a fit."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support.cohort import RIGID, cohort, fit

DATA, CODES = cohort(300), np.arange(300) % 3
FRAME = pd.DataFrame(DATA | {"g": pd.Categorical(CODES)})
TABLE = pa.table(DATA | {"g": pa.array(2 - CODES).dictionary_encode()})
ORDER = [" low", "mid", "high"]
WORDS = np.array(ORDER)[CODES]


def terms(data, term="g"):
    return fit(data, [term], [], **RIGID).coefficients["term"].to_pylist()[1:-1]


def test_numbers_stay_categories(scan_on_cpu):
    for data in (
        scan_on_cpu(FRAME),
        scan_on_cpu(TABLE).filter("x < 2").derive(v="x + 1").persist(),
        TABLE.to_reader(),
        TABLE.to_pandas(types_mapper=pd.ArrowDtype),
        FRAME.set_index("g"),
        DATA | {"g": FRAME["g"]},
        DATA | {"g": FRAME["g"].array},
        DATA | {"g": TABLE["g"]},
    ):
        assert terms(data) == ["g[1]", "g[2]"]
    assert terms(scan_on_cpu(FRAME).derive(g="g * 2")) == ["g"]


def test_a_category_follows_its_column_through_renames_and_joins(scan_on_cpu):
    rows, levels = scan_on_cpu(FRAME).derive(n="g + 0"), ["g[1]", "g[2]"]
    assert terms(rows.rename({"g": "h"}).sort("x").rename({"h": "g"})) == levels
    others = rows.select([name for name in rows.schema.names if name != "g"])
    assert terms(others.rename({"n": "g"})) == ["g"]
    lookup = rows.select("n", "g").distinct()
    assert terms(others.join(lookup, "n")) == levels
    assert terms(others.join(lookup.derive(g="n"), "n")) == ["g"]


@pytest.mark.parametrize("term", ["g", "c(g)"])
def test_levels_keep_their_own_order(term):
    frame = FRAME.assign(g=pd.Categorical(WORDS, ORDER))
    ordered = pa.DictionaryArray.from_arrays(CODES, ORDER, ordered=True)
    assert terms(frame, term) == terms(DATA | {"g": ordered}, term) == ["g[mid]", "g[high]"]
    assert terms(frame.assign(z=frame.z.where(CODES > 0)), term) == ["g[high]"]
    assert terms(frame, "c(g, reference=high)") == ["g[ low]", "g[mid]"]


def test_a_polars_enum_keeps_its_order():
    polars = pytest.importorskip("polars")
    frame = polars.DataFrame(DATA | {"g": polars.Series(WORDS, dtype=polars.Enum(ORDER))})
    assert terms(frame) == ["g[mid]", "g[high]"]
