"""`feasym solve`."""

from pathlib import Path

from feasym._cli import hjb
from feasym._cli import options as o
from feasym._cli.output import file_stem, report, saved
from feasym._summaries import proofs


def command(
    model: o.Model,
    degree: hjb.Degree = None,
    method: hjb.Method = None,
    start: hjb.Start = None,
    gamma: hjb.Gamma = None,
    thresholds: hjb.Thresholds = None,
    certify: o.Certify = False,
    settings: o.Settings = None,
    out: o.Out = o.DEFAULT_OUT,
    picture: o.Format = "png",
    as_json: o.Json = False,
) -> None:
    """Find a near-optimal feedback law as a formula, from the HJB equation."""
    from feasym._summaries.hjb import summary
    from feasym.solvers.hjb.api import solve_hjb

    problem, picture = o.load(model, settings), o.picture_format(picture)
    keys = {"degree": degree, "method": method, "start": start, "gamma": gamma, "thresholds": thresholds}
    solution = solve_hjb(problem, **hjb.arguments(problem, **keys))
    stem = out / file_stem(model, "hjb", **keys, set=settings)
    (lines, facts), files = summary(solution, as_json), hjb.written(solution, stem, picture)
    try:
        if certify:
            from feasym.solvers.proofs import api

            proof = api.certify(problem, solution)
            proven, facts["proof"] = proofs.summary(proof)
            lines += ["", *proven]
            files += saved(proof, Path(f"{stem}-proof"), picture)
    finally:  # the solution stands even if no proof is found
        report(as_json, lines, facts, files)
