"""The nodes that any format may build its trees from. `node.py` states their contract."""
