"""The instructions that a tape holds, and the compiled loop that follows them.

An instruction is an operation and three operands. It fills the register that has its own number,
with a word for each chunk. Registers are the rows of one table.
"""

from __future__ import annotations

import numpy as np

from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.runtime.jit import compiled, shared_subroutine
from tailrace.kernels.runtime.native_io import bytes_at
from tailrace.kernels.storage.refusals import Refused
from tailrace.kernels.storage.source import Bytes
from tailrace.kernels.vortex.container.protobuf import BYTES, MALFORMED, NUMBERS, varint_at
from tailrace.kernels.vortex.container.trees import FIRST_BUFFER, FIRST_NODE

INSTRUCTION_WORDS = 4
(
    GIVEN,  # Python has filled its register; or it is an entry of a table, with the value a
    EXPECT,  # stop, unless b says rightly whether register a is true for all chunks
    FETCH,  # stop, so that Python reads b bytes at the file's offset a; it gives their place
    CONSTANT,  # the value a
    FIRST,  # what the first chunk has in register a
    LOOK_UP,  # entry a of the table whose entries start at instruction b
    NODE,  # column b of node a of the chunk's flattened tree
    BUFFER,  # column b of the chunk's buffer whose number is in register a
    # These read the b bytes at the place a.
    FIELD,  # a message's field c: a number's bits, or the place of its bytes; 0 if it is absent
    FIELD_SIZE,  # the number of those bytes; EMPTY if there are none, and 0 if it is absent
    ITEM,  # number c of some packed numbers, or MISSING
    # These join the registers a and b.
    ADD,
    SUBTRACT,
    MULTIPLY,
    AND,
    OR,
    XOR,
    SHIFT_RIGHT,
    AT_MOST,
    EQUAL,
) = range(20)
EMPTY = MISSING = -1


@compiled()
def follow(
    code: Ints,
    start: int,
    registers: Ints,
    data: Bytes,
    fetched: Bytes,
    chunks: Ints,
    nodes: Ints,
    buffers: Ints,
    members: Ints,
) -> int:
    """Runs the code from `start` on, and returns where it stopped: at its end, if all went well.

    A place is a position in `data`, or past its end a position in `fetched`. Whoever wrote the code
    must have put an EXPECT before each use of a register as an index.
    """
    # A place counts from one of these addresses. Reading by address spares passing whole arrays.
    data_origin = int(np.int64(data.ctypes.data))
    fetched_origin = int(np.int64(fetched.ctypes.data)) - len(data)
    for at in range(start, len(code)):
        operation, a, b, c = code[at, 0], code[at, 1], code[at, 2], code[at, 3]
        if operation >= ADD:
            _join(operation, registers[a], registers[b], registers[at])
        elif operation >= FIELD:
            last = last_size = value = is_place = 0
            for k in range(len(members)):
                place = registers[a, k]
                origin = fetched_origin if place >= len(data) else data_origin
                message, size = origin + place, registers[b, k]
                # Neighbouring chunks mostly have equal messages, and so equal answers.
                if not (0 < size == last_size and _are_equal(message, last, size)):
                    last, last_size = message, size
                    value, is_place = _read(operation, message, size, c)
                registers[at, k] = value + is_place * place
        elif operation >= CONSTANT:
            for k in range(len(members)):
                word = a
                if operation == FIRST:
                    word = registers[a, 0]
                elif operation == LOOK_UP:
                    word = code[b + registers[a, k], 1]
                elif operation == NODE:
                    word = nodes[chunks[FIRST_NODE, members[k]] + a, b]
                elif operation == BUFFER:
                    word = buffers[chunks[FIRST_BUFFER, members[k]] + registers[a, k], b]
                registers[at, k] = word
        elif operation == EXPECT:
            are_true = 1
            for k in range(len(members)):
                are_true &= registers[a, k] != 0
            if are_true != b:
                return at
        elif operation == FETCH:
            return at
    return len(code)


@shared_subroutine
def _join(operation: int, left: Ints, right: Ints, result: Ints) -> None:
    for k in range(len(result)):
        a, b = left[k], right[k]
        if operation == ADD:
            result[k] = a + b
        elif operation == SUBTRACT:
            result[k] = a - b
        elif operation == MULTIPLY:
            result[k] = a * b
        elif operation == AND:
            result[k] = a & b
        elif operation == OR:
            result[k] = a | b
        elif operation == XOR:
            result[k] = a ^ b
        elif operation == SHIFT_RIGHT:
            result[k] = a >> b
        elif operation == AT_MOST:
            result[k] = a <= b
        else:
            result[k] = a == b


@shared_subroutine
def _read(operation: int, address: int, end: int, wanted: int) -> tuple[int, int]:
    """The answer for a message of `end` bytes, and 1 if that is a place within the message.

    It goes on to the end, so that damage anywhere in a message is found.
    """
    data, at, is_place = bytes_at(address), 0, False
    found, count = MISSING if operation == ITEM else 0, 0
    while at < end:
        key, at = varint_at(data, at, end)
        if operation == ITEM:
            found, count = key if count == wanted else found, count + 1
            continue
        wire, value, size = key & 7, 0, 0
        if wire == NUMBERS or wire == BYTES:  # noqa: SIM109 - a tuple is slow to compile
            value, at = varint_at(data, at, end)
            if wire == BYTES:
                value, size = at, value
        else:
            size = 8 if wire == 1 else 4 if wire == 5 else -1
        if size < 0 or size > end - at:
            raise Refused(MALFORMED)
        for k in range(size if wire != BYTES else 0):
            value |= int(data[at + k]) << (8 * k)
        at += size
        if key >> 3 == wanted:
            found = value if operation == FIELD else size if wire == BYTES and size > 0 else EMPTY
            is_place = operation == FIELD and wire == BYTES
    return found, int(is_place)


@shared_subroutine
def _are_equal(a: int, b: int, size: int) -> bool:
    differences = 0
    for k in range(size):
        differences |= bytes_at(a)[k] ^ bytes_at(b)[k]
    return differences == 0
