"""`feasym map`."""

import itertools
from typing import TYPE_CHECKING, Annotated, Any

import typer

from feasym._cli import options as o
from feasym._cli.output import file_stem, report
from feasym._summaries import proofs
from feasym.symbolic.errors import ModelError, located
from feasym.symbolic.mpc_options import OPTIONS

if TYPE_CHECKING:
    from feasym.symbolic.problem import Problem

_MOST_PANELS = 36


@o.with_mpc_options
def command(
    model: o.Model,
    grid: o.GridCounts = None,
    at: o.At = None,
    samples: Annotated[int | None, o.text_option("N", "Quasi-random points in place of a grid, for shares.")] = None,
    *,
    mpc: dict[str, Any],
    policy: o.Policy = None,
    fallback: o.Fallback = None,
    plant: o.TruePlant = None,
    disturbance: o.Disturbance = None,
    target: o.Target = None,
    duration: o.Duration = None,
    max_steps: Annotated[int | None, o.text_option("N", "A run that is still undecided by then is lasting.")] = None,
    closed_loop: Annotated[bool, typer.Option(help="Follow the closed loop, for the EFR.")] = True,
    trajectory: Annotated[list[str] | None, o.text_option("X1,X2,...", "Draw the run from this state.")] = None,
    explain: o.Explain = None,
    largest: Annotated[bool, typer.Option("--largest", help="Outline the largest EFR, and give the share.")] = False,
    tune: Annotated[
        bool, typer.Option("--tune", help="Find the shortest horizon, or a barrier's rate, that reaches --share.")
    ] = False,
    share: Annotated[str | None, o.text_option("0.99|99%", "The share of the largest EFR to tune for.")] = None,
    scheduler: Annotated[str | None, o.text_option("ADDRESS", "Label on the Dask cluster at this address.")] = None,
    certify: o.Certify = False,
    settings: o.Settings = None,
    out: o.Out = o.DEFAULT_OUT,
    picture: o.Format = "png",
    csv: o.Csv = False,
    as_json: o.Json = False,
) -> None:
    """Map where a controller has a solution now (IFR) and for ever (EFR).

    A list for one of the MPC's options, such as --horizon 2,5,10, gives a panel of maps.
    """
    from feasym._cli.cluster import cluster
    from feasym._mapping import feasibility_map
    from feasym._saving import save
    from feasym._storage.checkpoints import Checkpoints
    from feasym._summaries.maps import compare, summarise, tuned
    from feasym.solvers.core.grid import default_view
    from feasym.solvers.core.memories import sliced

    if certify and (target or duration):
        raise ModelError("--certify proves safety for ever; leave out --target and --duration.")
    picture, tune = o.picture_format(picture), tune or share is not None
    problem = o.load(model, settings)
    counts = None if grid is None else o.grid_counts(grid, problem)
    problem, fixed = sliced(problem, o.assignments(at, "--at"), counts)
    if samples is None:
        counts, fixed = default_view(problem, counts, fixed)
    elif grid or largest or tune:
        raise ModelError("--samples takes the place of a grid; leave out --grid, --largest and --tune.")
    relations = {key: value for key, value in mpc.items() if OPTIONS[key].repeats}
    listed = {key: value for key, value in mpc.items() if key not in relations}
    variants = _variants(({"horizon": mpc.get("steps", "1")} if tune and not problem.mpc else {}) | listed)
    controllers = [o.controller_with(problem, policy, fallback, **keys, **relations) for keys in variants]
    if tune and (
        policy or fallback or target or duration or not closed_loop or len(controllers) > 1 or not problem.plant.inputs
    ):
        raise ModelError("--tune needs the endless loop of one MPC; leave out --policy, --fallback, goals and lists.")
    if tune and max_steps is not None:
        raise ModelError("--tune maps with the default budget of steps; leave out --max-steps.")
    wanted, acting, goal = (
        _share(share, problem),
        o.surroundings(problem, plant, disturbance),
        {"target": target, "duration": duration},
    )
    starts = o.whole_states(trajectory, problem, fixed, "--trajectory")
    asked = o.whole_states(explain, problem, fixed, "--explain")
    named: dict[str, Any] = {
        **relations,
        "policy": policy,
        "fallback": fallback,
        "plant": plant,
        "disturbance": disturbance,
        **goal,
    }
    named |= {"grid": grid, "at": at, "samples": samples, "set": settings, "ifr": not closed_loop}
    named |= {"largest": largest, "tune": tune, "share": share, "certify": certify, "max-steps": max_steps}

    reference, tuning = None, None
    if largest or tune:
        from feasym.solvers.loop.surroundings import true_problem
        from feasym.solvers.viability import api

        true = true_problem(problem, acting["plant"])
        given: dict[str, Any] = {key: value for key, value in goal.items() if value}
        reference = api.largest_efr(true, grid=counts, at=fixed, resolution=api.usual_resolution(true), **given)
        tuning = api.tune(problem, wanted, controllers[0], largest=reference, **acting) if tune else None
    with Checkpoints(out) as checkpoint:
        with cluster(scheduler) as executor:
            shared = {**acting, **goal, "grid": counts, "at": fixed, "samples": samples, "closed_loop": closed_loop}
            mapped = (
                feasibility_map(problem, each, executor=executor, checkpoint=checkpoint, max_steps=max_steps, **shared)
                for each in controllers
            )
            regions = [tuning.region] if tuning else list(mapped)
        if certify:
            from feasym.solvers.proofs import api as proving

            regions = [proving.certify(region.problem, region) for region in regions]
        lines, facts = summarise(regions, asked)
        for more, others in map(proofs.summary, regions if certify else ()):
            lines, facts["proofs"] = [*lines, "", *more], [*facts.get("proofs", ()), others]
        extras = [compare(regions, reference)] if reference else []
        for more, others in extras + ([tuned(tuning, wanted)] if tuning else []):
            lines, facts = lines + more, facts | others
        drawn = out / f"{file_stem(model, 'map', **listed, **named)}.{picture}"
        files = [save(regions, drawn, trajectories=starts, largest=reference)]
        for (keys, region), suffix in itertools.product(zip(variants, regions, strict=True), ["npz", "csv"][: 1 + csv]):
            files.append(save(region, out / f"{file_stem(model, 'map', **keys, **named)}.{suffix}"))
    report(as_json, lines, facts, files)


def _share(text: str | None, problem: Problem) -> float:
    text = (text or "0.99").strip()
    with located("--share"):
        share = problem.plant.number(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
        if not 0 < share <= 1:
            raise ModelError(f"got {text}, but it must be above 0 and at most 1, or a percentage such as 95%.")
    return share


def _variants(listed: dict[str, str]) -> list[dict[str, Any]]:
    """Every combination of the listed values."""
    values = [o.items(text) or [text] for text in listed.values()]
    combinations = list(itertools.islice(itertools.product(*values), _MOST_PANELS + 1))
    if len(combinations) > _MOST_PANELS:
        raise ModelError(f"the lists make more than {_MOST_PANELS} maps; shorten them.")
    return [dict(zip(listed, combination, strict=True)) for combination in combinations]
