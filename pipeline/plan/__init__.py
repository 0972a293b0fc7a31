"""What a job computes: steps, checked and arranged in stages. It imports no Dask."""
