"""From a file's compressed chunks to device columns, for any format that has chunks.

A format implements `ChunkedFile`, and describes each shape of chunk as a tree of nodes. `nodes/`
has those that no format owns. `waves.py` orders the uploads, `device_read.py` drives a read, and
`decoder.py` turns the trees into generated kernels. docs/architecture.md has a worked example.
"""
