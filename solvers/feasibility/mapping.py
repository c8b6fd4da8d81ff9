"""The IFR/EFR map."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from feasym.solvers.core.arrays import as_states
from feasym.solvers.core.grid import Grid
from feasym.solvers.core.rollout import follow
from feasym.solvers.feasibility.labelling import Labelled, label
from feasym.solvers.feasibility.result import FeasibilityMap
from feasym.solvers.feasibility.setup import Setup
from feasym.symbolic.errors import ModelError
from feasym.symbolic.problem import Problem

_CHUNK = 2**17


def feasibility_map(
    problem: Problem,
    controller: Any = None,
    *,
    grid: Any = 101,
    at: Mapping[Any, Any] | None = None,
    points: Any = None,
    closed_loop: bool = True,
    plant: Any = None,
    disturbance: Any = None,
) -> FeasibilityMap:
    """Label each state: does the controller have a solution now (IFR), and for ever (EFR)?"""
    setup = Setup.of(problem, controller, plant=plant, disturbance=disturbance)
    if disturbance is None and (setup.true or problem).plant.disturbances:
        raise ModelError(
            'disturbance: the plant has [disturbances], so say which to map: "nominal", values or a function.'
        )
    if points is not None and at:
        raise ModelError("at: points give every state already; leave one of the two out.")
    nodes = Grid.over(problem.plant, grid, at) if points is None else None
    listed = (
        None
        if points is None
        else as_states(points, problem.plant, "points").reshape(-1, len(problem.plant.states)).copy()
    )
    shape = nodes.shape if nodes else (len(listed),)
    size = int(np.prod(shape))
    loop = setup.close()
    if not loop.model.timeless:
        raise ModelError("the model uses the time t, so a state has no one label; make t a state.")
    whole = Labelled.blank(size)
    for start in range(0, size, _CHUNK):
        flat = np.arange(start, min(start + _CHUNK, size))
        whole.put(
            start, label(follow(loop, nodes.states(flat) if nodes else listed[flat].T.copy(), closed_loop=closed_loop))
        )
    arrays = {name: array.reshape(shape) for name, array in vars(whole).items()}
    return FeasibilityMap(setup, closed_loop, nodes, listed, **arrays)
