"""General-purpose compression, undone on a device for many streams at once."""
