"""The Parquet format: its footer, and what its statistics can be trusted for."""
