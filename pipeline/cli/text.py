"""Plain text for the command line. Control characters from a file never reach the terminal."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tailrace.pipeline.job.printable import aligned as aligned

if TYPE_CHECKING:
    import pyarrow as pa

_MAX_CELL_CHARACTERS = 40


def counted(count: int, noun: str) -> str:
    """As in "1 task" or "2 tasks"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_columns(schema: pa.Schema) -> str:
    return aligned([(field.name, str(field.type)) for field in schema], "<<") if schema else ""


def format_rows(table: pa.Table) -> str:
    """The table below its columns' names, with long values cut short."""
    columns = [[_format_value(value) for value in column] for column in table.columns]
    return aligned([table.column_names, *zip(*columns, strict=True)], ">" * len(columns))


def _format_value(scalar: pa.Scalar) -> str:
    try:
        value = _as_python(scalar)
    except (ArithmeticError, ValueError):  # a time that Python's types cannot hold
        value = getattr(scalar, "value", "?")
    text = "null" if value is None else f"{value:.9g}" if isinstance(value, float) else str(value)
    return text if len(text) <= _MAX_CELL_CHARACTERS else text[: _MAX_CELL_CHARACTERS - 3] + "..."


def _as_python(scalar: pa.Scalar) -> Any:
    """Python's types end at microseconds, so what counts nanoseconds becomes text."""
    import pyarrow as pa

    if not scalar.is_valid or "[ns" not in str(scalar.type):
        return scalar.as_py()
    if isinstance(scalar, pa.StructScalar):
        return {name: _as_python(field) for name, field in scalar.items()}
    if isinstance(scalar, pa.ListScalar):
        return list(map(_as_python, scalar.values))
    if isinstance(scalar, pa.DurationScalar):
        return f"{scalar.value} ns"
    return scalar.cast(pa.string()).as_py()


def format_devices(found: Mapping[str, Any]) -> str:
    if not found["devices"]:
        return f"No usable GPU: {found['problem']}.\nJobs with `backend: auto` run on the CPU."
    lines = []
    for gpu, reaches in zip(found["devices"], found["peer_access"], strict=True):
        total, free = (f"{gpu[key] / 2**30:.1f} GiB" for key in ("total_memory", "free_memory"))
        peers = [f"cuda:{k}" for k, can in enumerate(reaches) if can and k != gpu["ordinal"]]
        facts = {
            "uuid": gpu["uuid"],
            "compute_capability": "{}.{}".format(*gpu["compute_capability"]),
            "multiprocessors": gpu["multiprocessors"],
            "free_memory": free,
            "peer_access": ", ".join(peers) or "none",
            **gpu["limits"],
            **gpu["versions"],
        }
        rows = [("", key.replace("_", " "), str(value)) for key, value in facts.items()]
        lines += [f"cuda:{gpu['ordinal']}  {gpu['name']}  {total}", aligned(rows, "<<<")]
    return "\n".join(lines)
