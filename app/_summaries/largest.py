"""The summary of a largest EFR."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from feasym._summaries.maps import heading
from feasym.solvers.core.arrays import Floats
from feasym.solvers.core.polytope import Polytope
from feasym.solvers.viability.goal_polytopes import GoalPolytopes
from feasym.solvers.viability.predictive.result import PlannedEFR
from feasym.solvers.viability.result import LargestEFR

_MOST_FACETS = 20
_ON_RUNS = "The labels rest on a grid and on runs of the safest input; they are not proven."
_ON_BOUNDS = "A node is inside where it is led into a set that interval bounds verify. Lost labels are not proven."


def summarise(region: LargestEFR) -> tuple[list[str], dict[str, Any]]:
    problem, size = region.problem, region.labels.size
    inside, unknown = int(region.efr.sum()), int(region.unknown.sum())
    lines = [
        *heading(region, "Largest EFR"),
        f"The {region.caption} has {inside} nodes ({inside / size:.1%}); {unknown} are unknown.",
    ]
    labels = {label.name.lower(): count for label, count in region.counts.items()}
    facts = {"model": problem.name, "nodes": size, "efr": inside, "unknown": unknown, "labels": labels}
    if region.polytope is None and isinstance(region.safe_set, GoalPolytopes):
        return [*lines, "The labels rest on one polytope for each number of steps; the decided ones are proven."], facts
    if isinstance(region, PlannedEFR):
        basis = "A node is inside where a plan reaches a verified invariant set, and lost where intervals prove that."
        return [*lines, basis], facts
    if (polytope := region.polytope) is None:
        return [*lines, _ON_RUNS if region.setup.goal else _ON_BOUNDS], facts
    shape = {"A": polytope.A, "b": polytope.b, "exact": polytope.exact, "empty": polytope.empty}
    if len(problem.plant.states) <= 6:
        shape |= {"volume": polytope.volume, "vertices": polytope.vertices, "rays": polytope.rays}
    return lines + _described(polytope, region, shape.get("volume")), facts | {"polytope": shape}


def facets(polytope: Polytope) -> Iterator[tuple[Floats, float]]:
    """The rows without their round-off, each with a first weight of ±1. None if they are too many to read."""
    for normal, limit in zip(polytope.A, polytope.b, strict=True) if len(polytope.b) <= _MOST_FACETS else ():
        used = abs(normal * polytope.scale) > 1e-9
        unit = abs(normal[used][0])
        yield np.where(used, normal / unit, 0.0), 0.0 if abs(limit) < 1e-12 else limit / unit


def _described(polytope: Polytope, region: LargestEFR, volume: Any) -> list[str]:
    what = "The exact polytope" if polytope.exact else "The recursion does not end. An invariant inner bound"
    if polytope.empty:
        return [f"{what} is empty."]
    size = "is flat" if polytope.flat else "is unbounded" if not polytope.bounded else ""
    size = size or ("is bounded" if volume is None else f"a volume of {volume:.6g}")
    names = region.problem.plant.x
    lines = [f"{what} has {len(polytope.b)} facets and {size}."]
    for weights, bound in facets(polytope):
        terms = " + ".join(f"{weight:.6g} {x}" for weight, x in zip(weights, names, strict=True) if weight)
        terms = re.sub(r"(^|[ -])1 ", r"\1", terms)
        lines.append(f"  {terms.replace('+ -', '- ')} <= {bound:.6g}")
    return lines
