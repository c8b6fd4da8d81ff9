"""`feasym check`."""

from pathlib import Path
from typing import Annotated

import typer

from feasym._cli import options as o
from feasym._cli.output import report
from feasym._summaries.proofs import summary
from feasym.symbolic.errors import located


def command(
    path: Annotated[Path, typer.Argument(metavar="FILE", help="A saved proof.")], as_json: o.Json = False
) -> None:
    """Check a saved certificate again, without the search. The status is 1 if it is rejected."""
    from feasym._saving import load_result
    from feasym._summaries.maps import BY_TREND
    from feasym.solvers.feasibility.result import FeasibilityMap
    from feasym.solvers.proofs.api import check

    proof = load_result(path)
    with located(path.name):
        cells = check(proof)
    lines = [f"The certificate holds: {cells:,} cells and runs of {proof.problem.name or 'the model'}."]
    more, facts = summary(proof)
    if isinstance(proof, FeasibilityMap):
        more += ["It covers the proven labels, and no others.", *[BY_TREND] * proof.by_trend]
    report(as_json, lines + more, {"accepted": True, "cells": cells} | facts)
