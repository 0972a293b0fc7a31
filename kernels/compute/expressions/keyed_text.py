"""SQL text that carries more than its characters, and so cannot be compared by them."""

from __future__ import annotations

from collections.abc import Hashable


class KeyedText(str):
    """A string that is compared and hashed by its `_key`.

    Plans are cached by their expressions, so two that read alike but mean different things must
    not be equal.
    """

    _key: Hashable

    def __eq__(self, other: object) -> bool:
        return isinstance(other, KeyedText) and self._key == other._key

    def __ne__(self, other: object) -> bool:
        return not self == other  # str has a `!=` of its own, which would compare the characters

    def __hash__(self) -> int:
        return hash(self._key)
