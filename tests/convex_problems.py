"""Random convex MPC problems, and their optima by IPOPT on a transcription that shares nothing with feasym's."""

from dataclasses import dataclass

import casadi as ca
import numpy as np

import feasym as fs

KINDS = ("squares", "1-norm", "max-norm", "mixed", "soft", "quartic", "ball", "reference")


@dataclass
class Convex:
    """With z = (x - origin) / size and v = u / reach, the plant is z' = A z + B v, with |z| <= 2 and |v| <= 1."""

    kind: str
    A: np.ndarray
    B: np.ndarray
    q: np.ndarray
    r: np.ndarray
    origin: np.ndarray
    size: np.ndarray
    reach: np.ndarray
    factor: float
    horizon: int
    start: np.ndarray

    @classmethod
    def draw(cls, seed):
        rng = np.random.default_rng(seed)
        n, m = int(rng.integers(2, 6)), int(rng.integers(1, 3))
        A = np.eye(n) + 0.25 * rng.normal(size=(n, n))
        A *= rng.uniform(0.9, 1.3) / np.abs(np.linalg.eigvals(A)).max()
        size, reach = 2.0 ** rng.integers(-10, 11, n), 2.0 ** rng.integers(-10, 11, m)
        origin = size * rng.integers(-300, 300, n) * (rng.random() < 0.5)
        weights = (10 ** rng.uniform(-2, 1, count) for count in (n, m))
        parts = (np.round(part, 3) for part in (A, 0.5 * rng.normal(size=(n, m)), *weights))
        horizon, start = int(rng.choice([5, 20, 60, 200])), rng.uniform(-1, 1, n) * rng.choice([0.2, 0.6, 1.5])
        return cls(KINDS[seed % len(KINDS)], *parts, origin, size, reach, 10.0 ** rng.integers(-4, 5), horizon, start)

    @property
    def state(self):
        return self.origin + self.size * self.start

    def problem(self):
        z = [f"((x{i} - {origin})/{size})" for i, (origin, size) in enumerate(zip(self.origin, self.size, strict=True))]
        v = [f"(u{j}/{reach})" for j, reach in enumerate(self.reach)]

        def weighted(weights, terms, form="{}"):
            return " + ".join(f"{w}*{form.format(term)}" for w, term in zip(weights, terms, strict=True))

        rows = [weighted([*a, *b], z + v) for a, b in zip(self.A, self.B, strict=True)]
        plant = fs.Plant(
            {f"x{i}": (o - 2 * s, o + 2 * s) for i, (o, s) in enumerate(zip(self.origin, self.size, strict=True))},
            {f"u{j}": (-reach, reach) for j, reach in enumerate(self.reach)},
            {f"x{i}": f"{self.origin[i]} + {self.size[i]}*({row})" for i, row in enumerate(rows)},
            kind="discrete",
            signals={"wanted": (-1, 1)} if self.kind == "reference" else None,
        )
        weights = [*self.q, *self.r]
        squares, sizes = weighted(weights, z + v, "{}**2"), weighted(weights, z + v, "abs({})")
        cost = {
            "1-norm": sizes,
            "max-norm": f"max({sizes.replace(' + ', ', ')})",
            "mixed": f"{squares} + {sizes}",
            "quartic": f"{squares} + {z[0]}**4",
            "reference": f"{squares} + ({z[0]} - wanted)**2",
        }.get(self.kind, squares)
        limits = [f"abs({each}) <= 2" for each in z] + [f"{z[0]}**2 + {z[1]}**2 <= 3"] * (self.kind == "ball")
        mpc = fs.MPC(self.horizon, weight=5 * self.factor if self.kind == "soft" else None)
        return fs.Problem(plant, f"{self.factor}*({cost})", limits, mpc)

    def optimum(self, first=None):
        """The least cost, or None; with `first`, of the plans that begin with that input."""
        opti, (n, m), N = ca.Opti(), self.B.shape, self.horizon
        Z, V = opti.variable(n, N + 1), opti.variable(m, N)
        opti.subject_to([Z[:, 0] == self.start, ca.vec(Z[:, 1:] - self.A @ Z[:, :N] - self.B @ V) == 0])
        free = V if first is None else V[:, 1:]
        opti.subject_to(
            [opti.bounded(-1, ca.vec(free), 1), *([] if first is None else [V[:, 0] == first / self.reach])]
        )
        weights, both = ca.diag(np.append(self.q, self.r)), ca.vertcat(Z[:, :N], V)
        cost = 0 if self.kind.endswith("norm") else ca.sum1(ca.vec(weights @ both**2))
        if self.kind in ("1-norm", "max-norm", "mixed"):
            T = opti.variable(1 if self.kind == "max-norm" else n + m, N)
            tops = ca.repmat(T, n + m if self.kind == "max-norm" else 1, 1)
            opti.subject_to([ca.vec(weights @ both - tops) <= 0, ca.vec(-weights @ both - tops) <= 0])
            cost += ca.sum1(ca.vec(T))
        cost += {"quartic": ca.sum2(Z[0, :N] ** 4), "reference": ca.sumsqr(Z[0, :N] - 0.5)}.get(self.kind, 0)
        room = 0
        if self.kind == "soft":
            room = opti.variable(n, N)
            opti.subject_to(ca.vec(room) >= 0)
            cost += 5 * ca.sum1(ca.vec(room))
        opti.subject_to([ca.vec(Z[:, 1:] - room) <= 2, ca.vec(Z[:, 1:] + room) >= -2])
        if self.kind == "ball":
            opti.subject_to(ca.vec(Z[0, 1:] ** 2 + Z[1, 1:] ** 2) <= 3)
        opti.minimize(cost)
        options = {"print_level": 0, "sb": "yes", "tol": 1e-11, "bound_relax_factor": 0.0, "max_iter": 500}
        opti.solver("ipopt", {"print_time": False}, options)
        try:
            return float(opti.solve().value(cost))
        except RuntimeError:
            return None

    def solved(self):
        """feasym's first input and whether it converged; or None and the status."""
        controller = fs.controller(self.problem())
        try:
            return controller(self.state, {"wanted": 0.5} if self.kind == "reference" else None), controller.converged
        except fs.SolverError as error:
            return None, error.diagnostics
