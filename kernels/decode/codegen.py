"""A tree of nodes as a kernel's source and the fields of its launch table.

The source only spells the tree as one C++ type and calls the nodes' hooks. It is made of class
names and type widths: no text from a file or a user ever enters it.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from typing import Any, Literal, TypeAlias

from tailrace.kernels.decode.entries import DESTINATION_WORDS
from tailrace.kernels.decode.node import STRETCH, Node
from tailrace.kernels.decode.nodes.records import (
    MOST_STAGED_RECORDS,
    RECORD_GROUP,
    RECORD_TEXT_SLACK,
    RECORD_WORDS,
)
from tailrace.kernels.decode.nodes.tokens import MAX_TOKEN_BYTES
from tailrace.kernels.runtime.compile import sources
from tailrace.kernels.runtime.device import Ints

Writer: TypeAlias = Literal[
    "write_values",
    "write_offsets",
    "write_few_offsets",
    "write_strings",
    "sum_records",
    "write_records",
    "write_ranks",
    "write_positions",
    "write_tokens",
]
# A node's class, the C++ type of its values, its flags, and then its children's names.
Form: TypeAlias = tuple[Any, ...]

BLOCK = 128
TILE = 1024
JOIN_BLOCK = 256
JOIN_THREAD_BYTES = 128  # the most that a thread joins in a round
JOIN_STAGED_BYTES = JOIN_BLOCK * JOIN_THREAD_BYTES + JOIN_BLOCK // 32 * 16

# What a kernel can find wrong, in the order of the bits that report it.
FAULTS = {
    "BAD_CODE": "a code lies outside its dictionary",
    "BAD_OFFSET": "an offset runs backwards or lies outside its data",
    "BAD_LENGTH": "string lengths disagree with the strings' codes",
    "BAD_RUN_END": "run ends do not ascend or do not reach the last row",
    "BAD_PATCH": "patch positions do not ascend or lie outside their chunk",
    "BAD_FRAME": "a Zstandard frame is corrupt",
    "BAD_PCO_CHUNK": "a Pco chunk's metadata is corrupt, or of a kind that no known writer makes",
    "BAD_PCO_PAGE": "a Pco page is corrupt",
}
OPTIONS = (
    f"-DBLOCK={BLOCK}u",
    f"-DTILE={TILE}u",
    f"-DSTRETCH={STRETCH}u",
    f"-DJOIN_BLOCK={JOIN_BLOCK}u",
    f"-DJOIN_THREAD_BYTES={JOIN_THREAD_BYTES}u",
    f"-DMOST_STAGED_RECORDS={MOST_STAGED_RECORDS}u",
    f"-DRECORD_TEXT_SLACK={RECORD_TEXT_SLACK}u",
    f"-DRECORD_WORDS={RECORD_WORDS}u",
    f"-DRECORD_GROUP={RECORD_GROUP}u",
    f"-DMAX_TOKEN_BYTES={MAX_TOKEN_BYTES}u",
    *(f"-D{name}={1 << bit}u" for bit, name in enumerate(FAULTS)),
)
_HEADERS: dict[Writer, str] = {
    "write_values": "tiles",
    "write_offsets": "offsets",
    "write_few_offsets": "offsets",
    "write_strings": "spans",
    "sum_records": "record_sums",
    "write_records": "records",
    "write_ranks": "ranks",
    "write_positions": "spans",
    "write_tokens": "join",
}
# Fewer registers make room for so many blocks, which hide each other's barriers.
_LEAST_BLOCKS: dict[Writer, int] = {"write_records": 8}
_HOOKS = {
    "prefetch": ("block", "blocks"),
    "check": ("first", "stride"),
    "enter_stretch": ("first_row", "count"),
    "enter_tile": ("first_row", "count"),
}


class Signature:
    """All that is compiled in. Equal ones are mostly one object, and so share a launch."""

    def __init__(self, writer: Writer, nodes: tuple[Form, ...], words: int) -> None:
        self.writer, self.nodes, self.words = writer, nodes, words
        self.threads = JOIN_BLOCK if writer == "write_tokens" else BLOCK


_signature = functools.lru_cache(maxsize=4096)(Signature)


def describe(root: Node, writer: Writer) -> tuple[Signature, list[Ints]]:
    fields: list[Ints] = []
    forms = []
    for node in root.walk():
        fields.append(node.length)
        fields += node.fields
        forms.append((type(node), node.dtype.value_type, node.flags, *node.children))
    return _signature(writer, tuple(forms), len(fields)), fields


@functools.lru_cache(maxsize=4096)
def source(signature: Signature) -> str:
    headers: set[str] = set()
    calls: dict[str, list[str]] = defaultdict(list)
    forms = iter(signature.nodes)

    def spell(member: str, is_aligned: bool) -> str:
        kind, value_type, flags, *names = next(forms)
        headers.add(kind.header())
        arguments = [value_type, *("true" if flag else "false" for flag in flags)]
        if kind.prefetches and signature.threads == BLOCK:  # joining has no waits to hide
            calls["prefetch"].append(member)
        if kind.checks:
            calls["check"].append(member)
        if kind.prepares and is_aligned:
            calls[kind.prepares].append(member)
        if kind.prepares:
            arguments.append(str(len(calls[kind.prepares])) if is_aligned else "NO_SLOT")
        for name in names:
            child_is_aligned = is_aligned and name in kind.row_aligned
            arguments.append(spell(f"{member}.{name}", child_is_aligned))
        return f"{kind.__name__}<{', '.join(arguments)}>"

    tree = spell("tree", True)
    blocks = _LEAST_BLOCKS.get(signature.writer)
    bounds = f"{signature.threads}, {blocks}" if blocks else signature.threads
    lines = [
        "// Generated by Tailrace for one shape of chunk.",
        f'#include "decode/{_HEADERS[signature.writer]}.cuh"',
        *(f'#include "{header}"' for header in sorted(headers)),
        "struct Shape {",
        f"  {tree} tree;",
        *(line for hook in _HOOKS for line in _hook(hook, calls[hook])),
        "};",
        f"static_assert(sizeof(Entry<Shape>) == {8 * (DESTINATION_WORDS + signature.words)},",
        '              "a node\'s Python fields do not match its C++ members");',
        f'extern "C" __global__ void __launch_bounds__({bounds})',
        "decode(const Entry<Shape>* entries, u32 count) {",
        "  with_entry(entries, count, [](const auto& shape, const auto& to, Faults& faults) {",
        f"    {signature.writer}(shape, to, faults);",
        "  });",
        "}",
    ]
    return sources.expand("\n".join(lines))


def _hook(name: str, members: list[str]) -> list[str]:
    """Children go before their parents."""
    first, second = _HOOKS[name]
    body = [f"    {member}.{name}({first}, {second}, faults);" for member in reversed(members)]
    if body and name == "enter_tile":
        body = ["    __syncthreads();", *body, "    __syncthreads();"]
    return [
        f"  __device__ void {name}(u32 {first}, u32 {second}, Faults& faults) const {{",
        *body,
        "  }",
    ]
