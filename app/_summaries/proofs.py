"""The summary of a proof."""

from typing import Any


def summary(proof: Any) -> tuple[list[str], dict[str, Any]]:
    from feasym.solvers.proofs.results import AttractionRegion, BarrierVerdict, CertifiedEFR, tally  # slow to import

    if isinstance(proof, AttractionRegion):
        return [str(proof)], {key: getattr(proof, key) for key in ("level", "window", "residual", "blur", "limit")}
    if isinstance(proof, BarrierVerdict):
        found = {"valid": proof.valid, "counterexample": proof.counterexample, "undecided": len(proof.undecided)}
        return [str(proof)], found
    counts = tally(proof)
    lines = [f"{label}: {each['proven']} proven, {each['observed']} only observed" for label, each in counts.items()]
    facts: dict[str, Any] = {"labels": counts, "unknown": int(proof.unknown.sum()), "lasting": int(proof.lasting.sum())}
    facts["by_trend"] = proof.by_trend
    if isinstance(proof, CertifiedEFR):
        facts["inner"], facts["outer"] = inner, outer = proof.shares
        lines.append(f"The proven inner set takes {inner:.1%} of the window, and the outer set {outer:.1%}.")
    return lines, facts
