"""Where rows go: a folder of parts, in each format."""
