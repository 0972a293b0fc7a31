"""SQL expressions: from text to a typed program, which runs as a kernel or with NumPy.

`sql.py` parses, `binder.py` and `builder.py` make the `Program`, and `evaluate.py` runs it.
docs/sql.md describes the language.
"""
