"""Networks' runs and policies."""

from feasym._kinds import Kind

_RESULT = "solvers.consensus.result"

KINDS = {
    "ConsensusSolution": Kind(f"{_RESULT}:ConsensusSolution", "_plot.networks:draw", "_tables:network_columns"),
    "NetworkRun": Kind(f"{_RESULT}:NetworkRun", "_plot.networks:draw", "_tables:network_columns"),
    "Baseline": Kind(f"{_RESULT}:Baseline"),
    "NetworkPolicy": Kind("solvers.consensus.policy:NetworkPolicy"),
}
