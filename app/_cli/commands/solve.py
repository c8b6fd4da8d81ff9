"""`feasym solve`."""

from feasym._cli import hjb
from feasym._cli import options as o
from feasym._cli.output import file_stem


def command(
    model: o.Model,
    degree: hjb.Degree = None,
    method: hjb.Method = None,
    start: hjb.Start = None,
    gamma: hjb.Gamma = None,
    thresholds: hjb.Thresholds = None,
    settings: o.Settings = None,
    out: o.Out = o.DEFAULT_OUT,
    picture: o.Format = "png",
    as_json: o.Json = False,
) -> None:
    """Find a near-optimal feedback law as a formula, from the HJB equation."""
    from feasym.solvers.hjb.api import solve_hjb

    problem, picture = o.load(model, settings), o.picture_format(picture)
    keys = {"degree": degree, "method": method, "start": start, "gamma": gamma, "thresholds": thresholds}
    solution = solve_hjb(problem, **hjb.arguments(problem, **keys))
    hjb.deliver(solution, out / file_stem(model, "hjb", **keys, set=settings), picture, as_json)
