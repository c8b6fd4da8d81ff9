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
    def mesh(self) -> "Mesh":
        from feasym.solvers.core.interpolation import Mesh  # it imports Numba, which is slow

        return Mesh.of(self.axes, self.periods)

    def __call__(self, states: Floats, beyond: float | None = np.nan) -> Floats:
        """The value at each column. Off the grid it is `beyond`; with None, that of the nearest point on it."""
        from feasym.solvers.core.interpolation import interpolate

        found, inside = np.empty(states.shape[1]), np.empty(states.shape[1], bool)
        interpolate(self.mesh, self.values.reshape(-1), np.array(states.T, float, order="C"), found, inside)
        return found if beyond is None else np.where(inside, found, beyond)

    def __repr__(self) -> str:
        return f"GridFunction({' x '.join(map(str, self.values.shape))} nodes)"
