"""The recipes that this process knows, in a form that compiled code can search."""

from __future__ import annotations

import threading
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.runtime.forks import freed_by_fork
from tailrace.kernels.runtime.pointers import address_of
from tailrace.kernels.vortex.recipes.recipe import Recipe, Split
from tailrace.kernels.vortex.recipes.tape import Traced

# These are the columns of a book's index, which has a row for each recipe. SPELLING, CODE and KEPT
# are addresses. SHARED says how many of its first instructions the recipe before it has too. KEYS
# is the register that a `Split` groups by, or else NO_KEYS.
SPELLING, CODE, CODE_LENGTH, KEPT, KEPT_COUNT, KEYS, SHARED, INDEX_COLUMNS = range(8)
NO_KEYS = -1

# These limit what is remembered: the arrays and the instructions of one recipe, the recipes of one
# book, and the instructions of all books.
_ARRAYS, _INSTRUCTIONS, _RECIPES, _ALL_INSTRUCTIONS = 256, 1024, 256, 1 << 19


class _Page(NamedTuple):
    """A recipe with its row of the index, which points into `recipe` and `spelling`."""

    order: tuple[bytes, bytes]
    recipe: Recipe
    spelling: Ints
    row: list[int]


class Book:
    """The recipes for one type of column. It never changes, so any thread may read it.

    They are sorted by structure and code, so each starts most like the one before it.
    """

    def __init__(self, pages: Sequence[_Page] = ()) -> None:
        self._pages, self.recipes = pages, [page.recipe for page in pages]
        self._index = np.array([page.row for page in pages] or [[0] * INDEX_COLUMNS], np.int64)
        self.most_kept = int(self._index[:, KEPT_COUNT].max())
        self.has_listings = any(recipe.listings for recipe in self.recipes)
        # What compiled code needs: the index, its length, and the most registers that a recipe has.
        self.words = (
            address_of(self._index),
            len(pages),
            int(self._index[:, CODE_LENGTH].max(initial=1)),
        )

    def with_page(self, new: _Page) -> Book:
        pages = [page for page in self._pages if page.order != new.order]
        if len(pages) >= _RECIPES:
            pages = []
        at = sum(page.order < new.order for page in pages)
        pages.insert(at, new)
        # The new page and the one after it have new neighbours.
        for k in range(max(at, 1), min(at + 2, len(pages))):
            pages[k] = pages[k]._replace(
                row=[*pages[k].row[:SHARED], _shared(*pages[k - 1 : k + 1])]
            )
        return Book(pages)


class Shelf:
    """A book for each key. A key must hold all that the parsers use, apart from the tape."""

    def __init__(self) -> None:
        self._lock, self._empty = freed_by_fork(threading.Lock()), Book()
        self.clear()

    def clear(self) -> None:
        self._books: dict[Hashable, Book] = {}
        self._instructions = 0

    def book(self, key: Hashable) -> Book:
        return self._books.get(key, self._empty)

    def remember(self, key: Hashable, recipe: Recipe) -> None:
        names = recipe.structure.encodings
        if len(names) > _ARRAYS or len(recipe.code) > _INSTRUCTIONS or None in names:
            return
        with self._lock:
            if self._instructions > _ALL_INSTRUCTIONS:
                self.clear()
            before = self.book(key)
            after = self._books[key] = before.with_page(_page(recipe))
            self._instructions += _instructions_in(after) - _instructions_in(before)


SHELF = Shelf()


def _page(recipe: Recipe) -> _Page:
    structure, code, pattern, kept, *_ = recipe
    # A spelling is a structure as words that compiled code can compare: the number of arrays, and
    # for each the number of its children, the length of its encoding's name, and that name's bytes.
    words = [len(structure.children)]
    for number, children in enumerate(structure.children):
        name = structure.name(number).encode()
        words += children, len(name), *name
    spelling, keys = np.array(words, np.int64), NO_KEYS
    if isinstance(pattern, Split):
        assert isinstance(pattern.keys, Traced)
        keys = pattern.keys.register
    row = [address_of(spelling), address_of(code), len(code), address_of(kept), len(kept), keys, 1]
    return _Page((spelling.tobytes(), code.tobytes()), recipe, spelling, row)


def _shared(before: _Page, after: _Page) -> int:
    """How many instructions both start with. The first of any tape only holds the lengths."""
    if before.recipe.structure != after.recipe.structure:
        return 1
    count = min(len(before.recipe.code), len(after.recipe.code))
    is_same = (before.recipe.code[:count] == after.recipe.code[:count]).all(axis=1)
    return int(np.append(is_same, False).argmin())


def _instructions_in(book: Book) -> int:
    return sum(len(recipe.code) for recipe in book.recipes)
