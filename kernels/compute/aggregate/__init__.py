"""Aggregates in three phases: a partial table from each input, merges of those, and the result.

Every phase gives the same bits, however the rows are ordered or divided. Start reading at
`plan.py`, which says what is computed, and `phases.py`, which computes it.
"""
