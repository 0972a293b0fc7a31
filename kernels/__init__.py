"""Everything that runs on one device. Nothing here knows about Dask."""
