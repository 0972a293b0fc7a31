"""Filters, derived columns and an aggregate's partial table in one kernel, which copies no rows.

`plan.py` joins the steps' programs into one, `codegen.py` spells it, and `launch.py` runs it.
The kernel gives up if it meets a fault or too many groups. The steps then run one by one, so it is
always they that word an error.
"""
