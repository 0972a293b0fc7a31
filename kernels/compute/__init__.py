"""Expressions, filters and aggregates over tables, on a device or the CPU."""
