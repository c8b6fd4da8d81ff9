"""`feasym map`."""

import itertools
from typing import TYPE_CHECKING, Annotated, Any

import typer

from feasym._cli import options as o
from feasym._cli.output import file_stem, report
from feasym.symbolic.errors import ModelError, located

if TYPE_CHECKING:
    from feasym.symbolic.problem import Problem

_MOST_PANELS = 36


def command(
    model: o.Model,
    grid: o.GridCounts = None,
    at: o.At = None,
    horizon: o.Horizon = None,
    form: o.Form = None,
    steps: o.Steps = None,
    rate: o.Rate = None,
    rows: o.Rows = None,
    weight: o.Weight = None,
    terminal: o.Terminal = None,
    constraints: o.Constraints = None,
    policy: o.Policy = None,
    fallback: o.Fallback = None,
    plant: o.TruePlant = None,
    disturbance: o.Disturbance = None,
    closed_loop: Annotated[bool, typer.Option(help="Follow the closed loop, for the EFR.")] = True,
    trajectory: Annotated[list[str] | None, o.text_option("X1,X2,...", "Draw the run from this state.")] = None,
    explain: Annotated[list[str] | None, o.text_option("X1,X2,...", "Say why this state has its label.")] = None,
    largest: Annotated[bool, typer.Option("--largest", help="Outline the largest EFR, and give the share.")] = False,
    tune: Annotated[
        bool, typer.Option("--tune", help="Find the shortest horizon, or a barrier's rate, that reaches --share.")
    ] = False,
    share: Annotated[str | None, o.text_option("0.99|99%", "The share of the largest EFR to tune for.")] = None,
    settings: o.Settings = None,
    out: o.Out = o.DEFAULT_OUT,
    picture: o.Format = "png",
    csv: o.Csv = False,
    as_json: o.Json = False,
) -> None:
    """Map where a controller has a solution now (IFR) and for ever (EFR).

    A list for one of the MPC's options, such as --horizon 2,5,10, gives a panel of maps.
    """
    from feasym._cli.map_summary import compare, summarise, tuned
    from feasym._saving import save
    from feasym.solvers.core.grid import default_view
    from feasym.solvers.feasibility.explain import whole_state
    from feasym.solvers.feasibility.mapping import feasibility_map

    problem, picture = o.load(model, settings), o.picture_format(picture)
    listed = {"horizon": horizon, "form": form, "steps": steps, "rate": rate, "rows": rows, "weight": weight}
    variants = _variants(listed)
    if (tune or share) and problem.mpc is None and horizon is None:
        variants = _variants(listed | {"horizon": steps or "1"})
    relations = {"terminal": terminal, "constraints": constraints}
    controllers = [o.controller_with(problem, policy, fallback, **keys, **relations) for keys in variants]
    counts, fixed = default_view(
        problem, None if grid is None else o.grid_counts(grid, problem), o.assignments(at, "--at")
    )
    shared: dict[str, Any] = o.surroundings(problem, plant, disturbance) | {
        "grid": counts,
        "at": fixed,
        "closed_loop": closed_loop,
    }
    starts, asked = (
        [whole_state(problem.plant, fixed, o.state(text, problem, option)) for text in texts or ()]
        for option, texts in (("--trajectory", trajectory), ("--explain", explain))
    )
    named: dict[str, Any] = relations | {
        "policy": policy,
        "fallback": fallback,
        "plant": plant,
        "disturbance": disturbance,
    }
    named |= {"grid": grid, "at": at, "set": settings, "ifr": not closed_loop}
    named |= {"largest": largest, "tune": tune, "share": share}
    tune, reference, tuning = tune or share is not None, None, None
    if tune and (policy or fallback or not closed_loop or len(controllers) > 1 or not problem.plant.inputs):
        raise ModelError("--tune needs the closed loop of one MPC; leave out --policy, --fallback and lists.")
    goal = _share(share, problem)

    if largest or tune:
        from feasym.solvers.core.loop import true_problem
        from feasym.solvers.feasibility.largest import api

        true = true_problem(problem, shared["plant"])
        reference = api.largest_efr(true, grid=counts, at=fixed, resolution=api.usual_resolution(true))
        if tune:
            acting = {key: shared[key] for key in ("plant", "disturbance")}
            tuning = api.tune(problem, goal, controllers[0], largest=reference, **acting)
    regions = [tuning.region] if tuning else [feasibility_map(problem, each, **shared) for each in controllers]
    lines, facts = summarise(regions, asked)
    for more, others in ([compare(regions, reference)] if reference else []) + (
        [tuned(tuning, goal)] if tuning else []
    ):
        lines, facts = lines + more, facts | others
    drawn = out / f"{file_stem(model, 'map', **listed, **named)}.{picture}"
    files = [save(regions, drawn, trajectories=starts, largest=reference)]
    for keys, region in zip(variants, regions, strict=True):
        files += [
            save(region, out / f"{file_stem(model, 'map', **keys, **named)}.{suffix}")
            for suffix in ["npz", "csv"][: 1 + csv]
        ]
    report(as_json, lines, facts, files)


def _share(text: str | None, problem: "Problem") -> float:
    text = (text or "0.99").strip()
    with located("--share"):
        share = problem.plant.number(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
        if not 0 < share <= 1:
            raise ModelError(f"got {text}, but it must be above 0 and at most 1, or a percentage such as 95%.")
    return share


def _variants(listed: dict[str, str | None]) -> list[dict[str, Any]]:
    """Every combination of the listed values."""
    values = [[None] if text is None else o.items(text) or [text] for text in listed.values()]
    combinations = list(itertools.islice(itertools.product(*values), _MOST_PANELS + 1))
    if len(combinations) > _MOST_PANELS:
        raise ModelError(f"the lists make more than {_MOST_PANELS} maps; shorten them.")
    return [dict(zip(listed, combination, strict=True)) for combination in combinations]
