"""Where rows come from: files in each format, tables in memory, and persisted partitions."""
