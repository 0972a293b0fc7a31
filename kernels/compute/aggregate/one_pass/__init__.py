"""Filters, derived columns and an aggregate's partial table in one kernel, which copies no rows.

`plan.py` joins the steps' programs into one, `codegen.py` generates its source, and `launch.py`
runs it. The kernel gives up if it meets a fault or too many groups. The steps then run one by one,
so every error message comes from them.
"""
