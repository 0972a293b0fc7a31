"""Text from a file or a user, made safe to show on a terminal."""

from collections.abc import Iterable, Sequence


def printable(text: str) -> str:
    """The text with its control characters spelt as escapes."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def aligned(rows: Iterable[Sequence[str]], alignments: str) -> str:
    """The rows as a table. `alignments` has a < (left) or a > (right) for each column."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    layout = "  ".join(
        f"{{:{side}{width}}}" for side, width in zip(alignments, widths, strict=True)
    )
    return "\n".join(layout.format(*row).rstrip() for row in cells)
