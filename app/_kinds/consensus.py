"""Networks' runs and policies."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from feasym._kinds import Kind

_RESULT = "solvers.consensus.result"

KINDS = {
    "ConsensusSolution": Kind(f"{_RESULT}:ConsensusSolution", "_plot.networks:draw", "_kinds.consensus:columns"),
    "NetworkRun": Kind(f"{_RESULT}:NetworkRun", "_plot.networks:draw", "_kinds.consensus:columns"),
    "Baseline": Kind(f"{_RESULT}:Baseline"),
    "NetworkPolicy": Kind("solvers.consensus.policy:NetworkPolicy"),
}


def columns(result: Any) -> Iterator[list[tuple[str, Any]]]:
    """One row for each agent and time. The leader is agent 0, and has no input."""
    run = getattr(result, "trajectory", result)
    plant, samples = run.problem.plant, len(run.t)
    for agent in range(run.x.shape[1]):
        inputs = np.full((samples, len(plant.inputs)), None)
        if agent:
            inputs[:-1] = run.u[:, agent - 1]
        values = zip((v.name for v in plant.states + plant.inputs), [*run.x[:, agent].T, *inputs.T], strict=True)
        yield [("t", run.t), ("agent", np.full(samples, agent)), *values]
