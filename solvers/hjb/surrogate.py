"""A polynomial plant fitted to a log. The iteration does not use it: it picks the reading, the start and the test runs.

Over each window  ∫w dx = ∫w (A χ(x) + Σ B_k χ(x) u_k) dt,  with x and u measured from the goal.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import casadi as ca
import numpy as np
from scipy.linalg import solve_triangular

from feasym.solvers.core.arrays import Floats, Mask, describe
from feasym.solvers.core.setpoint import Setpoint
from feasym.solvers.hjb.features import monomials
from feasym.solvers.hjb.flow import Flow
from feasym.solvers.hjb.least_squares import LeastSquaresSystem, triangle
from feasym.solvers.hjb.regulator import RegulationProblem
from feasym.solvers.hjb.windows import Windows
from feasym.symbolic.basis import count_monomials
from feasym.symbolic.errors import ModelError

_MOST_TERMS = 300
_WINDOWS_A_TERM = 4
_DEPENDENT = 1e-7  # what is left of a unit column that the earlier ones explain
_SIGNIFICANT = 5.0  # standard errors
_OUTLIER = 15.0  # times the median residual


def terms(n: int, m: int, degree: int) -> int:
    return count_monomials(n, degree, 1) + m * count_monomials(n, degree - 1, 0)


def affordable_degree(n: int, m: int, windows: int, highest: int) -> int:
    most = min(_MOST_TERMS, windows / _WINDOWS_A_TERM)
    return max((degree for degree in range(2, highest + 1) if terms(n, m, degree) <= most), default=1)


@dataclass(frozen=True, eq=False)
class Surrogate:
    """f has degree d and g degree d - 1, where d is at most `highest` and has the least information criterion."""

    regulator: RegulationProblem
    goal: Setpoint
    windows: Windows
    highest: int

    @cached_property
    def _sizes(self) -> list[int]:
        return [terms(len(self.goal.x), len(self.goal.u), degree) for degree in range(1, self.highest + 1)]

    @cached_property
    def _order(self) -> tuple[list[int], list[int]]:
        """Each term's input (0 for none) and monomial (0 for the constant), by degree. The lone constant is last."""
        n, m, order = len(self.goal.x), len(self.goal.u), []
        ends = [0, *(count_monomials(n, degree, 0) for degree in range(self.highest + 1))]
        for degree in range(1, self.highest + 1):
            order += [(0, term) for term in range(ends[degree], ends[degree + 1])]
            order += [(k + 1, term) for k in range(m) for term in range(ends[degree - 1], ends[degree])]
        return [k for k, _ in order] + [0], [term for _, term in order] + [0]

    @cached_property
    def _integrals(self) -> tuple[Floats, Floats]:
        """The terms and the states' movements, each with a row a window."""
        windows, n = self.windows, len(self.goal.x)
        values = monomials(self.regulator.plant, self.goal.x, 0, self.highest).values
        factors = np.concatenate([windows.weights[None], (windows.u - self.goal.u[:, None, None]) * windows.weights])
        found = []
        for block in windows.blocks():
            x = windows.x[:, block]
            features = values(x.reshape(n, -1)).reshape(-1, *x.shape[1:])
            found.append((factors[:, block].transpose(1, 0, 2) @ features.transpose(1, 2, 0))[:, *self._order])
        return np.vstack(found), np.einsum("ikl,kl->ki", windows.x, windows.differences)

    @cached_property
    def _scales(self) -> list[Floats]:
        return [LeastSquaresSystem(side.T, side[:, 0]).scales for side in self._integrals]

    @cached_property
    def _triangle(self) -> Floats:
        """One QR factor holds the fit of every degree."""
        both = np.hstack([side / scale for side, scale in zip(self._integrals, self._scales, strict=True)])
        return np.pad(triangle(both), ((0, max(both.shape[1] - len(both), 0)), (0, 0)))

    def _left(self, size: int) -> Floats:
        """Each state's relative residual with the first `size` terms."""
        return np.linalg.norm(self._triangle[size:, -len(self.goal.x) :], axis=0)

    @cached_property
    def _size(self) -> int:
        count, pivots = len(self.windows), np.abs(self._triangle.diagonal())
        sizes = [size for size in self._sizes if pivots[:size].min() > _DEPENDENT] or self._sizes[:1]
        return min(sizes, key=lambda size: count * np.log(self._left(size) ** 2 + 1e-20).mean() + size * np.log(count))

    @property
    def misfit(self) -> float:
        """The median relative residual. Its mean over the states is geometric, so that none hides the others."""
        left, moved = (np.median(each, axis=0) for each in self._misses(self))
        return float(np.exp(np.log(left / np.maximum(moved, 1e-300) + 1e-10).mean()))

    def _misses(self, other: Surrogate) -> tuple[Floats, Floats]:
        """How far this fit misses the movement in each of the other's windows, and that movement."""
        (regressors, moves), (term_scale, move_scale), size = other._integrals, self._scales, self._size
        predicted = regressors[:, :size] @ (self._coefficients / term_scale[:size, None])
        return np.abs(predicted - moves / move_scale), np.abs(moves / move_scale)

    @cached_property
    def _factor(self) -> Floats:
        """With no zero pivot, since a reading may be compared that would be refused."""
        factor = self._triangle[: self._size, : self._size].copy()
        np.fill_diagonal(factor, np.where(factor.diagonal() == 0, 1.0, factor.diagonal()))
        return factor

    @cached_property
    def _coefficients(self) -> Floats:
        """(term, state), in the scaled units."""
        size = self._size
        return solve_triangular(self._factor, self._triangle[:size, -len(self.goal.x) :])

    def outliers(self, windows: Windows) -> Mask:
        """The windows that no smooth plant explains: each hides a small reset or a glitch."""
        count = len(self.windows)
        parts = (replace(self, windows=windows[start : start + count]) for start in range(0, len(windows), count))
        misses, moved = zip(*map(self._misses, [self] if windows is self.windows else parts), strict=True)
        left, usual = np.vstack(misses), np.median(np.vstack(moved), axis=0)
        return np.asarray(((left > _OUTLIER * np.median(left, axis=0)) & (left > 0.05 * usual + 1e-12)).any(1))

    def idle_inputs(self) -> list[int]:
        """The inputs whose effect is lost in the residual, by Wald's test."""
        size, idle = self._size, []
        noise = self._left(size) / np.sqrt(max(len(self.windows) - size, 1)) + 1e-15
        inverse = solve_triangular(self._factor, np.eye(size))
        for k in range(len(self.goal.u)):
            own = np.flatnonzero(np.array(self._order[0][:size]) == k + 1)
            effect = solve_triangular(triangle(inverse[own].T).T, self._coefficients[own], lower=True)
            if (np.linalg.norm(effect, axis=0) / noise).max() < np.sqrt(len(own)) + _SIGNIFICANT:
                idle.append(k)
        return idle

    @cached_property
    def _with_constant(self) -> Floats:
        """The triangle of the same fit with the lone constant as one more term."""
        return triangle(self._triangle[:, [*range(self._size), self._sizes[-1], *range(-len(self.goal.x), 0)]])

    def towards_rest(self, loose: Mask) -> Floats:
        """A Newton step of the `loose` states towards the equilibrium. It is 0 if the goal may already be one."""
        size, n, factor = self._size, len(self.goal.x), self._with_constant
        errors = np.linalg.norm(factor[size + 1 :, -n:], axis=0) / np.sqrt(max(len(self.windows) - size, 1))
        step = np.zeros(n)
        if len(self.windows) > 2 * size and (np.abs(factor[size, -n:]) > _SIGNIFICANT * errors + _DEPENDENT).any():
            rates = np.linalg.lstsq(factor[: size + 1, : size + 1], factor[: size + 1, -n:])[0]
            term_scale = self._scales[0]
            step[loose] = np.linalg.lstsq(rates[:n][loose].T, -rates[size] / term_scale[-1])[0] * term_scale[:n][loose]
        return step

    def require_rest(self) -> None:
        """Refuse a setpoint at which the logged plant clearly moves, which shows as a constant that the fit needs."""
        size, n = self._size, len(self.goal.x)
        with_constant = self._with_constant[size:, -n:]
        gain, left = np.abs(with_constant[0]), np.linalg.norm(with_constant[1:], axis=0)
        if len(self.windows) > 2 * size and (moving := (gain > 3 * left) & (gain > 1e-3)).any():
            plant = self.regulator.plant
            point = describe([*plant.x, *plant.u], np.append(self.goal.x, self.goal.u))
            raise ModelError(
                f"[setpoint]: in the log {plant.x[np.argmax(moving)]} does not rest at {point}; "
                "state the plant's equilibrium, and centre the cost on it."
            )

    def flow(self, domain: Floats) -> Flow:
        """Beyond the domain the nonlinear terms keep their values at its edge, where polynomials would run away."""
        x, (n, m), size = self.regulator.x, (len(self.goal.x), len(self.goal.u)), self._size
        features = monomials(self.regulator.plant, self.goal.x, 0, self.highest)
        table = np.zeros((m + 1, len(features), n))
        table[self._order[0][:size], self._order[1][:size]] = (
            self._coefficients * self._scales[1] / self._scales[0][:size, None]
        )
        margin = np.ptp(domain, axis=1) / 1000
        inside = ca.fmin(ca.fmax(x, domain[:, 0] - margin), domain[:, 1] + margin)
        values = features.values.casadi(inside)
        drift, *columns = (ca.mtimes(ca.sparsify(ca.DM(part.T)), values) for part in table)
        gains = ca.horzcat(*columns)
        drift += ca.mtimes(ca.DM(table[0, 1 : n + 1].T), x - inside) - ca.mtimes(gains, ca.DM(self.goal.u))
        return Flow(self.regulator, self.goal, domain, drift, gains)
