"""What is proven of a report's results, and what is only observed."""

from typing import Any

from feasym._cli.proofs import summary
from feasym._report.choice import TITLES
from feasym._report.jobs import Study
from feasym._report.sections import Picture, Section
from feasym.solvers.feasibility.result import FeasibilityMap
from feasym.symbolic.errors import ModelError, SolverError

_BUDGET = 200_000
_SUBJECTS = ("map", "largest", "hjb")
_MEANING = (
    "A proven label rests on algebra or on interval arithmetic. An observed one rests on a search or on a long run, "
    "which is strong evidence but no proof. All of it is about the model, not about the real plant."
)


def proofs(study: Study) -> Section:
    subjects = [job for job in _SUBJECTS if job in study.results]
    if not subjects:
        raise ModelError("there is no map, largest EFR or HJB policy in this report to prove.")
    lines, parts = [], list[Any]([_MEANING])
    for job in subjects:
        try:
            line, more = _map(study, job) if isinstance(study.results[job], FeasibilityMap) else _policy(study)
        except (ModelError, SolverError) as error:
            line, more = "no proof was found", [f"{TITLES[job]}: no proof was found: {error}"]
        lines.append(f"{TITLES[job]}: {line}.")
        parts += more
    return Section(" ".join(lines), parts)


def _map(study: Study, job: str) -> tuple[str, list[Any]]:
    from feasym.solvers.proofs.api import certify

    region = study.results[job]
    if (region.proven | region.unknown).all():
        return "every decided label is proven", []
    proof = certify(region.problem, region, budget=_BUDGET)
    proven, safe = int((proof.efr & proof.proven).sum()), int(proof.efr.sum())
    line = f"{proven:,} of its {safe:,} safe nodes are proven"
    if (proof.proven == region.proven).all():
        return line, [f"{TITLES[job]}: interval arithmetic proved no more than its table shows."]
    sets = summary(proof)[0][-1:] if job == "largest" else []
    return line, [" ".join([f"{TITLES[job]}, after interval arithmetic.", *sets]), *study.shown(job, proof)]


def _policy(study: Study) -> tuple[str, list[Any]]:
    from feasym.solvers.proofs.api import certify

    proof = certify(study.request.problem, study.results["hjb"], budget=_BUDGET)
    line = f"its runs are proven to reach the setpoint from V ≤ {proof.level:.6g}, inside the window"
    return line, [f"{TITLES['hjb']}. {proof}", Picture.of(proof, "The proven region of attraction")]
