"""`feasym largest`."""

from typing import Annotated

from feasym._cli import options as o
from feasym._cli.output import file_stem, report, saved
from feasym._summaries import proofs


def command(
    model: o.Model,
    settings: o.Settings = None,
    grid: o.GridCounts = None,
    at: o.At = None,
    target: o.Target = None,
    duration: o.Duration = None,
    trajectory: Annotated[list[str] | None, o.text_option("X1,X2,...", "Draw the safest run from this state.")] = None,
    explain: o.Explain = None,
    out: o.Out = o.DEFAULT_OUT,
    picture: o.Format = "png",
    csv: o.Csv = False,
    resolution: o.Resolution = None,
    certify: o.Certify = False,
    as_json: o.Json = False,
) -> None:
    """Find where any controller could keep the constraints for ever: the largest EFR."""
    from feasym._summaries.largest import summarise
    from feasym.solvers.core.grid import default_view
    from feasym.solvers.core.memories import sliced
    from feasym.solvers.viability.api import largest_efr, usual_resolution

    problem, picture = o.load(model, settings), o.picture_format(picture)
    given = None if grid is None else o.grid_counts(grid, problem)
    problem, fixed = sliced(problem, o.assignments(at, "--at"), given)
    counts, fixed = default_view(problem, given, fixed)
    starts = o.whole_states(trajectory, problem, fixed, "--trajectory")
    asked = o.whole_states(explain, problem, fixed, "--explain")
    nodes = o.grid_counts(resolution, problem) if resolution else None if grid else usual_resolution(problem)
    region = largest_efr(problem, grid=counts, at=fixed, resolution=nodes, target=target or None, duration=duration)
    if certify:
        from feasym.solvers.proofs import api as proving

        region = proving.certify(region.problem, region)
    lines, facts = summarise(region)
    if certify:
        more, facts["proof"] = proofs.summary(region)
        lines = [line for line in lines if "not proven" not in line] + more
    facts["explanations"] = [str(region.explain(state)) for state in asked]
    stem = file_stem(
        model,
        "largest",
        grid=grid,
        at=at,
        target=target,
        duration=duration,
        resolution=resolution,
        set=settings,
        certify=certify,
    )
    files = saved(region, out / stem, picture, csv, trajectories=starts)
    report(as_json, lines + facts["explanations"], facts, files)
