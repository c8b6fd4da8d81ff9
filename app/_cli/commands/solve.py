"""`feasym solve`."""

import io
import json
from contextlib import nullcontext, redirect_stdout
from pathlib import Path

from feasym._cli import hjb, proofs
from feasym._cli import options as o
from feasym._cli.output import file_stem, report


def command(
    model: o.Model,
    degree: hjb.Degree = None,
    method: hjb.Method = None,
    start: hjb.Start = None,
    gamma: hjb.Gamma = None,
    thresholds: hjb.Thresholds = None,
    certify: proofs.Certify = False,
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
    stem = out / file_stem(model, "hjb", **keys, set=settings)
    if not certify:
        hjb.deliver(solution, stem, picture, as_json)
        return
    from feasym.solvers.proofs import api

    # The solution is kept even if no proof is found. JSON must stay one object.
    with redirect_stdout(io.StringIO()) if as_json else nullcontext() as printed:
        hjb.deliver(solution, stem, picture, as_json)
    facts = json.loads(printed.getvalue()) if printed else {"files": []}
    proof = api.certify(problem, solution)
    (lines, facts["proof"]), files = proofs.summary(proof), proofs.written(proof, Path(f"{stem}-proof"), picture)
    report(as_json, ["", *lines], facts, [*facts["files"], *files])
