"""What the commands that prove share: the option, and the summary of a proof."""

from pathlib import Path
from typing import Annotated, Any

import typer

Certify = Annotated[bool, typer.Option("--certify", help="Prove what interval arithmetic can, with a certificate.")]


def summary(proof: Any) -> tuple[list[str], dict[str, Any]]:
    from feasym.solvers.proofs.results import AttractionRegion, BarrierVerdict, CertifiedEFR, tally

    if isinstance(proof, AttractionRegion):
        return [str(proof)], {key: getattr(proof, key) for key in ("level", "window", "residual", "blur", "limit")}
    if isinstance(proof, BarrierVerdict):
        found = {"valid": proof.valid, "counterexample": proof.counterexample, "undecided": len(proof.undecided)}
        return [str(proof)], found
    counts = tally(proof)
    lines = [f"{label}: {each['proven']} proven, {each['observed']} only observed" for label, each in counts.items()]
    facts: dict[str, Any] = {"labels": counts, "unknown": int(proof.unknown.sum())}
    if isinstance(proof, CertifiedEFR):
        facts["inner"], facts["outer"] = inner, outer = proof.shares
        lines.append(f"The proven inner set takes {inner:.1%} of the window, and the outer set {outer:.1%}.")
    return lines, facts


def written(proof: Any, stem: Path, picture: str) -> list[Path]:
    from feasym._saving import save

    return [save(proof, f"{stem}.{suffix}") for suffix in (picture, "npz")]
