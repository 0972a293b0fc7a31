"""A table as a file: Parquet, Vortex or CSV, encoded by kernels or else by a library."""
