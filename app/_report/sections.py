"""What a page is made of. Text is escaped when it is written, unless it is `Markup`."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from matplotlib.figure import Figure

if TYPE_CHECKING:
    from feasym._report.explorer import Explorer


@dataclass(frozen=True)
class Table:
    """`style` is its CSS class."""

    title: str
    head: Sequence[str]
    rows: Sequence[Sequence[str]]
    style: Literal["words", "counts", "equations", "facets"] = "words"


@dataclass(frozen=True)
class Picture:
    source: str
    description: str

    @classmethod
    def of(cls, result: Any, description: str) -> "Picture":
        """The picture that `fs.plot` draws."""
        from feasym._plot import write_picture

        write_picture(result, file := io.BytesIO(), "png")
        return cls(_address("image/png", file), description)

    @classmethod
    def vector(cls, figure: Figure, description: str) -> "Picture":
        figure.savefig(file := io.BytesIO(), format="svg", dpi=200, metadata={"Date": None, "Creator": None})
        return cls(_address("image/svg+xml", file), description)


@dataclass(frozen=True)
class Section:
    """`headline` is its one line in the summary. Its parts are paragraphs, tables, pictures and maps."""

    headline: str
    parts: Sequence["str | Table | Picture | Explorer"] = ()
    status: Literal["done", "skipped", "failed"] = "done"


def share(count: int, total: int) -> str:
    """Never rounded to all or to none."""
    part = count / total
    return "over 99.9%" if 0.999 < part < 1 else "under 0.1%" if 0 < part < 0.001 else f"{part:.1%}"


def _address(kind: str, file: io.BytesIO) -> str:
    return f"data:{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
