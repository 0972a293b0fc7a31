"""Writing Parquet: `writer.py` on a device, and `host.py` on all cores of the CPU."""
