"""Compiled code that groups a column's chunks by shape, and follows each shape's recipe.

It touches no Python object, so the upload's threads can run it for several columns at once. Its
argument is a *job*: a header, a chunk table, and room for the results. `shapes.py` makes those.
"""

from __future__ import annotations

from tailrace.kernels.runtime import native_io, pointers
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.runtime.jit import compiled, depends_on, shared_subroutine
from tailrace.kernels.runtime.native_io import WHOLE, fetch
from tailrace.kernels.runtime.pointers import byte_array_at, call_at, table_at, words_at
from tailrace.kernels.storage.refusals import Refused
from tailrace.kernels.vortex.container import chunk_tables, trees
from tailrace.kernels.vortex.container.trees import id_at, unsigned, vector_at
from tailrace.kernels.vortex.limits import MAX_SHAPES, TOO_MANY_SHAPES
from tailrace.kernels.vortex.recipes import book
from tailrace.kernels.vortex.recipes import instructions as op

# A job's header starts with room for a machine. These index the rest of it. The first five point to
# arrays with a word for each segment, as `flatten_arrays` takes them. _MAY_FETCH says whether the
# descriptor has all the file's bytes, and _FOLLOW is the address of the function of that name.
_ENDS, _READ, _LENGTHS, _OFFSETS, _ADDRESSES = range(op.MACHINE_WORDS, op.MACHINE_WORDS + 5)
_TAILS, _TAILS_BYTES, _FOOTER, _FOOTER_BYTES, _DESCRIPTOR, _MAY_FETCH, _FOLLOW = range(
    _ADDRESSES + 1, _ADDRESSES + 8
)
INDEX, _RECIPES, _MOST_REGISTERS, _COUNT, STATUS, END, HEADER_WORDS = range(
    _FOLLOW + 1, _FOLLOW + 8
)
# A job's STATUS. One that has met damage is left UNFINISHED.
UNFINISHED, FINISHED, TAILS_TOO_SHORT, TOO_LITTLE_SCRATCH = range(4)
# Results lie between the chunk table and END. Each has a recipe's number or NO_RECIPE, a count of
# chunks, and a table of those: the rows of a chunk table, their MEMBER numbers, and kept registers.
NO_RECIPE, RESULT_HEAD = -1, 2
MEMBER = chunk_tables.VALUES_LENGTH + 1
# The scratch space is divided into this many parts. The first has the table of chunks and a group's
# members. These say at which part everything else starts.
PARTS = 16
_REGISTERS_AT, _FETCHED_AT, BUFFERS_AT, NODES_AT = 1, 6, 7, 10
_UNGROUPED = -1
_depends = depends_on(book, chunk_tables, native_io, op, pointers, trees)


@_depends
def replay(address: int, scratch: int, scratch_words: int) -> int:
    """Does a job, as a C function. The flattened trees stay in the scratch space."""
    try:
        words_at(address)[STATUS] = _replay(address, scratch, scratch_words)
    except Exception:  # a C function cannot raise
        words_at(address)[STATUS] = UNFINISHED
    return 0


@compiled()
@_depends
def replay_or_raise(address: int, scratch: int, scratch_words: int) -> int:
    """Returns a job's status, or raises `Refused`. It is compiled only for a damaged file."""
    return _replay(address, scratch, scratch_words)


@shared_subroutine
def _replay(address: int, scratch: int, scratch_words: int) -> int:
    job, given = words_at(address), words_at(address + 8 * HEADER_WORDS)
    count, part = job[_COUNT], scratch_words // PARTS
    has_registers = job[_MOST_REGISTERS] * count <= (_FETCHED_AT - _REGISTERS_AT) * part
    if (trees.CHUNK_ROWS + 1) * count > part or not has_registers:
        return TOO_LITTLE_SCRATCH
    job[op.DATA], job[op.DATA_BYTES] = job[_TAILS], job[_TAILS_BYTES]
    job[op.FIRST_NODES] = scratch + 8 * count * trees.FIRST_NODE
    job[op.FIRST_BUFFERS] = scratch + 8 * count * trees.FIRST_BUFFER
    job[op.MEMBERS] = scratch + 8 * count * trees.CHUNK_ROWS
    job[op.REGISTERS] = scratch + 8 * part * _REGISTERS_AT
    job[op.FETCHED] = scratch + 8 * part * _FETCHED_AT
    job[op.BUFFERS] = scratch + 8 * part * BUFFERS_AT
    job[op.NODES] = scratch + 8 * part * NODES_AT
    most_nodes = (PARTS - NODES_AT) * part // trees.NODE_COLUMNS
    most_buffers = (NODES_AT - BUFFERS_AT) * part // trees.BUFFER_COLUMNS
    groups = trees.flatten_arrays(
        byte_array_at(job[_TAILS], job[_TAILS_BYTES]),
        words_at(job[_ENDS]),
        words_at(job[_READ]),
        words_at(job[_LENGTHS]),
        words_at(job[_OFFSETS]),
        words_at(job[_ADDRESSES]),
        given,
        table_at(scratch, trees.CHUNK_ROWS, count),
        table_at(job[op.NODES], most_nodes, trees.NODE_COLUMNS),
        table_at(job[op.BUFFERS], most_buffers, trees.BUFFER_COLUMNS),
    )
    if groups <= 0:
        return TAILS_TOO_SHORT if groups == 0 else TOO_LITTLE_SCRATCH
    # A chunk's leader is the first chunk of its group.
    leaders, members = words_at(scratch + 8 * count * trees.STRUCTURE), words_at(job[op.MEMBERS])
    leader, job[END] = 0, HEADER_WORDS + MEMBER * count
    while leader < count:
        if leaders[leader] == leader:
            size = 0
            for chunk in range(leader, count):
                members[size] = chunk
                words_at(job[op.REGISTERS])[size] = given[chunk_tables.LENGTH * count + chunk]
                size += leaders[chunk] == leader
            job[op.MEMBER_COUNT] = size
            arrays = words_at(scratch)[count * trees.NODE_COUNT + leader]
            number = _fitting_recipe(address, arrays, 8 * part)
            row = words_at(job[INDEX] + 8 * book.INDEX_COLUMNS * number)
            if number != NO_RECIPE and row[book.KEYS] != book.NO_KEYS:
                keys = words_at(job[op.REGISTERS] + 8 * size * row[book.KEYS])
                groups = _regroup(leaders, members, keys, size, groups)
                continue
            _add_result(job, number, row)
        leader += 1
    return FINISHED


