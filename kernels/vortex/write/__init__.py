"""The Vortex encoder. `writer.py` is the way in, and docs/vortex.md describes what it writes.

A table's columns are cut into chunks (`columns.py`), whose flat arrays are encoded all at once
(`cascade.py`). That only plans: it gives a tree of encodings for each chunk (`forest.py`), with a
job for each buffer. Once the trees have their places in the file (`flatten.py`), the jobs of
the encodings that won write their bytes there.
"""
