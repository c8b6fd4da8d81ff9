"""Pictures that a page holds inside itself."""

import base64
import io
from dataclasses import dataclass
from typing import Any

from matplotlib.figure import Figure

from feasym._plot import write_picture


@dataclass(frozen=True)
class Picture:
    source: str
    description: str

    @classmethod
    def of(cls, result: Any, description: str) -> Picture:
        """The picture that `fs.plot` draws."""
        write_picture(result, file := io.BytesIO(), "png")
        return cls(_address("image/png", file), description)

    @classmethod
    def vector(cls, figure: Figure, description: str) -> Picture:
        figure.savefig(file := io.BytesIO(), format="svg", dpi=200, metadata={"Date": None, "Creator": None})
        return cls(_address("image/svg+xml", file), description)


def _address(kind: str, file: io.BytesIO) -> str:
    return f"data:{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
