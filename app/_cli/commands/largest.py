"""`feasym largest`."""

import re
from typing import TYPE_CHECKING, Annotated, Any

from feasym._cli import options as o
from feasym._cli import proofs
from feasym._cli.output import file_stem, report

if TYPE_CHECKING:
    from feasym.solvers.core.polytope import Polytope
    from feasym.solvers.feasibility.largest.result import LargestEFR

_MOST_ROWS_SHOWN = 20
Resolution = Annotated[str | None, o.text_option("N[,N...]", "Nodes for each state of a nonlinear plant's margin.")]


def command(
    model: o.Model,
    settings: o.Settings = None,
    grid: o.GridCounts = None,
    at: o.At = None,
    target: o.Target = None,
    duration: o.Duration = None,
    trajectory: Annotated[list[str] | None, o.text_option("X1,X2,...", "Draw the safest run from this state.")] = None,
    explain: Annotated[list[str] | None, o.text_option("X1,X2,...", "Say why this state has its label.")] = None,
    out: o.Out = o.DEFAULT_OUT,
    picture: o.Format = "png",
    csv: o.Csv = False,
    resolution: Resolution = None,
    certify: proofs.Certify = False,
    as_json: o.Json = False,
) -> None:
    """Find where any controller could keep the constraints for ever: the largest EFR."""
    from feasym._saving import save
    from feasym.solvers.core.grid import default_view
    from feasym.solvers.core.memories import sliced
    from feasym.solvers.feasibility.explain import whole_state
    from feasym.solvers.feasibility.largest.api import largest_efr, usual_resolution

    problem, picture = o.load(model, settings), o.picture_format(picture)
    given = None if grid is None else o.grid_counts(grid, problem)
    problem, fixed = sliced(problem, o.assignments(at, "--at"), given)
    counts, fixed = default_view(problem, given, fixed)
    starts, asked = (
        [whole_state(problem.plant, fixed, o.state(text, problem, option)) for text in texts or ()]
        for option, texts in (("--trajectory", trajectory), ("--explain", explain))
    )
    nodes = o.grid_counts(resolution, problem) if resolution else None if grid else usual_resolution(problem)
    region = largest_efr(problem, grid=counts, at=fixed, resolution=nodes, target=target or None, duration=duration)
    if certify:
        from feasym.solvers.proofs import api as proving

        region = proving.certify(region.problem, region)
    lines, facts = _summarise(region)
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
    files = [save(region, out / f"{stem}.{picture}", trajectories=starts)]
    files += [save(region, out / f"{stem}.{suffix}") for suffix in ["npz", "csv"][: 1 + csv]]
    report(as_json, lines + facts["explanations"], facts, files)


def _summarise(region: "LargestEFR") -> tuple[list[str], dict[str, Any]]:
    from feasym._cli.map_summary import extent, in_force

    problem, size = region.problem, region.labels.size
    inside, unknown = int(region.efr.sum()), int(region.unknown.sum())
    lines = [
        f"{problem.name or 'Largest EFR'}: {extent(region)}",
        *in_force(problem),
        "",
        f"The {region.caption} has {inside} nodes ({inside / size:.1%}); {unknown} are unknown.",
    ]
    labels = {label.name.lower(): count for label, count in region.counts.items()}
    facts = {"model": problem.name, "nodes": size, "efr": inside, "unknown": unknown, "labels": labels}
    if region.polytope is None and hasattr(region.safe_set, "sure"):
        return [*lines, "The labels rest on one polytope for each number of steps; the decided ones are proven."], facts
    if (polytope := region.polytope) is None:
        return [*lines, "The labels rest on a grid and on runs of the safest input; they are not proven."], facts
    shape = {"A": polytope.A, "b": polytope.b, "exact": polytope.exact, "empty": polytope.empty}
    if len(problem.plant.states) <= 6:
        shape |= {"volume": polytope.volume, "vertices": polytope.vertices, "rays": polytope.rays}
    return lines + _described(polytope, region, shape.get("volume")), facts | {"polytope": shape}


def _described(polytope: "Polytope", region: "LargestEFR", volume: Any) -> list[str]:
    what = "The exact polytope" if polytope.exact else "The recursion does not end. An invariant inner bound"
    if polytope.empty:
        return [f"{what} is empty."]
    size = "is flat" if polytope.flat else "is unbounded" if not polytope.bounded else ""
    size = size or ("is bounded" if volume is None else f"a volume of {volume:.6g}")
    names = region.problem.plant.x
    lines = [f"{what} has {len(polytope.b)} facets and {size}."]
    for normal, limit in zip(polytope.A, polytope.b, strict=True) if len(polytope.b) <= _MOST_ROWS_SHOWN else ():
        used = abs(normal * polytope.scale) > 1e-9
        unit = abs(normal[used][0])
        terms = " + ".join(f"{a / unit:.6g} {x}" for a, x, on in zip(normal, names, used, strict=True) if on)
        terms = re.sub(r"(^|[ -])1 ", r"\1", terms)
        lines.append(f"  {terms.replace('+ -', '- ')} <= {0 if abs(limit) < 1e-12 else limit / unit:.6g}")
    return lines
