"""Columns and tables in Arrow's layout, and their hand-off to other libraries."""
