"""The axes that a picture is drawn on: the user's, or a new figure's."""

import math
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from feasym.symbolic.errors import ModelError, visible

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
BLUE, ORANGE, GREEN, VERMILION, PURPLE = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7"
LINES = (BLUE, VERMILION, GREEN, PURPLE, ORANGE, "#56B4E9", "black")


class Canvas:
    figure: Figure

    def __init__(self, ax: Axes | None, new_figure: Callable[..., Figure]) -> None:
        self.ax, self.new_figure = ax, new_figure

    def panels(self, count: int, columns: int, size: tuple[float, float], title: str = "") -> list[Axes]:
        """`count` axes, each of `size` inches, under a title."""
        if self.ax is not None:
            if count > 1:
                raise ModelError(f"ax: this picture has {count} panels; leave ax out, or draw one slice.")
            self.figure = self.ax.get_figure(root=True)  # type: ignore[assignment]
            return [self.ax]
        rows, width = math.ceil(count / columns), max(size[0] * columns, 5.0)
        self.figure = self.new_figure(figsize=(width, size[1] * rows + 0.8), layout="constrained")
        if title:
            self.figure.suptitle(wrapped(title, width))
        return [self.figure.add_subplot(rows, columns, index + 1) for index in range(count)]

    def legend(self, handles: Sequence[Any]) -> None:
        if self.ax is not None:
            self.ax.legend(handles=handles, fontsize="small")
        else:
            lines = (line for handle in handles for line in handle.get_label().splitlines())
            widest = 0.6 + 0.06 * max(map(len, lines), default=0)  # in inches
            columns = max(1, min(len(handles), int(self.figure.get_figwidth() // widest)))
            self.figure.legend(
                handles=handles, loc="outside lower center", ncols=columns, frameon=False, fontsize="small"
            )


def wrapped(text: str, inches: float) -> str:
    return "\n".join(
        textwrap.fill(line, int(11 * inches), max_lines=2, placeholder=" ...") for line in visible(text).splitlines()
    )
