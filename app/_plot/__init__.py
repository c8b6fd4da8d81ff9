"""Pictures of results. Each kind has a function `draw(result, canvas, **options)`."""

from typing import Any, BinaryIO

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from feasym._plot.canvas import Canvas
from feasym._storage.kinds import handler
from feasym.solvers.feasibility.result import FeasibilityMap
from feasym.symbolic.errors import ModelError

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
    results = result if isinstance(result, list | tuple) and result else [result]
    draw = handler(results[0], "plot")
    if results is result and not all(isinstance(each, FeasibilityMap) for each in results):
        raise ModelError("only maps are drawn side by side; draw other results one at a time.")
    with rc_context(_STYLE):
        draw(result, canvas, **options)
    if canvas.ax is not None:  # the user's axes made these before the style applied
        for text in (canvas.ax.title, canvas.ax.xaxis.label, canvas.ax.yaxis.label):
            text.set(parse_math=False, usetex=False)
    return canvas.figure
