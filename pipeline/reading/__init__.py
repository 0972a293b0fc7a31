"""`tailrace.read`: files as one table in this process, with no plan and no tasks."""
