"""The linear solve of each step, and what it shows about the data."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack, lstsq

from feasym.solvers.core.arrays import Floats

RANK_TOLERANCE = 1e-10
_SAFE_GRAM = 1e-12  # down to this reciprocal condition, refined normal equations are as accurate as QR
_MOST_NAMED = 6


def triangle(matrix: Floats) -> Floats:
    """R of the QR factorisation."""
    return np.asarray(np.linalg.qr(matrix, mode="r"))


@dataclass(frozen=True, eq=False)
class LeastSquaresSystem:
    """`columns` has one row an unknown and one column an equation."""

    columns: Floats
    target: Floats

    @property
    def scales(self) -> Floats:
        norms = np.sqrt(np.einsum("ij,ij->i", self.columns, self.columns))
        return np.where(norms > 0, norms, 1.0)

    def solve(self) -> tuple[Floats, int]:
        """The least-squares solution and the rank, with each unknown scaled to a unit column. NaN if it overflows."""
        gram, size = self.columns @ self.columns.T, len(self.columns)
        if not (np.isfinite(gram).all() and np.isfinite(self.target).all()):
            return np.full(size, np.nan), size
        scales = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1.0))
        gram /= scales * scales[:, None]
        factor, failed = lapack.dpotrf(gram)
        if failed or lapack.dpocon(factor, np.abs(gram).sum(0).max())[0] < _SAFE_GRAM:
            solution, _, rank, _ = lstsq(self.columns.T / scales, self.target, RANK_TOLERANCE, lapack_driver="gelsy")
            return solution / scales, int(rank)
        solution = np.zeros(size)
        for _ in range(3):
            solution += (
                lapack.dpotrs(factor, self.columns @ (self.target - solution @ self.columns) / scales)[0] / scales
            )
        return solution, size

    def misfit(self, solution: Floats) -> float:
        return float(np.linalg.norm(solution @ self.columns - self.target) / (np.linalg.norm(self.target) or 1.0))

    def spectrum(self) -> tuple[Floats, Floats]:
        """The singular values of the scaled system, and a row of unknowns for each."""
        _, values, directions = np.linalg.svd(triangle(self.columns.T / self.scales))
        return np.pad(values, (0, len(directions) - len(values))), directions

    def confused(self, names: Sequence[object], count: int) -> str:
        """The unknowns that make up the `count` weakest directions."""
        shares = np.linalg.norm(self.spectrum()[1][-max(count, 1) :], axis=0)
        found = [index for index in np.argsort(-shares, kind="stable") if shares[index] > 0.05 * shares.max()]
        listed = ", ".join(str(names[index]) for index in sorted(found[:_MOST_NAMED]))
        return listed + (f" and {len(found) - _MOST_NAMED} more" if len(found) > _MOST_NAMED else "")
