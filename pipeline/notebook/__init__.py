"""What a data set offers for exploring: its count, summary and repr, and its Arrow stream."""
