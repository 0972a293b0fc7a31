"""Parquet's pages to columns on a device. `decode.py` is the way in."""
