"""Proofs and their certificates."""

from feasym._kinds import Kind

_CERTIFICATES = tuple(f"{kind}Certificate" for kind in ("Arrival", "Barrier", "Hull", "Inner", "Level", "Loss"))

KINDS = {
    "AttractionRegion": Kind("solvers.proofs.results:AttractionRegion", "_plot.proofs:draw_attraction"),
    "BarrierVerdict": Kind("solvers.proofs.results:BarrierVerdict", "_plot.proofs:draw_barrier"),
    "CertifiedEFR": Kind("solvers.proofs.results:CertifiedEFR", "_plot.maps:draw", "_tables:map_columns"),
    "CertifiedMap": Kind("solvers.proofs.results:CertifiedMap", "_plot.maps:draw", "_tables:map_columns"),
    **{name: Kind(f"solvers.proofs.checker.claims:{name}") for name in _CERTIFICATES},
}
