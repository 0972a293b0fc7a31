"""Expressions, filters, aggregates, sorts, joins and windows, on a device or the CPU."""
