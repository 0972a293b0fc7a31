"""Running a plan as tasks, on any `Executor`. It imports no Dask."""
