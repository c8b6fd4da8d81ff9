"""`feasym simulate`."""

from typing import Annotated, Any

from feasym._cli import options as o
from feasym._cli.output import file_stem, report, saved
from feasym.symbolic.errors import SolverError

_DEFAULT_STEPS = 100


@o.with_mpc_options
def command(
    model: o.Model,
    x0: Annotated[
        str | None, o.text_option("X1,X2,...", "The starting state.  [default: the middle of the window]", "--x0")
    ] = None,
    duration: Annotated[
        str | None, o.text_option("TIME", f"How long to run.  [default: {_DEFAULT_STEPS} steps]")
    ] = None,
    *,
    mpc: dict[str, Any],
    policy: o.Policy = None,
    fallback: o.Fallback = None,
    plant: o.TruePlant = None,
    disturbance: o.Disturbance = None,
    signal: Annotated[list[str] | None, o.text_option("NAME=EXPRESSION", "A signal as an expression of t.")] = None,
    settings: o.Settings = None,
    out: o.Out = o.DEFAULT_OUT,
    picture: o.Format = "png",
    as_json: o.Json = False,
) -> None:
    """Run the closed loop from one state. It stops, with status 1, where the MPC has no solution."""
    from feasym._storage.kinds import saved_fields
    from feasym._summaries.runs import run_lines
    from feasym.solvers.loop.simulation import simulate

    problem, picture = o.load(model, settings), o.picture_format(picture)
    controller = o.controller_with(problem, policy, fallback, **mpc)
    middle = {
        x: mean
        for index, (x, mean) in enumerate(zip(problem.plant.x, problem.plant.window.mean(1), strict=True))
        if index not in problem.plant.held
    }
    run = simulate(
        problem,
        controller,
        middle if x0 is None else o.state(x0, problem, "--x0"),
        duration or _DEFAULT_STEPS * (problem.plant.dt or 0.1),
        signals=o.assignments(signal, "--signal") or None,
        on_failure="stop",
        **o.surroundings(problem, plant, disturbance),
    )
    named = {"policy": policy, "fallback": fallback, "plant": plant, "disturbance": disturbance, "signal": signal}
    stem = file_stem(model, "run", x0=x0, duration=duration, **mpc, **named, set=settings)
    files = saved(run, out / stem, picture, csv=True)
    facts = {key: value for key, value in saved_fields(run).items() if key not in ("problem", "t", "x", "u")}
    report(as_json, run_lines(run), {"model": problem.name, "time": run.t[-1], "state": run.x[-1]} | facts, files)
    if run.reason:
        raise SolverError(f"The run {run.reason}.")
