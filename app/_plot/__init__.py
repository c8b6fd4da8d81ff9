"""Pictures of results. Each kind has a function `draw(result, canvas, **options)`."""

from typing import Any, BinaryIO

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from feasym._kinds import handler
from feasym._plot.canvas import Canvas

# Users' names are text, never mathematics or TeX. Fonts stay editable, as journals ask.
_STYLE: Any = {"text.parse_math": False, "text.usetex": False, "axes.formatter.use_mathtext": False, "pdf.fonttype": 42}


def plot(result: Any, ax: Axes | None = None, **options: Any) -> Figure:
    """Draw a result, or a list of maps side by side, and return the figure.

    A map takes `trajectories=`: starting states or trajectories, each drawn with a cross where it fails.
    """
    from matplotlib import pyplot

    return _draw(result, Canvas(ax, pyplot.figure), options)


def write_picture(result: Any, file: BinaryIO, suffix: str, **options: Any) -> None:
    figure = _draw(result, Canvas(None, Figure), options)
    with rc_context(_STYLE):
        quick: dict[str, Any] = {"pil_kwargs": {"compress_level": 3}} if suffix == "png" else {}
        figure.savefig(file, format=suffix, dpi=200, **quick)


def _draw(result: Any, canvas: Canvas, options: dict[str, Any]) -> Figure:
    draw = handler(result[0] if isinstance(result, list | tuple) and result else result, "plot")
    with rc_context(_STYLE):
        draw(result, canvas, **options)
    return canvas.figure
