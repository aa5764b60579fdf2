"""Pieces of a report."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

# An underscore inside a word is not markup, and task names are full of them.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")


def markdown_text(text: Any) -> str:
    r"""Text on one line that Markdown shows as it is.

    >>> print(markdown_text("a|b <i> n100_iid"))
    a\|b \<i\> n100_iid
    """
    return _MARKUP.sub(r"\\\g<0>", " ".join(str(text).split()))


def markdown_table(header: Sequence[Any], rows: Iterable[Sequence[Any]]) -> str:
    """A table whose cells stay text, whatever they contain."""
    lines = [[markdown_text(cell) for cell in row] for row in (header, *rows)]
    lines.insert(1, ["---"] * len(header))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
