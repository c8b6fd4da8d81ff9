"""`feasym certify`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from feasym._cli import options as o
from feasym._cli.output import file_stem, report, saved
from feasym._summaries.proofs import summary
from feasym.symbolic.errors import ModelError, located


def command(
    model: Annotated[str, typer.Argument(metavar="MODEL|FILE", help="A model, or a saved map or HJB solution.")],
    lyapunov: Annotated[str | None, o.text_option("EXPRESSION", "Prove a level set of this function.")] = None,
    barrier: Annotated[list[str] | None, o.text_option("RELATION", "Prove or refute this barrier.")] = None,
    policy: Annotated[list[str] | None, o.text_option("EXPRESSION", "The feedback law, one an input.")] = None,
    rate: Annotated[str | None, o.mpc_option("rate")] = None,
    budget: Annotated[str | None, o.text_option("N", "Boxes for a search.  [default: 1e6]")] = None,
    settings: o.Settings = None,
    out: o.Out = o.DEFAULT_OUT,
    picture: o.Format = "png",
    as_json: o.Json = False,
) -> None:
    """Prove a saved result, a Lyapunov function or a barrier function. The status is 1 if a barrier is not proven."""
    from feasym._saving import load_result
    from feasym._summaries.maps import BY_TREND
    from feasym.solvers.feasibility.result import FeasibilityMap
    from feasym.solvers.hjb.result import HjbSolution
    from feasym.solvers.proofs.api import certify
    from feasym.solvers.proofs.results import BarrierVerdict

    picture, is_file = o.picture_format(picture), Path(model).suffix.lower() == ".npz"
    if is_file + bool(lyapunov) + bool(barrier) != 1 or (is_file and settings):
        raise ModelError("give a saved result alone, or a model with either --lyapunov or --barrier.")
    subject: Any = load_result(model) if is_file else barrier or lyapunov
    if is_file and not isinstance(subject, FeasibilityMap | HjbSolution):
        raise ModelError(f"{model} holds nothing to prove; give a saved map, largest EFR or HJB solution.")
    problem = subject.problem if is_file else o.load(model, settings)
    with located("--budget"):
        limit: dict[str, Any] = {} if budget is None else {"budget": problem.plant.number(budget)}
    proof = certify(problem, subject, policy=policy or None, rate=rate, **limit)
    named = {"lyapunov": lyapunov, "barrier": barrier, "policy": policy, "rate": rate, "budget": budget}
    lines, facts = summary(proof)
    lines += [BY_TREND] * (isinstance(proof, FeasibilityMap) and proof.by_trend)
    report(as_json, lines, facts, saved(proof, out / file_stem(model, "proof", **named, set=settings), picture))
    if isinstance(proof, BarrierVerdict) and not proof.valid:
        raise typer.Exit(1)
