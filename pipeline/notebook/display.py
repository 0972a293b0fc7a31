"""A data set's repr, as text and as HTML. Both use only what is already in memory."""

from __future__ import annotations

import html
from typing import NamedTuple

from tailrace.kernels.storage.urls import without_secrets
from tailrace.pipeline.inputs.files import FileSource
from tailrace.pipeline.inputs.held import HeldSource
from tailrace.pipeline.inputs.source import Source
from tailrace.pipeline.job.printable import aligned, printable
from tailrace.pipeline.notebook.counting import known_rows
from tailrace.pipeline.plan.query import Query, SqlSource

_MOST_COLUMNS = 50
_MOST_CHARACTERS = 100


class _Overview(NamedTuple):
    """What both forms show."""

    size: str
    steps: str
    columns: list[tuple[str, str]]  # Each is a name and a type.


def as_text(query: Query) -> str:
    size, steps, columns = _overview(query)
    listed = aligned(columns, "<<").splitlines() if columns else []
    return "\n  ".join([f"<tailrace Dataset: {size}", steps, *listed]) + ">"


def as_html(query: Query) -> str:
    size, steps, columns = _overview(query)

    def row(tag: str, *cells: str) -> str:
        spelt = (f'<{tag} style="text-align: left">{html.escape(cell)}</{tag}>' for cell in cells)
        return f"<tr>{''.join(spelt)}</tr>"

    body = "".join(row("td", *column) for column in columns)
    table = f"<table><thead>{row('th', 'column', 'type')}</thead><tbody>{body}</tbody></table>"
    # The classes keep Jupyter's MathJax from reading the text between two $ signs as a formula.
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'
        f"<p><strong>tailrace Dataset</strong>: {size}<br><code>{html.escape(steps)}</code></p>"
        f"{table if columns else ''}</div>"
    )


def _overview(query: Query) -> _Overview:
    # `Dataset.count` and `Dataset.schema` may read from storage, so neither is used.
    rows, schema = known_rows(query, lambda each: each.source_rows), query.schema
    height = "rows not counted yet" if rows is None else _counted(rows, "row")
    width = "columns known once it runs" if schema is None else _counted(len(schema), "column")
    fields = list(schema or ())
    columns = [(_shown(field.name), _shown(str(field.type))) for field in fields[:_MOST_COLUMNS]]
    if hidden := len(fields) - len(columns):
        columns.append(("...", f"and {hidden:,} more"))
    steps = " | ".join([_origin(query.source), *(step.name for step in query.steps)])
    return _Overview(f"{height}, {width}", steps, columns)


def _origin(source: Source) -> str:
    if isinstance(source, FileSource):
        more = len(source.paths) - 1
        first = printable(without_secrets(source.paths[0]))
        return f"scan {first}" + f" and {_counted(more, 'more file')}" * bool(more)
    if isinstance(source, SqlSource):
        return "sql"
    return "persisted partitions" if isinstance(source, HeldSource) else "scan a table in memory"


def _shown(text: str) -> str:
    return printable(text[:_MOST_CHARACTERS]) + "..." * (len(text) > _MOST_CHARACTERS)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
