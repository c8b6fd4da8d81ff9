"""Bounds on rows over whole sets of states. Corners would show them for a flat row, but may straddle an obstacle."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import casadi as ca
import numpy as np

from feasym.codegen.structure import affine_parts
from feasym.solvers.core.arrays import Floats
from feasym.solvers.core.model import Model

if TYPE_CHECKING:
    from feasym.codegen.intervals.enclosure import Enclosure

_FAR = 1e300  # stands for an infinite end in a matrix product, where zero times infinity must be zero


def enclosure(arguments: ca.SX, output: ca.SX, varying: int = 0) -> Enclosure:
    from feasym.codegen.intervals.enclosure import ExtendedEnclosure  # it imports Numba, which is slow

    return ExtendedEnclosure(ca.Function("bounded", [arguments], [ca.densify(output)]), varying)


def _image(matrix: Floats, low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """The range of matrix @ z over boxes whose ends may be infinite."""
    plus, minus = np.maximum(matrix, 0.0), np.minimum(matrix, 0.0)
    below, above = low <= -_FAR, high >= _FAR
    if not (below.any() or above.any()):
        return plus @ low + minus @ high, plus @ high + minus @ low
    least, most = _image(matrix, np.where(below, 0.0, low), np.where(above, 0.0, high))
    return np.where(plus @ below - minus @ above > 0, -np.inf, least), np.where(
        plus @ above - minus @ below > 0, np.inf, most
    )


class Clearance:
    """`rows` is a graph of the states and the symbols `others`.

    Its largest affine parts, `matrix` @ [x, others] + `offset`, have exact ranges over a box, an ellipsoid or a cone.
    What remains of a curved row is bounded by intervals.
    """

    def __init__(self, model: Model, rows: ca.SX, others: ca.SX) -> None:
        self.model, z = model, ca.vertcat(model.x, others)
        inner, self._outer = affine_parts(ca.Function("rows", [z], [ca.densify(rows)]))
        value, jacobian = ca.Function("parts", [z], [inner(z), ca.jacobian(inner(z), z)])(0)
        self.matrix, self.offset = jacobian.full().reshape(-1, z.numel()), value.full().reshape(-1, 1)

    def highest(
        self, low: Floats, high: Floats, ellipsoids: Sequence[Floats] = (), cone: tuple[Floats, Floats] | None = None
    ) -> Floats:
        """An upper bound (row, set) on the sum of a box, some ellipsoids of states, and a cone of them. NaN if none.

        An ellipsoid is (set, state, half-axis). The cone is every positive multiple of a box of velocities.
        A periodic state that may cross its seam counts as the whole turn.
        """
        n = len(self.model.window)
        for index in self.model.periodic:
            reach = sum((np.linalg.norm(axes[:, index], axis=1) for axes in ellipsoids), np.zeros(low.shape[1]))
            start, end = self.model.window[index]
            turning = (low[index] - reach < start) | (high[index] + reach > end)
            if cone is not None:
                turning |= (cone[0][index] != 0) | (cone[1][index] != 0)
            if turning.any():
                own = (np.arange(n) == index)[:, None] & turning
                low, high = low.copy(), high.copy()
                low[index, turning], high[index, turning] = start, end
                ellipsoids = [np.where(own.T[:, :, None], 0.0, axes) for axes in ellipsoids]
                cone = cone and (np.where(own, 0.0, cone[0]), np.where(own, 0.0, cone[1]))
        least, most = (end + self.offset for end in _image(self.matrix, low, high))
        for axes in ellipsoids:
            reach = np.sqrt((np.tensordot(self.matrix[:, :n], axes, (1, 1)) ** 2).sum(2))
            least, most = least - reach, most + reach
        if cone is not None:
            slowest, fastest = _image(self.matrix[:, :n], *cone)
            least, most = np.where(slowest >= 0, least, -np.inf), np.where(fastest <= 0, most, np.inf)
        return self.of_parts(least, most)

    def of_parts(self, least: Floats, most: Floats) -> Floats:
        """The rows' upper bounds, from the ranges of their affine parts."""
        return most if self._outer is None else self._remainder.plain(least, most)[1]

    @cached_property
    def _remainder(self) -> Enclosure:
        assert self._outer is not None
        parts = self._outer.sx_in(0)
        return enclosure(parts, self._outer(parts))
