"""`tailrace.fit`, and the model that it gives."""
