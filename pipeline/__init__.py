"""Batch jobs on Dask: config, partitions, tasks, cluster, outputs and the command line."""
