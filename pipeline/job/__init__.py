"""What a job says, and what is counted and shown of it while it runs."""
