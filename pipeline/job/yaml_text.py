"""YAML, loaded safely and within limits."""

from __future__ import annotations

import copy
import datetime
import functools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import yaml

from tailrace.kernels.errors import UsageError

# The keys and indices that lead to a value, as in ("steps", 0, "filter").
Place: TypeAlias = tuple[int | str, ...]

MAX_BYTES = 1 << 20
MAX_VALUES = 100_000
MAX_DEPTH = 32
_EXPONENT = re.compile(r"-?[0-9.]+[eE][-+]?[0-9]+")
_TRUTH_VALUE = "tag:yaml.org,2002:bool"


@dataclass(frozen=True)
class Spelt:
    """A value without quotes that YAML has read in its own way, such as 010, 12:30, no or 1e6."""

    text: str
    value: int | float | str | datetime.datetime


class _ShallowLoader(yaml.SafeLoader):
    _depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        if self._depth == MAX_DEPTH and isinstance(event, yaml.CollectionStartEvent):
            raise _problem(f"it is nested more than {MAX_DEPTH} deep", event)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node


class _Constructor(yaml.constructor.SafeConstructor):
    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        value = super().construct_object(node, deep)
        if isinstance(value, int | float):
            is_plain = node.value.lower() == repr(value).lower()
        elif isinstance(value, str):  # YAML 1.1 takes most numbers with an exponent for text.
            is_plain = bool(getattr(node, "style", None)) or not _EXPONENT.fullmatch(value)
        else:
            is_plain = not isinstance(value, datetime.datetime)
        return value if is_plain else Spelt(node.value, value)


def load_yaml(path: Path) -> tuple[Any, yaml.Node | None]:
    """Returns the data, in which some values are `Spelt`, and the tree that knows their lines."""
    try:
        with path.open("rb") as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    if len(text) > MAX_BYTES:
        raise UsageError(f"{path} is larger than {MAX_BYTES:,} bytes; is it a job's YAML file?")
    data, tree = _parsed_once(text, str(path))
    return copy.deepcopy(data), tree  # The caller puts its overrides into the data.


def line_of(node: yaml.Node | None, place: Place) -> int | None:
    """The line of a key or an item. If the text lacks it, the line of what would contain it."""
    line = None
    for part in place:
        if isinstance(node, yaml.MappingNode):
            entries = {key.value: (key, value) for key, value in node.value}
        else:
            items = node.value if isinstance(node, yaml.SequenceNode) else []
            entries = {str(k): (item, item) for k, item in enumerate(items)}
        if str(part) not in entries:
            break
        start, node = entries[str(part)]
        line = start.start_mark.line + 1
    return line


def parse_yaml(text: bytes | str, name: str) -> tuple[Any, yaml.Node | None]:
    """As `load_yaml`, for text that messages call `name`."""
    try:
        tree = yaml.compose(text, _ShallowLoader)
        _check_tree(tree)
        return tree and _Constructor().construct_document(tree), tree
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UsageError(f"{name}{line}: {error.problem}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise UsageError(f"{name} is not valid YAML: {' '.join(str(error).split())}") from None


# Parsing takes milliseconds, and a program may run one quick job many times.
_parsed_once = functools.lru_cache(4)(parse_yaml)


def _check_tree(root: yaml.Node | None) -> None:
    """Checks the keys, and counts the values. An alias counts each time that it is used."""
    nodes = [root] if root else []
    for node in nodes:
        if isinstance(node, yaml.SequenceNode):
            nodes += node.value
        elif isinstance(node, yaml.MappingNode):
            seen = set()
            for key, value in node.value:
                if not isinstance(key, yaml.ScalarNode):
                    raise _problem("a key must be plain text", key)
                if key.value in seen:
                    raise _problem(f"the key {key.value!r} appears twice", key)
                seen.add(key.value)
                if key.tag == _TRUTH_VALUE:  # A key such as a join's `on` stays text.
                    key.tag = yaml.resolver.Resolver.DEFAULT_SCALAR_TAG
                nodes.append(value)
        if len(nodes) > MAX_VALUES:
            raise _problem(f"it expands to more than {MAX_VALUES:,} values", node)


def _problem(text: str, where: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=text, problem_mark=where.start_mark)
