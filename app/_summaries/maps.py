"""The summary of some maps of one problem."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from feasym._summaries.columns import table
from feasym.solvers.core.arrays import Floats, describe
from feasym.solvers.feasibility.result import FeasibilityMap, Label
from feasym.solvers.feasibility.shares import Share, shares
from feasym.symbolic.problem import Problem

if TYPE_CHECKING:
    from feasym.solvers.viability.result import LargestEFR
    from feasym.solvers.viability.tuning import Tuning


_NOTES = {
    "observed": "endless labels are observed, not proven.",
    "clipped": "runs asked for inputs beyond the bounds, which were cut to them.",
    "between": "endless runs break a constraint between two samples; the more instants --between constrains, the less.",
}


def heading(region: FeasibilityMap, unnamed: str) -> list[str]:
    return [f"{region.problem.name or unnamed}: {extent(region)}", *_in_force(region.problem), ""]


def _in_force(problem: Problem) -> list[str]:
    plant = problem.plant
    bounds = [f"{low:g} <= {name} <= {high:g}" for name, (low, high) in zip(plant.u, plant.bounds, strict=True)]
    bounds += [
        f"{plant.number(u.rate[0]):g} <= {u.name} - prev({u.name}) <= {plant.number(u.rate[1]):g}"
        for u in plant.inputs
        if u.rate
    ]
    values = describe(plant.p, map(float, plant.values.values()))
    return [
        "Constraints in force (a state's window is not one):",
        *(
            [f"  {constraint.name}: {constraint.text()}" for constraint in problem.constraints]
            or ["  none on the states"]
        ),
        *([f"  input bounds: {', '.join(bounds)}"] if bounds else []),
        *([f"  with {values}"] if values else []),
    ]


def extent(region: FeasibilityMap) -> str:
    states, grid = region.problem.plant.x, region.grid
    if grid is None:
        return f"{region.labels.size} points"
    spans = ", ".join(f"{states[i]} from {grid.nodes[i][0]:g} to {grid.nodes[i][-1]:g}" for i in grid.free)
    fixed = describe([states[index] for index in grid.fixed], grid.fixed.values())
    return f"{' x '.join(map(str, grid.shape))} nodes, {spans}" + (f", at {fixed}" if fixed else "")


def summarise(regions: Sequence[FeasibilityMap], asked: Sequence[Floats]) -> tuple[list[str], dict[str, Any]]:
    problem = regions[0].problem
    maps = [_facts(region, asked) for region in regions]
    columns = ["ifr", *(["efr"] if regions[0].closed_loop else []), "unknown"]
    rows = [
        [facts["controller"], *(f"{facts[key]} ({facts[key] / facts['nodes']:.1%})" for key in columns)]
        for facts in maps
    ]
    lines = [
        *heading(regions[0], "Map"),
        *table([["", *(key if key == "unknown" else key.upper() for key in columns)], *rows]),
    ]
    for facts in maps:
        notes = [f"{facts[key]} {text}" for key, text in _NOTES.items() if facts[key]]
        notes += [
            f"The {key.upper()} fills {Share(*share)} of the window (95% interval)."
            for key, share in facts["shares"].items()
        ]
        notes += [f"One of the unknown: {facts['an_unknown']}"] if facts["an_unknown"] else []
        notes += facts["explanations"]
        lines += [f"{facts['controller']}: {note}" if len(maps) > 1 else note for note in notes]
    constraints = {constraint.name: constraint.text() for constraint in problem.constraints}
    return lines, {"model": problem.name, "constraints": constraints, "maps": maps}


def compare(regions: Sequence[FeasibilityMap], largest: "LargestEFR") -> tuple[list[str], dict[str, Any]]:
    """How much of the largest EFR each map reaches."""
    size, unknown = int(largest.efr.sum()), int(largest.unknown.sum())
    shares = [largest.share(region) if region.closed_loop and size else None for region in regions]
    lines = ["", f"The {largest.caption} has {size} of these states" + (f" ({unknown} unknown)." if unknown else ".")]
    lines += [
        f"{region.caption} reaches {share:.2%} of it."
        for region, share in zip(regions, shares, strict=True)
        if share is not None
    ]
    return lines, {"largest": {"efr": size, "unknown": unknown, "shares": shares}}


def tuned(tuning: "Tuning", share: float) -> tuple[list[str], dict[str, Any]]:
    which = "shortest horizon" if tuning.key == "horizon" else "highest barrier rate found"
    facts = {"key": tuning.key, "value": tuning.value, "share": tuning.share, "tried": tuning.tried}
    return [f"The {which} that reaches {100 * share:g}% is {tuning.value:g}."], {"tuned": facts}


def _facts(region: FeasibilityMap, asked: Sequence[Floats]) -> dict[str, Any]:
    counts, unknown = region.counts, np.flatnonzero(region.unknown)
    return {
        "controller": region.caption,
        "nodes": region.labels.size,
        "ifr": int(region.ifr.sum()),
        "efr": counts[Label.ENDLESS] if region.closed_loop else None,
        "unknown": counts[Label.UNKNOWN],
        "an_unknown": str(region.explain(region.columns(unknown[:1])[:, 0])) if len(unknown) else None,
        "observed": int(((region.labels == Label.ENDLESS) & ~region.proven).sum()),
        "clipped": int(region.clipped.sum()),
        "between": 0 if region.between is None else int((region.between & (region.labels == Label.ENDLESS)).sum()),
        "shares": shares(region) if region.grid is None else {},
        "labels": {label.name.lower(): count for label, count in counts.items()},
        "explanations": [str(region.explain(state)) for state in asked],
    }
