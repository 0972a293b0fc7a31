"""From the text of a SQL query to steps.

`binding.py` turns sqlglot's tree into the relations of `nodes.py`, in which every column has a name
of its own and every subquery has become a join. `optimising.py` moves filters down and orders the
joins. `lowering.py` then spells the relations as steps, and nothing else of this folder is run.
"""
