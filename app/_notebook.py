"""How problems and results show in a notebook.

Words go out as plain text and pictures as PNG, never as HTML, so a user's names need no escaping.
"""

import dataclasses
import io
from contextlib import suppress
from typing import Any

from feasym._storage.kinds import KINDS
from feasym.symbolic.errors import ModelError, shorten

_MODELS = ("symbolic.mpc:MPC", "symbolic.plant:Plant", "symbolic.problem:Problem")
_LONGEST_LINE = 120
_PNG_WIDTH = slice(16, 20)
_PIXELS_A_POINT = 2  # pictures are drawn at twice a screen's resolution


def register(shell: Any) -> None:
    """Types are given by name, so nothing is imported until it is shown. A terminal shows text alone."""
    if shell is None:
        return
    formatter = shell.display_formatter
    for home in {kind.home for kind in KINDS.values() if not kind.plot} - {*_MODELS}:
        formatter.formatters["text/plain"].for_type_by_name(*f"feasym.{home}".split(":"), _print_part)
    if "text/latex" in formatter.active_types:
        for home in (*_MODELS, *(kind.home for kind in KINDS.values() if kind.plot)):
            formatter.ipython_display_formatter.for_type_by_name(*f"feasym.{home}".split(":"), _show)


def _print_part(part: Any, printer: Any, _: bool) -> None:
    """A part of a result, such as its diagnostics, has a line a field unless it is short."""
    text = repr(part)
    if len(text) > _LONGEST_LINE or text == object.__repr__(part):
        fields = (f"  {field.name}: {_briefly(getattr(part, field.name))}" for field in dataclasses.fields(part))
        text = "\n".join([type(part).__name__, *fields])
    printer.text(text)


def _briefly(value: Any) -> str:
    import numpy as np

    if len(text := repr(value)) <= _LONGEST_LINE and text != object.__repr__(value):
        return shorten(text, _LONGEST_LINE)
    if isinstance(value, np.ndarray):
        return f"array of shape {value.shape}"
    return f"{len(value)} items" if isinstance(value, tuple) else type(value).__name__


def _show(subject: Any) -> None:
    from feasym._summaries.displayed import summary, typeset

    _publish({"text/plain": summary(subject)})
    if formulas := typeset(subject):
        _publish({"text/latex": formulas, "text/plain": repr(subject)})
        return
    from feasym._plot import write_picture

    with suppress(ModelError):  # some results have no picture, such as a map of five states
        write_picture(subject, file := io.BytesIO(), "png")
        width = int.from_bytes(file.getvalue()[_PNG_WIDTH]) // _PIXELS_A_POINT
        _publish({"image/png": file.getvalue(), "text/plain": "<picture>"}, width=width)


def _publish(forms: dict[str, Any], **picture: int) -> None:
    from IPython.display import display

    display(forms, raw=True, metadata={"image/png": picture} if picture else {})
