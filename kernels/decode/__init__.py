"""From a file's compressed chunks to device columns.

`wave_loop.py` drives a read of any format, and `codecs/` undoes general-purpose compression. A
format whose chunks are trees of encodings implements `ChunkedFile`, and describes each shape of
chunk as a tree of nodes. `nodes/` has those that no format owns, and `decoder.py` turns the trees
into generated kernels. docs/internals-formats.md has a worked example.
"""
