"""The summary of a proof."""

from typing import Any


def summary(proof: Any) -> tuple[list[str], dict[str, Any]]:
    # slow to import
    from feasym.solvers.proofs.results import AttractionRegion, BarrierVerdict, CertifiedEFR, shortfalls, tally

    if isinstance(proof, AttractionRegion):
        return [str(proof)], {key: getattr(proof, key) for key in ("level", "window", "residual", "blur", "limit")}
    if isinstance(proof, BarrierVerdict):
        found = {"valid": proof.valid, "counterexample": proof.counterexample, "undecided": len(proof.undecided)}
        return [str(proof)], found | {"empty": proof.empty}
    counts = tally(proof)
    lines = [f"{label}: {each['proven']} proven, {each['observed']} only observed" for label, each in counts.items()]
    facts: dict[str, Any] = {"labels": counts, "unknown": int(proof.unknown.sum()), "lasting": int(proof.lasting.sum())}
    facts["by_trend"], facts["shortfalls"] = proof.by_trend, shortfalls(proof)
    if isinstance(proof, CertifiedEFR):
        facts["inner"], facts["outer"] = inner, outer = proof.shares
        lines.append(f"The proven inner set takes {inner:.1%} of the window, and the outer set {outer:.1%}.")
    return [*lines, *(f"{each[0].upper()}{each[1:]}." for each in facts["shortfalls"])], facts
