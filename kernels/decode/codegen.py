"""A tree of nodes as a kernel's source and the fields of its launch table.

The source only spells the tree as one C++ type and calls the nodes' hooks. It is made of class
names and type widths: no text from a file or a user ever enters it.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from typing import Literal, TypeAlias

from tailrace.kernels.decode.entries import DESTINATION_WORDS
from tailrace.kernels.decode.node import STRETCH, Form, Node, Outline
from tailrace.kernels.decode.nodes.records import LEAST_TEXT_ROOM, MOST_STAGED_TAGS, RECORD_WORDS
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

BLOCK = 128
TILE = 1024
JOIN_BLOCK = 256
JOIN_THREAD_BYTES = 128  # the most bytes that one thread of `write_tokens` joins in a round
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
    f"-DMOST_STAGED_TAGS={MOST_STAGED_TAGS}u",
    f"-DLEAST_TEXT_ROOM={LEAST_TEXT_ROOM}u",
    f"-DRECORD_WORDS={RECORD_WORDS}u",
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
# These writers ask the compiler to save registers, so that this many blocks fit on a
# multiprocessor. One block then works while another waits at a barrier.
_LEAST_BLOCKS: dict[Writer, int] = {"write_records": 8}
_HOOKS = {
    "prefetch": ("block", "blocks"),
    "check": ("first", "stride"),
    "enter_stretch": ("first_row", "count"),
    "enter_tile": ("first_row", "count"),
}


class Signature:
    """Everything that is compiled into a kernel: the writer, and the forms of the tree's nodes.

    Equal signatures are normally the same object, so batches that have one share a launch.
    """

    def __init__(self, writer: Writer, nodes: tuple[Form, ...], words: int) -> None:
        self.writer, self.nodes, self.words = writer, nodes, words
        self.threads = JOIN_BLOCK if writer == "write_tokens" else BLOCK


_signature = functools.lru_cache(maxsize=4096)(Signature)


def describe(root: Node, writer: Writer) -> tuple[Signature, list[Ints]]:
    """The signature of the kernel for a tree, and the words that its launch table needs."""
    return _signature_of(root.outline, writer), root.words


@functools.lru_cache(maxsize=4096)
def _signature_of(outline: Outline, writer: Writer) -> Signature:
    return _signature(writer, outline.forms(), outline.words)


@functools.lru_cache(maxsize=4096)
def source(signature: Signature) -> str:
    """The kernel's complete source. docs/internals-formats.md shows an example."""
    headers: set[str] = set()
    calls: dict[str, list[str]] = defaultdict(list)
    forms = iter(signature.nodes)

    def spell(member: str, is_aligned: bool) -> str:
        kind, value_type, flags, *names = next(forms)
        headers.add(kind.header())
        arguments = [value_type, *("true" if flag else "false" for flag in flags)]
        if kind.prefetches and signature.threads == BLOCK:  # `write_tokens` has no waits to hide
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
    """The lines of a method of `Shape` that calls a hook of those nodes, children first."""
    first, second = _HOOKS[name]
    body = [f"    {member}.{name}({first}, {second}, faults);" for member in reversed(members)]
    if body and name == "enter_tile":
        body = ["    __syncthreads();", *body, "    __syncthreads();"]
    return [
        f"  __device__ void {name}(u32 {first}, u32 {second}, Faults& faults) const {{",
        *body,
        "  }",
    ]
