"""`Dataset.loader`: batches for training, read by each rank in its own process.

`blocks.py` cuts the input into blocks that can be read alone, and `rows.py` reads them and applies
the steps. `epoch.py` says which blocks a rank needs for which steps, `feed.py` reads those ahead of
the training loop, and `tensors.py` converts its batches. `api.py` has the class that users hold.
"""