@shared_subroutine
def _fitting_recipe(address: int, arrays: int, fetching_room: int) -> int:
    """The number of the recipe that fits the group, whose trees have that many arrays."""
    job, at, fetched = words_at(address), 1, 0
    for number in range(job[_RECIPES]):
        row = words_at(job[INDEX] + 8 * book.INDEX_COLUMNS * number)
        spelling, end = words_at(row[book.SPELLING]), row[book.CODE_LENGTH]
        if spelling[0] == arrays and _is_spelled(job, spelling):
            # Recipes start alike, so each skips what it shares with the one that was just tried.
            at = at if at < row[book.SHARED] else row[book.SHARED]
            while True:
                at = call_at(job[_FOLLOW], address, row[book.CODE], at, end)
                if at == end:
                    return number
                instruction = words_at(row[book.CODE] + 8 * op.INSTRUCTION_WORDS * at)
                if at != op.IS_MALFORMED and instruction[0] != op.FETCH:
                    break
                # Whatever has gone wrong, the parsers will either manage or say why not.
                if at == op.IS_MALFORMED or not job[_MAY_FETCH]:
                    return NO_RECIPE
                registers, size = words_at(job[op.REGISTERS]), job[op.MEMBER_COUNT]
                for k in range(size):
                    offset = registers[size * instruction[1] + k]
                    length = registers[size * instruction[2] + k]
                    if fetched + length > fetching_room or (
                        fetch(job[_DESCRIPTOR], offset, length, job[op.FETCHED] + fetched) != WHOLE
                    ):
                        return NO_RECIPE
                    registers[size * at + k], fetched = (
                        job[op.DATA_BYTES] + fetched,
                        fetched + length,
                    )
                at += 1
    return NO_RECIPE


@shared_subroutine
def _is_spelled(job: Ints, spelling: Ints) -> bool:
    """Whether the group's trees have the encodings and children of a recipe's spelling."""
    footer = byte_array_at(job[_FOOTER], job[_FOOTER_BYTES])
    ids, listed = vector_at(footer, unsigned(footer, 0, 4), 0, 4)
    at, first = 1, words_at(job[op.FIRST_NODES])[words_at(job[op.MEMBERS])[0]]
    for number in range(first, first + spelling[0]):
        node = words_at(job[op.NODES] + 8 * trees.NODE_COLUMNS * number)
        if node[trees.ID] >= listed or node[trees.CHILD_COUNT] != spelling[at]:
            return False
        name, length = id_at(footer, ids, node[trees.ID])
        if length != spelling[at + 1]:
            return False
        for k in range(length):
            if footer[name + k] != spelling[at + 2 + k]:
                return False
        at += 2 + length
    return True


@shared_subroutine
def _regroup(leaders: Ints, members: Ints, keys: Ints, size: int, groups: int) -> int:
    """Divides a group by its members' keys, and returns the new number of groups."""
    for k in range(size):
        leaders[members[k]] = _UNGROUPED
    for first in range(size):
        if leaders[members[first]] == _UNGROUPED:
            groups += first != 0
            if groups > 2 * MAX_SHAPES:
                raise Refused(TOO_MANY_SHAPES)
            for k in range(first, size):
                if keys[k] == keys[first]:
                    leaders[members[k]] = members[first]
    return groups


@shared_subroutine
def _add_result(job: Ints, number: int, row: Ints) -> None:
    """Appends the group's result. `row` is its recipe's row of the index, if it has one."""
    end, size, members = job[END], job[op.MEMBER_COUNT], words_at(job[op.MEMBERS])
    job[end], job[end + 1], end = number, size, end + RESULT_HEAD
    for line in range(MEMBER + 1 + (0 if number == NO_RECIPE else row[book.KEPT_COUNT])):
        for k in range(size):
            word = members[k]
            if line < MEMBER:
                word = job[HEADER_WORDS + job[_COUNT] * line + word]
            elif line > MEMBER:
                register = words_at(row[book.KEPT])[line - MEMBER - 1]
                word = words_at(job[op.REGISTERS])[size * register + k]
            job[end + k] = word
        end += size
    job[END] = end
