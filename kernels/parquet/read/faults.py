"""The damage that kernels report, as bits of one word for each leaf."""

from __future__ import annotations

# Kernels know each fault by this name. The codecs set the first one.
FAULTS = {
    "BAD_COMPRESSION": "a page does not decompress to its stated size",
    "BAD_CHECKSUM": "a page does not match its checksum",
    "BAD_LEVELS": "a page's repetition or definition levels are cut short or out of range",
    "BAD_RUNS": "a page's runs are cut short",
    "BAD_INDEX": "an index lies outside its dictionary",
    "TOO_FEW_VALUES": "a page has fewer values than it claims",
    "BAD_LENGTH": "a value's length does not fit its page or its type",
    "BAD_DELTAS": "a page's deltas are malformed",
    "BAD_LIST_SIZE": "a list does not have the fixed size that its type states",
}
BITS = {name: 1 << bit for bit, name in enumerate(FAULTS)}
OPTIONS = tuple(f"-D{name}={bit}u" for name, bit in BITS.items())


def describe(word: int) -> str:
    """Describes the first fault in the word, since later ones follow from it."""
    return next(text for name, text in FAULTS.items() if word & BITS[name])
