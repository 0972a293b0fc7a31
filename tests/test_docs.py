"""Every relative link in the manual leads to a file, and to a heading if it names one."""

import functools
import itertools
import re
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt  # It is installed with rich.

ROOT = Path(__file__).parents[1]


@functools.cache
def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def anchors(page):
    """Names the page's headings as GitHub does, which numbers any that repeat."""
    seen = Counter()
    for opening, heading in itertools.pairwise(tokens(page)):
        if opening.type == "heading_open":
            words = "".join(child.content for child in heading.children)
            name = re.sub(r"[^\w -]", "", words.lower()).replace(" ", "-")
            yield f"{name}-{seen[name]}" if seen[name] else name
            seen[name] += 1


def broken_links(page):
    for token in (child for block in tokens(page) for child in block.children or ()):
        link = token.attrGet("href") or token.attrGet("src")
        if not link or (url := urlsplit(link)).scheme:
            continue
        target = page.parent / unquote(url.path) if url.path else page
        if not target.exists() or (url.fragment and unquote(url.fragment) not in anchors(target)):
            yield link


def test_every_relative_link_resolves():
    pages = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
    broken = [f"{page.name}: {link}" for page in pages for link in broken_links(page)]
    assert not broken, "\n".join(broken)


def test_broken_links_are_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# `tailrace.read`, again\n\n"
        "[good](#tailraceread-again) [outside](https://example.com/#x) `a[1](code)`\n"
        "[no\nheading](page.md#comment) ![no file](chart.png)\n\n"
        "```sh\n# comment\n```\n"
    )
    assert list(broken_links(page)) == ["page.md#comment", "chart.png"]
