"""Sections as one HTML file that loads nothing."""

import base64
import hashlib
from collections.abc import Mapping
from importlib.resources import files

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from feasym import __version__
from feasym._report.choice import TITLES
from feasym._report.explorer import Explorer, runs_for_script
from feasym._report.sections import Section
from feasym.symbolic.model_file import dumps
from feasym.symbolic.problem import Problem


def render(problem: Problem, sections: Mapping[str, Section]) -> str:
    template, style, script = (
        (files(__package__) / f"page.{suffix}").read_text(encoding="utf-8") for suffix in ("html", "css", "js")
    )
    explorers = [part for section in sections.values() for part in section.parts if isinstance(part, Explorer)]
    runs = {str(id(explorer.runs)): explorer.runs for explorer in explorers}
    data = {
        "maps": [each.for_script() | {"runs": list(runs).index(str(id(each.runs)))} for each in explorers],
        "runs": [runs_for_script(each) for each in runs.values()],
    }
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters["kind"] = lambda part: type(part).__name__
    return environment.from_string(template).render(
        name=problem.name or "Unnamed model",
        version=__version__,
        titles={"model": "Model", **TITLES},
        sections=sections,
        model_file=dumps(problem),
        data=data,
        style=Markup(style),
        script=Markup(script),
        policy=f"default-src 'none'; img-src data:; style-src {_digest(style)}; script-src {_digest(script)}; "
        "base-uri 'none'; form-action 'none'",
    )


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
