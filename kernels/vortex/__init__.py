"""Vortex files to columns.

`container/` reads the tail, the layouts and the chunks' trailers. `encodings/` parses each group of
like-shaped chunks into a tree of nodes, and `plan.py` joins the two. `chunks.py` offers all that to
`kernels/decode/`, which does the rest. `host.py` decodes with vortex-data instead.
"""
