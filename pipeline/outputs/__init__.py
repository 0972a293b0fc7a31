"""Where a run's tables go: the sinks, and all that writing a folder of parts safely takes."""
