"""Parquet's footers and statistics. The decoder is in `read/`, and the encoder in `write/`."""
