"""Vortex files to device columns.

`container/` reads the tail, the layouts and the chunks' trailers. `encodings/` turns each group of
like-shaped chunks into a tree of nodes. `plan.py` joins the two, and `decode/` generates and
launches the kernels for a plan. `waves.py` orders the uploads, and `device_read.py` drives it all.
"""
