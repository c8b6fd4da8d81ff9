"""The summary of some maps of one problem."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from feasym._storage.kinds import is_a
from feasym._summaries.columns import table
from feasym.solvers.core.arrays import Floats, Mask, describe
from feasym.solvers.feasibility.labelling import Label
from feasym.solvers.feasibility.result import FeasibilityMap
from feasym.solvers.feasibility.shares import Share, shares
from feasym.symbolic.errors import ModelError
from feasym.symbolic.mpc import MPC
from feasym.symbolic.problem import Problem
from feasym.symbolic.seams import seam_notes

if TYPE_CHECKING:
    from feasym.solvers.viability.result import LargestEFR
    from feasym.solvers.viability.tuning import Tuning


BY_TREND = "This map predates the rule that endless runs enter an invariant set; make it again."


def heading(region: FeasibilityMap, unnamed: str) -> list[str]:
    title = f"{region.problem.name or unnamed}: {extent(region)}"
    return [title, *[BY_TREND] * region.by_trend, *_in_force(region.problem), ""]


def budget(region: FeasibilityMap) -> str:
    """What a lasting run has lasted."""
    return f"{region.max_steps:,} steps (t = {region.lasted:g})" if region.max_steps else "its budget of steps"


def grazing(region: FeasibilityMap) -> Mask:
    """The runs that break a constraint between two samples, and are not lost."""
    return np.isin(region.labels, [Label.ENDLESS, Label.LASTING]) & (region.between is not None and region.between)


def deepest_graze(region: FeasibilityMap) -> dict[str, Any] | None:
    if region.between_depth is None or not len(nodes := np.flatnonzero(grazing(region))):
        return None
    node, names = nodes[region.between_depth.flat[nodes].argmax()], np.ravel(region.between_constraint)  # type: ignore[arg-type]
    return {
        "constraint": names[node],
        "depth": region.between_depth.flat[node],
        "state": region.columns(node[None])[:, 0],
    }


def graze_notes(region: FeasibilityMap) -> list[str]:
    count = np.count_nonzero(grazing(region))
    note = f"{count} runs graze a constraint between two samples, and keep their labels"
    if deepest := deepest_graze(region):
        start = describe(region.problem.plant.x, deepest["state"])
        note += f". The deepest breaks {deepest['constraint']} by {deepest['depth']:.3g}, from {start}"
    return [f"{note}. The more instants --between constrains, the less."] if count else []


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
    lasting = any(facts["lasting"] for facts in maps)
    columns = ["ifr", *["efr"] * regions[0].closed_loop, *["lasting"] * lasting, "unknown"]
    rows = [
        [facts["controller"], *(f"{facts[key]} ({facts[key] / facts['nodes']:.1%})" for key in columns)]
        for facts in maps
    ]
    lines = [
        *heading(regions[0], "Map"),
        *table([["", *(key.upper() if key in ("ifr", "efr") else key for key in columns)], *rows]),
    ]
    for region, facts in zip(regions, maps, strict=True):
        evidence = "are observed" if region.by_trend else "rest on sets that were checked at samples"
        evidence = "are covered by no certificate, and so observed" if is_a(region, "CertifiedMap") else evidence
        counted = {
            "observed": f"endless labels {evidence}, not proven.",
            "lasting": f"lasting runs kept the constraints for {budget(region)}, with nothing to show that they always "
            "will; --max-steps sets how long.",
            "clipped": "runs asked for inputs beyond the bounds, which were cut to them.",
        }
        notes = [f"{facts[key]} {text}" for key, text in counted.items() if facts[key]] + graze_notes(region)
        notes += [
            f"The {key.upper()} fills {Share(*share)} of the window (95% interval)."
            for key, share in facts["shares"].items()
        ]
        notes += [f"One of the lasting: {facts['a_lasting']}"] if facts["a_lasting"] else []
        notes += [f"One of the unknown: {facts['an_unknown']}"] if facts["an_unknown"] else []
        notes += facts["explanations"]
        lines += [f"{facts['controller']}: {note}" if len(maps) > 1 else note for note in notes]
    lines += seam_notes(problem) if any(isinstance(region.setup.controller, MPC) for region in regions) else []
    constraints = {constraint.name: constraint.text() for constraint in problem.constraints}
    return lines, {"model": problem.name, "constraints": constraints, "maps": maps}


def compare(regions: Sequence[FeasibilityMap], largest: LargestEFR) -> tuple[list[str], dict[str, Any]]:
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


def tuned(tuning: Tuning, share: float) -> tuple[list[str], dict[str, Any]]:
    which = "shortest horizon" if tuning.key == "horizon" else "highest barrier rate found"
    facts = {"key": tuning.key, "value": tuning.value, "share": tuning.share, "tried": tuning.tried}
    return [f"The {which} that reaches {100 * share:g}% is {tuning.value:g}."], {"tuned": facts}


def _one_explained(region: FeasibilityMap, among: Mask) -> str | None:
    with suppress(ModelError):  # a saved map has only the name of a Python controller
        for state in region.columns(np.flatnonzero(among)[:1]).T:
            return str(region.explain(state))
    return None


def _facts(region: FeasibilityMap, asked: Sequence[Floats]) -> dict[str, Any]:
    counts = region.counts
    return {
        "controller": region.caption,
        "nodes": region.labels.size,
        "ifr": int(region.ifr.sum()),
        "efr": counts[Label.ENDLESS] if region.closed_loop else None,
        "unknown": counts[Label.UNKNOWN],
        "an_unknown": _one_explained(region, region.unknown),
        "lasting": counts[Label.LASTING],
        "a_lasting": _one_explained(region, region.lasting),
        "max_steps": region.max_steps,
        "lasted": region.lasted,
        "by_trend": region.by_trend,
        "observed": int(((region.labels == Label.ENDLESS) & ~region.proven).sum()),
        "clipped": int(region.clipped.sum()),
        "between": int(grazing(region).sum()),
        "deepest_between": deepest_graze(region),
        "shares": shares(region) if region.grid is None else {},
        "labels": {label.name.lower(): count for label, count in counts.items()},
        "explanations": [str(region.explain(state)) for state in asked],
    }
