"""Aggregates in three stages: a partial table from each input, merges of those, and the result.

Every stage gives the same bits in whatever order or parts the rows arrive.
"""
