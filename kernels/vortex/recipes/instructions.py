"""The instructions that a tape holds, and the compiled loop that follows them.

An instruction is an operation and three operands. It fills the register that has its own number,
with a word for each chunk. Registers are the rows of one table.
"""

from __future__ import annotations

from tailrace.kernels.runtime import pointers
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.runtime.jit import depends_on, shared_subroutine
from tailrace.kernels.runtime.pointers import bytes_at, words_at
from tailrace.kernels.storage.source import Bytes
from tailrace.kernels.vortex.container import protobuf, trees
from tailrace.kernels.vortex.container.protobuf import BYTES, next_field, varint_at
from tailrace.kernels.vortex.container.trees import BUFFER_COLUMNS, NODE_COLUMNS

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
    WORD,  # word c of a signed little-endian number of any length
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
) = range(21)
EMPTY = MISSING = -1
# These index the words of a *machine*, which say what instructions work on. All but the two counts
# are addresses. The last four are of the tables of `trees.flatten_arrays`, or of rows of them.
REGISTERS, MEMBERS, MEMBER_COUNT, DATA, DATA_BYTES, FETCHED = range(6)
FIRST_NODES, FIRST_BUFFERS, NODES, BUFFERS, MACHINE_WORDS = range(6, 11)
IS_MALFORMED = -1


@depends_on(pointers, protobuf, trees)
def follow(machine: int, code: int, start: int, end: int) -> int:
    """Runs instructions up to `end`, as a C function. Returns where it stopped, or IS_MALFORMED.

    A place is a position in the data, or past its end a position in the fetched bytes. Whoever
    wrote the code must have put an EXPECT before each use of a register as an index.
    """
    given, words = words_at(machine), words_at(code)
    count, members = given[MEMBER_COUNT], words_at(given[MEMBERS])
    for at in range(start, end):
        operation, a = words[INSTRUCTION_WORDS * at], words[INSTRUCTION_WORDS * at + 1]
        b, c = words[INSTRUCTION_WORDS * at + 2], words[INSTRUCTION_WORDS * at + 3]
        result = words_at(given[REGISTERS] + 8 * count * at)
        left = words_at(given[REGISTERS] + 8 * count * a)
        right = words_at(given[REGISTERS] + 8 * count * b)
        if operation >= ADD:
            _join(operation, left, right, result, count)
        elif operation >= FIELD:
            try:
                _read_each(operation, given, left, right, c, result)
            except Exception:  # a C function cannot raise
                return IS_MALFORMED
        elif operation >= CONSTANT:
            for k in range(count):
                word = a
                if operation == FIRST:
                    word = left[0]
                elif operation == LOOK_UP:
                    word = words[INSTRUCTION_WORDS * (b + left[k]) + 1]
                elif operation == NODE:
                    row = words_at(given[FIRST_NODES])[members[k]] + a
                    word = words_at(given[NODES])[NODE_COLUMNS * row + b]
                elif operation == BUFFER:
                    row = words_at(given[FIRST_BUFFERS])[members[k]] + left[k]
                    word = words_at(given[BUFFERS])[BUFFER_COLUMNS * row + b]
                result[k] = word
        elif operation == EXPECT:
            are_true = 1
            for k in range(count):
                are_true &= left[k] != 0
            if are_true != b:
                return at
        elif operation == FETCH:
            return at
    return end


@shared_subroutine
def _join(operation: int, left: Ints, right: Ints, result: Ints, count: int) -> None:
    for k in range(count):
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
def _read_each(
    operation: int, machine: Ints, places: Ints, sizes: Ints, wanted: int, result: Ints
) -> None:
    last = last_size = value = is_place = 0
    for k in range(machine[MEMBER_COUNT]):
        place, size, beyond = places[k], sizes[k], places[k] - machine[DATA_BYTES]
        message = machine[FETCHED] + beyond if beyond >= 0 else machine[DATA] + place
        # Neighbouring chunks mostly have equal messages, and so equal answers.
        if not (0 < size == last_size and _are_equal(message, last, size)):
            last, last_size = message, size
            value, is_place = _read(operation, message, size, wanted)
        result[k] = value + is_place * place


@shared_subroutine
def _read(operation: int, address: int, end: int, wanted: int) -> tuple[int, int]:
    """The answer for a message of `end` bytes, and 1 if that is a place within the message.

    It goes on to the end, so that damage anywhere in a message is found.
    """
    if operation == ITEM:
        return _item(bytes_at(address), end, wanted), 0
    if operation == WORD:
        return _word(bytes_at(address), end, wanted), 0
    at = found = is_bytes = 0
    while at < end:
        key, value, size, at = next_field(bytes_at(address), at, end)
        if key >> 3 == wanted:
            is_bytes = int(key & 7 == BYTES)
            found = value if operation == FIELD else size if size != 0 else EMPTY
    return found, is_bytes * (operation == FIELD)


@shared_subroutine
def _item(data: Bytes, end: int, wanted: int) -> int:
    at, count, found = 0, 0, MISSING
    while at < end:
        value, at = varint_at(data, at, end)
        found, count = value if count == wanted else found, count + 1
    return found


@shared_subroutine
def _word(data: Bytes, end: int, wanted: int) -> int:
    """Word number `wanted` of a number of `end` bytes. Past those, its sign is extended."""
    word = -1 if end > 0 and data[end - 1] >= 0x80 else 0
    for at in range(8 * wanted + 7, 8 * wanted - 1, -1):
        if at < end:
            word = word << 8 | int(data[at])
    return word


@shared_subroutine
def _are_equal(a: int, b: int, size: int) -> bool:
    differences = 0
    for k in range(size):
        differences |= bytes_at(a)[k] ^ bytes_at(b)[k]
    return differences == 0
