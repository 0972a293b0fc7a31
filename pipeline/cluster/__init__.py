"""All of Dask: starting or joining a cluster, and the executor that runs tasks on it."""
