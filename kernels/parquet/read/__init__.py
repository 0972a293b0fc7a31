"""Decoding Parquet's pages into columns on a device. Start reading at `decode.py`."""
