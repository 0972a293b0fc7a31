"""Parsing a shape once in Python, and after that in compiled code. `recipe.py` explains how."""
