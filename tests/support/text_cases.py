"""SQL that uses each operation on text, for the walk of the table of operations."""

import functools

import numpy as np
import pyarrow as pa

# Characters of every size, some of which change their size with their case.
LETTERS = "aaabbA  ,,%_!\t\0éÉßİ\u0131ⱥ\u3000日𐐀😀"
PARTS = ["", "a", "b", "aa", "ab", ",", " ", "é", "日", "a,", "😀é", "aab"]


@functools.cache
def table(rows=400, seed=0):
    rng = np.random.default_rng(seed)

    def column(values, kind=None):
        return pa.array(values, kind, mask=rng.random(rows) < 0.1)

    def texts(symbols, sizes):
        picks = (rng.integers(len(symbols), size=rng.choice(sizes)) for _ in range(rows))
        return ["".join(symbols[k] for k in pick) for pick in picks]

    return pa.table(
        {
            "s": column(texts(LETTERS, [0, 1, 2, 3, 5, 8, 13, 40])),
            "wide": column(texts("ab,", range(30)), pa.large_string()),
            "part": column(texts(PARTS, [1])),
            "coded": column(texts(PARTS, [1, 2])).dictionary_encode(),
            "pattern": column(texts([*"%%%__aabAé,", "!%", "!_", "!!"], range(6))),
            "i": column(rng.integers(-9, 10, rows)),
            "k": column(rng.integers(-4, 6, rows).astype("i4")),
            "raw": column([rng.bytes(rng.integers(4)) for _ in range(rows)], pa.binary()),
        }
    )


def damaged_table(rows=400, seed=0):
    """As `table`, but with stray, cut, overlong and surrogate sequences in some of its text."""
    rng, found = np.random.default_rng(seed), table(rows, seed)
    pieces = (
        b"a A , % _ \x80 \xbf \xc3 \xc3\x89 \xc0\x81 \xed\xa0\x80 \xf4\x90 \xf0\x9f \xff".split()
    )
    for name, longest in (("s", 20), ("part", 3), ("pattern", 5)):
        picks = (rng.integers(len(pieces), size=rng.integers(longest)) for _ in range(rows))
        values = pa.array([b"".join(pieces[k] for k in pick) for pick in picks], pa.binary())
        found = found.set_column(found.column_names.index(name), name, values.view(pa.string()))
    return found


VALUES = {
    "byte_length": ["strlen(s)", "bit_length(s)", "octet_length(raw)"],
    "length": ["length(s)", "len(wide)", "char_length(coded)", "character_length(part)"],
    "first_code_point": ["unicode(s)", "ord(part)", "ascii(s)"],
    "left": ["left(s, i)", "left(wide, 3)", "left('aébc', k)"],
    "right": ["right(s, i)", "right(wide, -3)", "right('aébc', k)"],
    "slice": [
        *("s[i:k]", "wide[k:]", "s[:i]", "'aébc'[k:-2]", "s[1.6:3]"),
        *("concat_ws(part, s, null, wide)", "concat_ws('é', coded)"),
    ],
    "substring": [
        *("substr(s, i, k)", "substr(s, i)", "substring(wide, k, i)", "substr('aébc', k, 2)"),
        *("substring(s from 2 for 3)", "substring(s from -2)", "substring(s for k)"),
        *("s[i]", "coded[-1]"),
    ],
    "trim": ["trim(s)", "trim(s, 'aé ')", "trim(both coded from s)", "trim('a' from wide)"],
    "ltrim": ["ltrim(s)", "ltrim(wide, part)", "trim(leading 'a' from s)", "trim(leading from s)"],
    "rtrim": ["rtrim(s)", "rtrim('aéab', coded)", "trim(trailing '😀a' from s)"],
    "has_prefix": ["starts_with(s, part)", "prefix(wide, coded)", "'aab' ^@ part"],
    "has_suffix": ["ends_with(s, part)", "suffix(wide, 'ab')", "s like '%é'", "suffix(s, '')"],
    "contains": [
        *("contains(s, part)", "contains(wide, 'ab,ab')", "contains(s, '')", "s ilike '%Éa%'"),
        *("wide like '%abba%'", "s not like '%!%%' escape '!'"),
    ],
    "position": ["position(part in s)", "strpos(s, 'é')", "instr(wide, coded)", "instr(s, '')"],
    "split_part": [
        *("split_part(s, part, k)", "split_part(wide, ',', i)", "split_part(wide, 'aa', -1)"),
        *("split_part(s, '', i)", "split_part('a,b,é', ',', k)"),
    ],
    "like": [
        *("s like pattern", "s ilike pattern", "s not like pattern escape '!'", "s ~~ '_'"),
        *("wide like 'a%b_%,'", "s !~~* '%É_%'", "'ab' like pattern", "s like '%!_%'"),
        *("like_escape(s, '%!!_', '!')", "not_ilike_escape(s, pattern, '!')"),
    ],
    "concat": [
        *("s || part", "s || '-' || wide || coded", "i || (k > 0)", "raw || raw", "s || null"),
        *("concat(s, null, i, 1.50)", "concat(part)"),
    ],
    "repeat": ["repeat(s, k)", "repeat('é', i)", "repeat(raw, 2)"],
    "padding": ["lpad(s, k * 3, 'é0')", "rpad(s, 9, part || '日')", "lpad(i::text, 3, '0')"],
    "replace": [
        *("replace(s, part, coded)", "replace(wide, 'aa', 'é')", "replace(s, 'a', '')"),
        *("replace(s, '', 'x')", "replace(wide, ',', part)"),
    ],
    "translate": [
        *("translate(s, pattern, part)", "translate(s, 'aéa,', '日b')", "translate(s, '', 'x')"),
        *("translate('aéb', coded, 'xy')", "translate(wide, 'ab', part)"),
    ],
    "character": ["chr(abs(k) * abs(k) * abs(k) * 999 + k * k)", "chr(k + 128)"],
    "lower": ["lower(s)", "lcase(coded)"],
    "upper": ["upper(s)", "ucase(wide)"],
    "reverse": ["reverse(s)", "reverse(wide)"],
}
CONDITIONS = {}
