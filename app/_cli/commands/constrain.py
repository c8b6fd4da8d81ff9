"""`feasym constrain`."""

from typing import Annotated, Any

import typer

from feasym._cli import options as o
from feasym._cli.output import file_stem, report, saved
from feasym.symbolic.errors import ModelError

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
    seed: o.Seed = 0,
    export: Annotated[bool, typer.Option("--export", help="Write the policy and its region test as C too.")] = False,
    out: o.Out = o.DEFAULT_OUT,
    picture: o.Format = "png",
    as_json: o.Json = False,
) -> None:
    """Find an optimal policy that keeps the constraints, and the region where it does."""
    from feasym import _export
    from feasym._summaries.constrained import compared, solved
    from feasym.solvers.constrained.api import compare_constrained, solve_constrained

    problem, picture = o.load(model, settings), o.picture_format(picture)
    methods = [name for text in method or () for name in o.items(text)]
    keys: dict[str, Any] = {"start": start, "grid": grid, "at": at, "resolution": resolution, "rate": rate}
    keys |= {"input_limit": input_limit, "penalty": penalty, "degree": degree, "horizon": horizon}
    named = {"method": methods, "discount": None if discount == 1 else discount, "samples": samples, "seed": seed}
    stem = file_stem(model, "compare" if compare else "constrain", **named, **keys, set=settings)
    result: Any
    if compare:
        if given := [key for key, value in (keys | {"export": export or None}).items() if value is not None]:
            raise ModelError(f"--{given[0].replace('_', '-')} belongs to one method's run; leave it or --compare out.")
        starts = 200 if samples is None else samples
        result = compare_constrained(problem, methods or None, discount=discount, starts=starts, seed=seed)
        lines, facts = compared(result)
    else:
        if len(methods) > 1:
            raise ModelError("--method: several are given; give one, or add --compare.")
        keys |= {key: o.grid_counts(keys[key], problem) for key in ("grid", "resolution") if keys[key]}
        keys |= {"at": o.assignments(at, "--at"), "samples": samples, "seed": seed, "discount": discount}
        result = solve_constrained(problem, method=methods[0] if methods else "policy_iteration", **keys)
        lines, facts = solved(result)
    files = _export.export(result, out / stem, target="c") if export else []
    if export:
        facts["verification"] = _export.verdict(out / stem)
        lines += ["", *facts["verification"]]
    files += saved(result, out / stem, picture)
    report(as_json, lines, {"model": problem.name} | facts, files)
