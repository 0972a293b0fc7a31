"""SQL that uses each operation on text, for the walk of the table of operations."""

from support.sql import mixed_table

table = mixed_table
VALUES = {}
CONDITIONS = {}
