"""SQL expressions: text, then a typed program, then a kernel or NumPy. See docs/sql.md."""
