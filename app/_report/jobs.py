"""The jobs of a report. Each solves, and says what it found as a section."""

import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import sympy as sp

from feasym._plot.maps import meanings
from feasym._report.equations import equations
from feasym._report.explorer import Explorer
from feasym._report.mathml import formula
from feasym._report.pictures import Picture
from feasym._report.request import Request
from feasym._report.runs import StoredRuns, runs_of
from feasym._report.sections import PageTable, Section, share
from feasym._summaries.maps import BY_TREND, budget, extent, graze_notes
from feasym.solvers.core.grid import Grid
from feasym.solvers.feasibility.labelling import Label
from feasym.solvers.feasibility.mapping import solve_map
from feasym.solvers.feasibility.result import FeasibilityMap
from feasym.solvers.loop.setup import Setup

_REFINING_SECONDS = 15.0


@dataclass
class Study:
    """A request and the jobs named in it, with the results so far by job, and the runs of those that are maps."""

    request: Request
    asked: set[str]
    results: dict[str, Any] = field(default_factory=dict)
    runs: dict[str, StoredRuns] = field(default_factory=dict)

    def shown(self, job: str, region: FeasibilityMap, **options: Any) -> list[Any]:
        """The map to point at, and its counts."""
        if job not in self.runs:
            self.runs[job] = runs_of(region)
        return [Explorer.of(region, self.runs[job], **options), _counts(region)]

    def outline(self) -> dict[str, Any]:
        return {"largest": self.results["largest"]} if "largest" in self.results else {}

    def reach(self, region: FeasibilityMap) -> str:
        """A sentence on how much of the largest EFR the map reaches, if that was found."""
        # A robust set is no yardstick for a map under one disturbance.
        if (largest := self.results.get("largest")) is None or region.problem.plant.w:
            return ""
        part = type(largest).of(largest.safe_set, region.grid, None).share(region)
        return f" That is {share(part, 1)} of the largest EFR." if part >= 0 else ""


def code(study: Study) -> Section:
    from feasym._export.functions import of_problem
    from feasym.codegen.generate import Generated

    generated = (Generated(specification, "numpy") for specification in of_problem(study.request.problem, ""))
    reports = [each.report for each in generated if each.report]
    rows = [(r.name, f"{r.compared:,}", f"{r.skipped:,}", *_worst(r.worst), _lowering(r)) for r in reports]
    head = ("function", "compared", "skipped", "worst error", "its tolerance", "proved exactly")
    method = (
        "Each function of the NumPy export was run at points across the variables' ranges, and its values compared "
        "with a high-precision evaluation of the formulas. A value is skipped where the formula is not defined, or "
        "where rounding may flip a branch. The worst error is the one that used most of its tolerance. The last "
        "column counts the expressions whose translation was also proved by algebra; derivatives are only compared."
    )
    compared = sum(report.compared for report in reports)
    headline = f"All {len(reports)} functions agree with a high-precision reference, on {compared:,} values."
    return Section(headline, [method, PageTable("", head, rows, "counts")])


def controller_map(study: Study) -> Section:
    assert study.request.setup
    study.results["map"] = region = _finest_map(study.request.setup, study.request.grids)
    size, lost = region.labels.size, region.counts[Label.INITIAL]
    headline = f"{region.caption[:1].upper()}{region.caption[1:]}. {_safe(region)}{study.reach(region)}"
    headline += f" At {lost:,} nodes ({share(lost, size)}) it starts well and is lost later." * bool(lost)
    headline += " The model has no constraints, so safe does not mean that a run settles." * (
        not region.problem.constraints
    )
    headline = " ".join([headline, *graze_notes(region)])
    meaning = (
        "The controller has a solution now in its initially feasible region (IFR). In its endlessly feasible region "
        "(EFR) it keeps having one, and keeps the constraints, for ever: its run enters an invariant set. A lasting "
        "run kept them for its whole budget of steps, with nothing to show that it always will."
    )
    if region.labels.shape != study.request.grids[-1].shape:
        meaning += " A finer map would have taken long; --grid asks for one."
    return Section(headline, [meaning, *study.shown("map", region, **study.outline())])


def largest(study: Study) -> Section:
    from feasym._summaries.largest import facets
    from feasym.solvers.viability.api import largest_efr, usual_resolution

    problem, grid = study.request.problem, study.request.grids[-1]
    region = largest_efr(problem, grid=grid.shape, at=study.request.at, resolution=usual_resolution(problem))
    study.results["largest"] = region
    headline = _safe(region, "Whatever the disturbances, some controller" if problem.plant.w else "Some controller")
    meaning = f"The {region.caption} is the most that any controller can reach. The runs apply the safest input"
    meaning += ", with the disturbances at their nominal values." if problem.plant.w else "."
    parts = [meaning, *study.shown("largest", region)]
    if (polytope := region.polytope) is not None and not polytope.empty:
        title = f"{'The exact polytope' if polytope.exact else 'An invariant inner bound'}: {len(polytope.b)} facets"
        parts.append(PageTable(title, (), [_facet(*facet, problem.plant.x) for facet in facets(polytope)], "facets"))
    return Section(headline, parts)


