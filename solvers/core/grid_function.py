"""A function of the state, tabulated on a grid."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from feasym.solvers.core.arrays import Floats

if TYPE_CHECKING:
    from feasym.solvers.core.interpolation import Mesh


@dataclass(frozen=True, eq=False, repr=False)
class GridFunction:
    """Multilinear between the nodes of `axes`, which rise and need not be evenly spaced.

    An axis of one node is a state that does not matter. `periods` is 0 for a state that is not periodic.
    """

    axes: tuple[Floats, ...]
    periods: Floats
    values: NDArray[np.floating[Any]]

    @cached_property
    def mesh(self) -> Mesh:
        from feasym.solvers.core.interpolation import Mesh  # it imports Numba, which is slow

        return Mesh.of(self.axes, self.periods)

    def __call__(self, states: Floats, beyond: float | None = np.nan) -> Floats:
        """The value at each column. Off the grid it is `beyond`; with None, that of the nearest point on it."""
        from feasym.solvers.core.interpolation import interpolate

        found, inside = np.empty(states.shape[1]), np.empty(states.shape[1], bool)
        interpolate(self.mesh, self.values.reshape(-1), np.array(states.T, float, order="C"), found, inside)
        return found if beyond is None else np.where(inside, found, beyond)

    def bounds(self, low: Floats, high: Floats) -> Floats:
        """The least and the most (end, box) at the nodes round each box. Off the grid, the nearest point counts."""
        spans, values = [], self.values
        for axis, (nodes, period, start, end) in enumerate(zip(self.axes, self.periods, low, high, strict=True)):
            if period:
                nodes, values = (
                    np.append(nodes, nodes[0] + period),
                    np.concatenate([values, values.take([0], axis)], axis),
                )
            spans += [np.maximum(nodes.searchsorted(start, "right") - 1, 0), nodes.searchsorted(end) + 1]
        distinct, inverse = np.unique(np.array(spans).T, axis=0, return_inverse=True)
        blocks = (values[tuple(map(slice, span[::2], span[1::2], strict=True))] for span in distinct)
        return np.array([(block.min(), block.max()) for block in blocks]).reshape(-1, 2)[inverse.ravel()].T

    def __repr__(self) -> str:
        return f"GridFunction({' x '.join(map(str, self.values.shape))} nodes)"
