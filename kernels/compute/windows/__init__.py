"""Window functions: for each row, a value that depends on other rows of its partition.

`calls.py` reads a call, `plan.py` checks it against a schema, and `compute.py` runs it. Calls with
the same PARTITION BY share one grouping, and those with the same ORDER BY too share one `Layout`.
Rows that tie go by the input's order, and every backend gives the same bits.
"""