def constrained(study: Study) -> Section:
    from feasym._summaries.constrained import iterates
    from feasym.solvers.constrained.api import solve_constrained

    request = study.request
    solution = solve_constrained(request.problem, grid=request.grids[-1].shape, at=request.at)
    study.results["constrained"] = region = solution.region
    story = iterates(solution)
    picture = Picture.of(solution, "The policy, its value and its iterates")
    parts = [f"{story} Use it only in its region.", *study.shown("constrained", region, **study.outline()), picture]
    return Section(f"{_safe(region)}{study.reach(region)}", parts)


def hjb(study: Study) -> Section:
    from feasym._summaries.hjb import convergence, performance
    from feasym.solvers.hjb.api import solve_hjb

    problem = study.request.problem
    study.results["hjb"] = solution = solve_hjb(problem)
    story = f"This is {'LQR' if solution.method == 'lqr' else f'the {solution.name}'}. {convergence(solution)}"
    formulas = [*zip(problem.plant.u, solution.policy, strict=True), (sp.Symbol(solution.value_name), solution.value)]
    parts: list[Any] = [story, Picture.of(solution, "The value, the policy, its convergence and its test runs")]
    parts.append(equations("The policy and its value, to six digits", formulas))
    return Section(performance(solution), parts)


def consensus(study: Study) -> Section:
    from feasym._summaries.consensus import COLUMNS, rows
    from feasym.solvers.consensus.api import solve_consensus

    solution = solve_consensus(study.request.problem)
    runs = rows(solution, baselines=True)
    when, events = runs[0][2:]
    cost = f"{solution.trajectory.cost:.6g}"
    agreement = "do not reach consensus" if solution.consensus_time is None else f"agree with the leader at t = {when}"
    table = PageTable("", COLUMNS, runs, "counts")
    picture = Picture.of(solution, "The agents' states, errors, inputs and events")
    return Section(f"The followers {agreement}, at a cost of {cost}, with {events} events.", [table, picture])


def _finest_map(setup: Setup, grids: tuple[Grid, ...]) -> FeasibilityMap:
    """The coarsest map is always finished. A finer one is dropped when the time is up."""
    region = solve_map(setup, grids[0])
    watch = partial(_require_time, time.monotonic() + _REFINING_SECONDS)
    with suppress(TimeoutError):
        for grid in grids[1:]:
            region = solve_map(setup, grid, advance=watch)
    return region


def _require_time(deadline: float, _: int) -> None:
    if time.monotonic() > deadline:
        raise TimeoutError


def _safe(region: FeasibilityMap, subject: str = "It") -> str:
    safe, observed = int(region.efr.sum()), int((region.efr & ~region.proven).sum())
    evidence = "" if not safe else " (proven)" if not observed else " (checked at samples, not proven)"
    unknown = f", with {region.unknown.sum():,} unknown" * bool(region.unknown.any())
    nodes = "the nodes of one slice" if region.at else "the nodes"
    text = f"{subject} is safe for ever from {share(safe, region.labels.size)} of {nodes}{evidence}{unknown}."
    if lasting := int(region.lasting.sum()):
        text += f" Another {share(lasting, region.labels.size)} are lasting: safe for {budget(region)}."
    return f"{text} {BY_TREND}" if region.by_trend else text


def _counts(region: FeasibilityMap) -> PageTable:
    rows = []
    for label, meaning in (meanings([region]) | {Label.ENDLESS: "safe for ever"}).items():
        if count := region.counts[label]:
            proven = int(region.proven[region.labels == label].sum())
            evidence = ("", "") if label in (Label.UNKNOWN, Label.LASTING) else (f"{proven:,}", f"{count - proven:,}")
            rows.append((meaning, f"{count:,}", share(count, region.labels.size), *evidence))
    return PageTable(extent(region), ("label", "nodes", "share", "proven", "only observed"), rows, "counts")


def _facet(normal: Any, limit: float, states: tuple[sp.Symbol, ...]) -> tuple[str, ...]:
    *weights, bound = (sp.Rational(f"{value:.6g}") for value in (*normal, limit))
    return formula(sp.Add(*(weight * x for weight, x in zip(weights, states, strict=True)))), "≤", formula(bound)


def _worst(worst: Any) -> tuple[str, str]:
    return (f"{worst.error:.2g}", f"{worst.tolerance:.2g}") if worst and worst.error else ("0", "")


def _lowering(report: Any) -> str:
    return "" if report.order else f"{sum(report.proved)} of {len(report.proved)}"
