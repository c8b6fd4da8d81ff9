"""An invariant polyhedron of a linear plant, with the inputs and weights that show it to be so."""

from dataclasses import replace

import numpy as np
from scipy.optimize import nnls

from feasym.solvers.core.affine import AffineSystem, affine_system, scaled, scaled_view
from feasym.solvers.core.arrays import Floats, Mask
from feasym.solvers.core.model import Model
from feasym.solvers.core.polyhedra import ZERO, Shape, values
from feasym.solvers.core.polytope import Polytope
from feasym.solvers.core.recursion import largest_invariant
from feasym.solvers.proofs.checker.claims import HullCertificate, corner_signs
from feasym.solvers.viability.input_program import InputProgram

_ROOM = 1e-6  # of a scale: a proof needs every inequality to hold strictly
_SPARE_WEIGHT = 1e-8
_MOST_WEIGHTS = 2**22


def invariant_hull(model: Model, known: Polytope) -> tuple[HullCertificate, Polytope] | None:
    """Just inside the invariant set that is `known`. None if it is flat, or has too many vertices."""
    system, scales = affine_system(model), model.scales
    sides = _open_sides(system, known.rows)
    shape = _with_room(model, system, sides)
    if shape is None or shape.flat or shape.generators is None or shape.centre is None:
        return None
    polytope, signs = Polytope.of(shape, scales, "inner"), corner_signs(system.spread.shape[1])
    if len(polytope.vertices) ** 2 * len(signs) > _MOST_WEIGHTS:
        return None
    radius, unit = -float(values(shape.rows, shape.centre).max(initial=-2.0)) / 2, np.eye(system.n)
    vertices = scaled(model, polytope.vertices.T)
    points = np.hstack([vertices, shape.centre[:, None] + radius * np.hstack([unit, -unit])])

    program, rows = InputProgram(model), np.vstack([system.after(shape.rows), system.limits[: len(model.limits)]])
    inputs = program.deepest(values(rows[:, [*range(system.n), -1]], points), rows[None, :, system.n : -1])
    moves = np.vstack([points, inputs])
    reached = values(system.dynamics, moves).T[:, None] + signs @ system.spread.T - shape.centre
    weights = _weights(vertices - shape.centre[:, None], np.hstack([-unit, unit])[:, sides.T.ravel()], reached)
    if weights is None or values(rows, moves).max(initial=-1.0) > -_ROOM / 10:
        return None
    inside = scales.state_origin + scales.state * shape.centre, radius * scales.state
    held = program.inputs(inputs).T
    return HullCertificate(model.problem, model.sampling, polytope.vertices, sides, *inside, held, weights), polytope


def _open_sides(system: AffineSystem, rows: Floats) -> Mask:
    """(state, down or up): the directions in which the set has no end, and which the plant keeps among themselves."""
    n = system.n
    normals, A = np.vstack([rows[:, :n], system.limits[:, :n]]), system.dynamics[:, :n]
    sides = np.column_stack([(normals >= -ZERO).all(0), (normals <= ZERO).all(0)])
    for _ in range(2 * n):
        for side, sign in enumerate((-1, 1)):
            sides[:, side] &= (((sign * A >= 0) | sides[:, :1]) & ((sign * A <= 0) | sides[:, 1:])).all(0)
    return sides


def _with_room(model: Model, system: AffineSystem, sides: Mask) -> Shape | None:
    """Invariant also under a small extra disturbance and tighter constraints, and bounded on all but the open sides."""
    n, view, limits = system.n, scaled_view(model), system.limits.copy()
    limits[: len(model.limits), -1] += _ROOM
    fence = view[~sides[:, ::-1].T.ravel()]
    fence = np.column_stack([fence[:, :n], np.zeros((len(fence), len(model.bounds))), fence[:, -1]])
    harder = replace(system, spread=np.hstack([system.spread, _ROOM * np.eye(n)]), limits=np.vstack([limits, fence]))
    return largest_invariant(harder, view, model.scales.noise).inner


def _weights(vertices: Floats, rays: Floats, points: Floats) -> Floats | None:
    """Each point, on the last axis, as the vertices times weights that leave a little for the centre, plus rays."""
    count = vertices.shape[1]
    total = np.concatenate([np.ones(count + 1), np.zeros(rays.shape[1])])
    matrix = np.vstack([np.hstack([vertices, np.zeros((len(vertices), 1)), rays]), total])
    weights = np.empty((*points.shape[:-1], count))
    for index in np.ndindex(points.shape[:-1]):
        found, miss = nnls(matrix, np.append(points[index], 1 - _SPARE_WEIGHT))
        if miss > _SPARE_WEIGHT / 1e5:
            return None
        weights[index] = found[:count]
    return weights
