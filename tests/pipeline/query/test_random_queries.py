"""Random queries against DuckDB. tests/support/fuzz_queries.py runs as many as you like."""

import re

import pytest

pytest.importorskip("duckdb")

from support.fuzz_queries import Comparison

SEEDS = {"cpu": range(100), "emulate": range(2), "cuda": range(40)}
FORMS = [
    *(f"{kind} join" for kind in ("inner", "left", "right", "full", "cross", "semi", "anti")),
    *("natural", "using", "group by all", r"group by \d", r"group by c\d", "having", "distinct"),
    *("exclude", "replace", "limit", "offset", "^with", "union select", "union all", r"\$p"),
    *(r"from \(select", r"not in \(select", "not exists", r"\(select count\(\*\)", "or exists"),
    *("row_number", "rank", "lag", "lead", r"sum\([\w.]+\) over", "qualify"),
]


def test_answers(tmp_path, backend):
    comparison = Comparison(tmp_path, backend)
    cases = {seed: comparison.case(seed) for seed in SEEDS[backend]}
    for seed, (query, form) in cases.items():
        print(seed, form, query)
        comparison.check(query, form)
    if backend == "cpu":
        texts = "\n".join(query.text for query, _ in cases.values())
        assert [form for form in FORMS if not re.search(form, texts, re.MULTILINE)] == []
        assert any(len(comparison.expected(query)) == 0 for query, _ in cases.values())
