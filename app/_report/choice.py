"""Which jobs a report runs: those that the model supports, less the slow ones that nobody asked for."""

from collections.abc import Iterable

from feasym._report.request import Request
from feasym.solvers.core.affine import is_polyhedral
from feasym.solvers.core.model import lowered
from feasym.symbolic.errors import choice, located
from feasym.symbolic.problem import Problem

TITLES = {
    "map": "Map of the controller",
    "largest": "Largest EFR",
    "constrained": "Constrained policy",
    "hjb": "HJB policy",
    "consensus": "Consensus network",
    "proofs": "What is proven",
    "code": "Generated code",
}


def job_names(given: str | Iterable[str] | None, option: str) -> set[str]:
    with located(option):
        words = given.split(",") if isinstance(given, str) else given or ()
        names = {choice(word, [*TITLES, "all"]) for word in words}
    return set(TITLES) if "all" in names else names


def obstacle(job: str, request: Request) -> str | None:
    """Why the model does not support the job, as far as its tables tell."""
    problem, plant = request.problem, request.problem.plant
    single = [
        (not plant.dynamics, "the model has no dynamics"),
        (problem.network is not None, "the model is a network"),
        (plant.kind == "caputo", "a Caputo plant remembers its past"),
    ]
    steered = [*single, (not plant.inputs, "the model has no inputs")]
    optimal = [*steered, (problem.cost.stage == 0, "the model has no stage cost")]
    unconstrained = (not problem.constraints, "the model has no constraints")
    reasons = {
        "map": [*single, (request.setup is None, "the model has no MPC, and no horizon or policy was given")],
        "largest": [*steered, unconstrained],
        "constrained": [
            *optimal,
            (plant.dt is None, "the model has no sampling time"),
            (bool(plant.disturbances), "these policies are not robust to disturbances"),
        ],
        "hjb": [
            *optimal,
            (plant.kind == "discrete", "the plant is discrete"),
            (bool(problem.constraints), "it keeps only the inputs' bounds, and the model has constraints"),
        ],
        "consensus": [(problem.network is None, "the model has no network")],
    }
    return next((reason for holds, reason in reasons.get(job, ()) if holds), None)


def is_slow(job: str, problem: Problem) -> bool:
    """Whether the job can take minutes at this number of states."""
    most = {"constrained": 2, "hjb": 6}.get(job)
    if job == "largest":
        most = 6 if is_polyhedral(lowered(problem)) else 3
    return most is not None and len(problem.plant.states) > most
