"""`feasym constrain`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from feasym._cli import options as o
from feasym._cli.output import file_stem, report, table
from feasym.symbolic.errors import ModelError

if TYPE_CHECKING:
    from feasym.solvers.constrained.comparison import Comparison
    from feasym.solvers.constrained.result import ConstrainedSolution

_METHODS = "policy_iteration (the default), value_iteration, scenery, penalty, lagrange or descent."
_LIMITS = "Direct: tanh (the default), sigmoid, arctan, softsign, or an exterior or interior penalty."


def command(
    model: o.Model,
    method: Annotated[list[str] | None, o.text_option("NAME", _METHODS)] = None,
    compare: Annotated[bool, typer.Option("--compare", help="Compare the methods and the model's MPC.")] = False,
    settings: o.Settings = None,
    discount: Annotated[float, typer.Option(metavar="NUMBER", help="The weight of each later step.")] = 1.0,
    start: Annotated[list[str] | None, o.text_option("EXPRESSION", "The first policy, one an input.")] = None,
    grid: o.GridCounts = None,
    at: o.At = None,
    resolution: Annotated[str | None, o.text_option("N[,N...]", "Indirect: the tables' nodes a state.")] = None,
    input_limit: Annotated[str | None, o.text_option("NAME", _LIMITS)] = None,
    penalty: Annotated[str | None, o.text_option("exterior|interior", "The penalty method's penalty.")] = None,
    rate: Annotated[float | None, o.text_option("NUMBER", "Direct: use barrier rows with this rate.")] = None,
    degree: Annotated[int | None, o.text_option("N", "Direct: the policy's degree.")] = None,
    horizon: Annotated[int | None, o.text_option("N", "Direct: the steps of a training run.")] = None,
    samples: Annotated[int | None, o.text_option("N", "Direct: training starts. With --compare: test starts.")] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="The seed of the sampled starts.")] = 0,
    export: Annotated[bool, typer.Option("--export", help="Write the policy and its region test as C too.")] = False,
    out: o.Out = o.DEFAULT_OUT,
    picture: o.Format = "png",
    as_json: o.Json = False,
) -> None:
    """Find an optimal policy that keeps the constraints, and the region where it does."""
    from feasym import _export
    from feasym._saving import save
    from feasym.solvers.constrained.api import compare_constrained, solve_constrained

    problem, picture = o.load(model, settings), o.picture_format(picture)
    methods = [name for text in method or () for name in o.items(text)]
    keys: dict[str, Any] = {"start": start, "grid": grid, "at": at, "resolution": resolution, "rate": rate}
    keys |= {"input_limit": input_limit, "penalty": penalty, "degree": degree, "horizon": horizon}
    named = {"method": methods, "discount": None if discount == 1 else discount, "samples": samples, "seed": seed}
    stem = file_stem(model, "compare" if compare else "constrain", **named, **keys, set=settings)
    result: Comparison | ConstrainedSolution
    if compare:
        if given := [key for key, value in (keys | {"export": export or None}).items() if value is not None]:
            raise ModelError(f"--{given[0].replace('_', '-')} belongs to one method's run; leave it or --compare out.")
        starts = 200 if samples is None else samples
        result = compare_constrained(problem, methods or None, discount=discount, starts=starts, seed=seed)
        lines, facts = _compared(result)
    else:
        if len(methods) > 1:
            raise ModelError("--method: several are given; give one, or add --compare.")
        keys |= {key: o.grid_counts(keys[key], problem) for key in ("grid", "resolution") if keys[key]}
        keys |= {"at": o.assignments(at, "--at"), "samples": samples, "seed": seed, "discount": discount}
        result = solve_constrained(problem, method=methods[0] if methods else "policy_iteration", **keys)
        lines, facts = _solved(result)
    files = _export.export(result, out / stem, target="c") if export else []
    files += [save(result, out / f"{stem}.{suffix}") for suffix in (picture, "npz")]
    report(as_json, lines, {"model": problem.name} | facts, files)


def _solved(solution: "ConstrainedSolution") -> tuple[list[str], dict[str, Any]]:
    from feasym._cli.map_summary import extent, in_force

    region, history = solution.region, solution.history
    inside, unknown, size = int(region.efr.sum()), int(region.unknown.sum()), region.labels.size
    lines = [
        f"{solution.problem.name or 'Constrained policy'}: {extent(region)}",
        *in_force(solution.problem),
        "",
        f"The {solution.name} took {len(history.cost)} iterates. Its mean cost is {history.cost[-1]:.6g}.",
        f"Its region has {inside} nodes ({inside / size:.1%}); {unknown} are unknown. Use it only there.",
    ]
    curves = {"cost": history.cost, "violation": history.violation, "region": history.region}
    return lines, {"method": solution.method, "nodes": size, "efr": inside, "unknown": unknown, "history": curves}


def _compared(comparison: "Comparison") -> tuple[list[str], dict[str, Any]]:
    columns = comparison.names, comparison.share, comparison.cost, comparison.violations, comparison.step_time
    entries = list(zip(*columns, strict=True))
    rows = [(name, f"{s:.1%}", f"{c:.6g}", str(v), f"{1e6 * t:.2f}") for name, s, c, v, t in entries]
    starts, common = len(comparison.starts), int(comparison.common.sum())
    lines = [
        f"{comparison.problem.name or 'Comparison'}: {starts} starts in the largest EFR",
        "",
        *table([("method", "region", "cost", "violations", "µs a step"), *rows]),
        "",
        f"The cost is the mean over the {common} starts that are in every region.",
        *comparison.failures,
    ]
    keys = ("method", "share", "cost", "violations", "step_time")
    methods = [dict(zip(keys, entry, strict=True)) for entry in entries]
    return lines, {"starts": starts, "common": common, "methods": methods, "failures": comparison.failures}
