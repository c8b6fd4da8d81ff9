"""`feasym report`."""

from typing import Annotated, Any

import typer

from feasym._cli import options as o
from feasym._cli.output import file_stem, report

_JOBS = "Run these, however slow: all, or some of code, map, largest, constrained, hjb, proofs and consensus."
_GRID = "Nodes for the states that are drawn.  [default: 101, or fewer where that is slow]"


@o.with_mpc_options
def command(
    model: o.Model,
    jobs: Annotated[list[str] | None, o.text_option("JOB[,JOB...]", _JOBS)] = None,
    skip: Annotated[list[str] | None, o.text_option("JOB[,JOB...]", "Leave these out.")] = None,
    grid: Annotated[str | None, o.text_option("N[,N...]", _GRID)] = None,
    at: o.At = None,
    *,
    mpc: dict[str, Any],
    policy: o.Policy = None,
    disturbance: o.Disturbance = None,
    settings: o.Settings = None,
    out: o.Out = o.DEFAULT_OUT,
    as_json: o.Json = False,
) -> None:
    """Write one HTML page with the equations, the maps, the policies and what is proven.

    The status is 1 if a job named in --jobs fails. The page is written all the same.
    """
    from feasym._report import write
    from feasym._report.choice import TITLES
    from feasym._report.request import Request

    problem = o.load(model, settings)
    controller = o.controller_with(problem, policy, None, **mpc) if policy or mpc else None
    counts = None if grid is None else o.grid_counts(grid, problem)
    acting = o.surroundings(problem, None, disturbance)["disturbance"]
    request = Request.of(problem, controller, counts, o.assignments(at, "--at"), acting)
    named: dict[str, Any] = {"jobs": jobs, "skip": skip, "grid": grid, "at": at, **mpc, "policy": policy}
    path = out / f"{file_stem(model, 'report', **named, disturbance=disturbance, set=settings)}.html"
    sections = write(request, path, jobs and ",".join(jobs), skip and ",".join(skip))
    lines = [f"{problem.name or model}: {sections['model'].headline}", ""]
    lines += [f"{title}: {sections[job].headline}" for job, title in TITLES.items()]
    facts = {job: {"status": sections[job].status, "summary": sections[job].headline} for job in TITLES}
    report(as_json, lines, {"model": problem.name, "jobs": facts}, [path])
    if jobs and any(section.status == "failed" for section in sections.values()):
        raise typer.Exit(1)
