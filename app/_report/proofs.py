"""What is proven of a report's results, and what is only observed."""

from typing import Any

from feasym._report.choice import TITLES
from feasym._report.jobs import Study
from feasym._report.pictures import Picture
from feasym._report.sections import Section
from feasym._storage.kinds import is_a
from feasym.solvers.core.model import lowered
from feasym.solvers.feasibility.result import FeasibilityMap
from feasym.symbolic.errors import ModelError, SolverError
from feasym.symbolic.problem import Problem

_MOST_BOXES, _FEWEST_BOXES = 200_000, 10_000
_OPERATIONS = 2_000_000  # boxes times the operations of one step
_MOST_QUICK_STATES = 2
_SUBJECTS = ("map", "largest", "constrained", "hjb")
_MEANING = (
    "A proven label rests on algebra or on interval arithmetic. An observed one rests on a search, or on an "
    "invariant set that was checked at samples: strong evidence, but no proof. All of it is about the model, not "
    "about the real plant."
)


def proofs(study: Study) -> Section:
    subjects = [job for job in _SUBJECTS if job in study.results]
    if not subjects:
        raise ModelError("this report has no map or policy to prove.")
    problem = study.request.problem
    boxes = _MOST_BOXES if subjects == ["hjb"] else _affordable_boxes(problem)
    search = bool(study.asked) or (len(problem.plant.x) <= _MOST_QUICK_STATES and boxes >= _FEWEST_BOXES)
    lines, parts = [], list[Any]([_MEANING])
    for job in subjects:
        result = proof = study.results[job]
        if search and _has_more_to_prove(job, result):
            try:
                proof = _certified(result, max(boxes, _FEWEST_BOXES))
                parts += _evidence(study, job, proof)
            except (ModelError, SolverError) as error:
                parts.append(f"{TITLES[job]}: no proof was found; {error}")
        lines.append(f"{TITLES[job]}: {_verdict(proof, result)}.")
    if not search and any(_has_more_to_prove(job, study.results[job]) for job in subjects):
        lines.append("Interval proofs are slow on this model, and were left out; --jobs all tries them.")
    return Section(" ".join(lines), parts)


def _affordable_boxes(problem: Problem) -> int:
    """A box costs as much as a step, and that can hold hundreds of RK4 stages."""
    model = lowered(problem)
    step, repeats = (model.f, 1) if problem.plant.dt is None else (model.substep, model.sampling[1])
    return min(_OPERATIONS // (repeats * model.function(step).n_instructions()), _MOST_BOXES)


def _has_more_to_prove(job: str, result: Any) -> bool:
    """Interval arithmetic cannot follow a constrained policy's tables."""
    return job == "hjb" or (job != "constrained" and not (result.proven | result.unknown).all())


def _certified(result: Any, boxes: int) -> Any:
    from feasym.solvers.proofs.api import certify  # slow to import, and linear models do without

    return certify(result.problem, result, budget=boxes)


def _verdict(proof: Any, result: Any) -> str:
    if is_a(proof, "AttractionRegion"):
        return f"its runs are proven to reach the setpoint from V ≤ {proof.level:.6g}, inside the window"
    if not isinstance(proof, FeasibilityMap):
        return "it is only tested on runs"
    proven = proof.proven | (result.proven & (result.labels == proof.labels))  # the map has proofs of its own
    if (proven | proof.unknown).all():
        return "every decided label is proven"
    return f"proven at {(proof.efr & proven).sum():,} of its {proof.efr.sum():,} safe nodes"


def _evidence(study: Study, job: str, proof: Any) -> list[Any]:
    if is_a(proof, "AttractionRegion"):
        return [f"{TITLES[job]}. {proof}", Picture.of(proof, "The proven region of attraction")]
    if not (proof.proven & ~study.results[job].proven).any():
        return [f"{TITLES[job]}: interval arithmetic proved no more than its table shows."]
    story = f"{TITLES[job]}, after interval arithmetic. Here only the labels that a certificate covers count as proven."
    if is_a(proof, "CertifiedEFR"):
        inner, outer = proof.shares
        story += f" The set is proven to take at least {inner:.1%} of the window, and at most {outer:.1%}."
    return [story, *study.shown(job, proof)]
