"""Training batches from a table: which rows each one gets, and cutting them apart."""
