"""`feasym export`."""

from typing import TYPE_CHECKING, Annotated, Any

from feasym._cli import options as o
from feasym._cli.output import file_stem, report
from feasym.symbolic.errors import ModelError, choice, located

if TYPE_CHECKING:
    from feasym.symbolic.problem import Problem

What = Annotated[str, o.text_option("model|mpc|largest|filter", "What to export.  [default: model]")]
Target = Annotated[
    str | None,
    o.text_option("numpy|casadi|c", "The language.  [default: numpy for a model, casadi for an MPC, else c]"),
]


@o.with_mpc_options
def command(
    model: o.Model,
    what: What = "model",
    target: Target = None,
    settings: o.Settings = None,
    *,
    mpc: dict[str, Any],
    resolution: o.Resolution = None,
    out: o.Out = o.DEFAULT_OUT,
    as_json: o.Json = False,
) -> None:
    """Write the model's functions, its MPC, its largest EFR or a safety filter as verified, stand-alone files."""
    from feasym._export import export, verdict

    with located("--what"):
        what = choice(what, ("model", "mpc", "largest", "filter"))
    targets = {"model": ("numpy", "casadi", "c"), "mpc": ("casadi", "c")}.get(what, ("c",))
    with located("--target"):
        target = choice(target or targets[0], targets)
    if what != "mpc" and mpc:
        raise ModelError(f"{o.flag(next(iter(mpc)))} sets the MPC; add --what mpc, or leave it out.")
    if resolution and what in ("model", "mpc"):
        raise ModelError("--resolution belongs to a largest EFR; add --what largest or filter, or leave it out.")
    problem = o.load(model, settings)
    stem = file_stem(
        model, "export" if what == "model" else what, target=target, **mpc, resolution=resolution, set=settings
    )
    files = export(_subject(problem, what, resolution, mpc), out / stem, target=target)
    checked = verdict(out / stem)
    report(as_json, [problem.name or model, *checked], {"model": problem.name, "verification": checked}, files)


def _subject(problem: Problem, what: str, resolution: str | None, keys: dict[str, Any]) -> Any:
    if what == "model":
        return problem
    if what == "mpc":
        from feasym.solvers.loop.running_controller import controller

        if problem.mpc is None and "horizon" not in keys:
            raise ModelError("[mpc]: the model has none; add the table with a horizon, or give --horizon.")
        return controller(problem, o.mpc_with(problem, **keys))
    from feasym.solvers.core.grid import default_view
    from feasym.solvers.viability.api import largest_efr, usual_resolution
    from feasym.solvers.viability.filter.api import safety_filter

    nodes = o.grid_counts(resolution, problem) if resolution else usual_resolution(problem)
    region = largest_efr(problem, grid=3, at=default_view(problem, None, {})[1], resolution=nodes)
    return region if what == "largest" else safety_filter(problem, region)
