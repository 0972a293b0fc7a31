"""Aggregates in three phases: a partial table from each input, merges of those, and the result.

Every phase gives the same bits in whatever order or parts the rows arrive.
"""
