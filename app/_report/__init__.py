"""One self-contained HTML page with all that feasym can say about a model."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from feasym._files import atomic, require_writable
from feasym._progress import progress
from feasym._report import jobs as work
from feasym._report.choice import TITLES, is_slow, job_names, obstacle
from feasym._report.equations import model_section
from feasym._report.page import render
from feasym._report.proofs import proofs
from feasym._report.request import Request
from feasym._report.sections import Section
from feasym.symbolic.errors import ModelError, SolverError, shorten
from feasym.symbolic.problem import Problem

# In the order in which they run: the maps outline the largest EFR, and the proofs are about the others' results.
_JOBS = {
    "code": work.code,
    "largest": work.largest,
    "map": work.controller_map,
    "constrained": work.constrained,
    "hjb": work.hjb,
    "proofs": proofs,
    "consensus": work.consensus,
}
_LONGEST_REASON = 400

Jobs = str | Iterable[str] | None


def report(
    problem: Problem,
    path: str | PathLike[str],
    controller: Any = None,
    *,
    grid: Any = None,
    at: Mapping[Any, Any] | None = None,
    disturbance: Any = None,
    jobs: Jobs = None,
    skip: Jobs = None,
) -> Path:
    """Write a page with the equations, the verified code, the maps, the policies and what is proven.

    controller: the one to map; by default the model's MPC.
    grid, at: nodes for the states that are drawn, and the states and signals that a slice fixes. With no grid,
        maps have 101 nodes a state, or fewer where that would take long.
    disturbance: what acts in the controller's map; by default the nominal values.
    jobs, skip: "all", or some of "code", "map", "largest", "constrained", "hjb", "proofs" and "consensus".
        By default each job runs that the model supports, unless it is slow with so many states.
    """
    write(Request.of(problem, controller, grid, at, disturbance), Path(path), jobs, skip)
    return Path(path)


def write(request: Request, path: Path, jobs: Jobs, skip: Jobs) -> dict[str, Section]:
    """Gives the sections, in the page's order."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise ModelError(f"{path}: a report is a web page; give a name that ends in .html.")
    asked, skipped = job_names(jobs, "jobs"), job_names(skip, "skip")
    study = work.Study(request, asked)

    def run(job: str) -> Section:
        if reason := obstacle(job, request):
            return Section(f"Does not apply: {reason}.", status="skipped")
        if job in skipped or (asked and job not in asked):
            return Section("Left out on request.", status="skipped")
        if not asked and is_slow(job, request.problem):
            return Section(f"Left out, as it is slow with so many states; --jobs {job} runs it.", status="skipped")
        return _JOBS[job](study)

    require_writable(path)
    with progress("Reporting", len(_JOBS)) as advance:
        found = {"model": _contained(partial(model_section, request.problem))}
        for job in _JOBS:
            found[job] = _contained(partial(run, job))
            advance(1)
    sections = {key: found[key] for key in ("model", *TITLES)}
    page = render(request.problem, sections)
    with atomic(path) as file:
        file.write(page.encode())
    return sections


def _contained(job: Callable[[], Section]) -> Section:
    """Whatever goes wrong in one job, the others are kept."""
    try:
        return job()
    except ModelError as error:
        return Section(f"Does not apply: {shorten(error, _LONGEST_REASON)}", status="skipped")
    except Exception as error:
        reason = error if isinstance(error, SolverError) else f"{type(error).__name__}: {error}"
        return Section(f"Failed: {shorten(reason, _LONGEST_REASON)}", status="failed")
