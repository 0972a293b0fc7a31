"""Text from a file or a user, made safe to show on a terminal."""


def printable(text: str) -> str:
    """With its control characters spelt as escapes."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
