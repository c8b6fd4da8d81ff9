"""The closed loop of a level certificate."""

from typing import Any

import sympy as sp

from feasym.solvers.proofs.checker import claims
from feasym.solvers.proofs.checker.cells import Motion, affine, dot
from feasym.solvers.proofs.checker.formulas import Formulas
from feasym.symbolic.algebra import exact


class Loop:
    """Functions of lists of intervals or jets, or of what `formulas` takes."""

    def __init__(self, claim: claims.LevelCertificate, formulas: Any = Formulas) -> None:
        plant, self.motion = claim.problem.plant, Motion(claim.problem, claim.sampling, formulas)
        self.continuous, x = self.motion.method == "continuous", plant.x
        self.centre = formulas([], map(exact, claim.centre))()
        self.state = formulas(x, affine(map(exact, claim.centre), claim.frame, x))  # of z
        self.value = formulas(x, [claim.value])
        self.gradient = formulas(x, [sp.diff(claim.value, state) for state in x])
        self.policy = formulas(x, claims.within_bounds(plant, claim.policy))
        ends = zip(x, (map(sp.Rational, row) for row in claim.window), strict=True)
        self.walls = formulas(x, [row for state, (low, high) in ends for row in (low - state, state - high)])

    def moved(self, x: Any, u: Any) -> list[Any]:
        """The derivative, or the next state."""
        return (self.motion.rate if self.continuous else self.motion.step)(x, u, self.motion.nominal)

    def change(self, x: Any, moved: Any) -> Any:
        return dot(self.gradient(x), moved) if self.continuous else self.value(moved)[0] - self.value(x)[0]

    def conditions(self, x: Any) -> list[Any]:
        """What must be negative in the set. The first two, the change of V and -V, are 0 at the centre."""
        u = self.policy(x)
        moved = self.moved(x, u)
        walls = self.walls(x) + ([] if self.continuous else self.walls(moved))
        return [self.change(x, moved), -self.value(x)[0], *walls, *self.motion.rows(x, u, self.motion.nominal)]
