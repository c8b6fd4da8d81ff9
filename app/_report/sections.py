"""What a page is made of. Text is escaped when it is written, unless it is `Markup`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from feasym._report.explorer import Explorer
from feasym._report.pictures import Picture


@dataclass(frozen=True)
class PageTable:
    """`style` is its CSS class."""

    title: str
    head: Sequence[str]
    rows: Sequence[Sequence[str]]
    style: Literal["words", "counts", "equations", "facets"] = "words"


@dataclass(frozen=True)
class Section:
    """`headline` is its one line in the summary. Its parts are paragraphs, tables, pictures and maps."""

    headline: str
    parts: Sequence[str | PageTable | Picture | Explorer] = ()
    status: Literal["done", "skipped", "failed"] = "done"


def share(count: int, total: int) -> str:
    """Never rounded to all or to none."""
    part = count / total
    return "over 99.9%" if 0.999 < part < 1 else "under 0.1%" if 0 < part < 0.001 else f"{part:.1%}"
