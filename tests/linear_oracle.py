"""Random linear problems, and their labels by brute force: one HiGHS and one qpOASES solve a state and a step."""

import ctypes
from dataclasses import dataclass

import casadi as ca
import numpy as np
import sympy as sp
from scipy.optimize import linprog

import feasym as fs


@dataclass
class Case:
    """x' = A x + B u + e, with C x <= d, mixed·[x, u] <= 2 and low <= u <= high."""

    A: np.ndarray
    B: np.ndarray
    e: np.ndarray
    C: np.ndarray
    d: np.ndarray
    mixed: np.ndarray
    low: np.ndarray
    high: np.ndarray
    Q: np.ndarray
    R: np.ndarray
    mpc: dict

    @classmethod
    def random(cls, seed, n=None, m=None, **mpc):
        rng = np.random.default_rng(seed)
        n, m = n or 1 + seed % 6, m or 1 + seed // 2 % 3
        A = np.eye(n) + 0.5 * rng.normal(size=(n, n)) / np.sqrt(n)
        A *= rng.uniform(0.9, 1.25) / np.abs(np.linalg.eigvals(A)).max()
        C = np.vstack([np.eye(n), -np.eye(n), rng.normal(size=(1, n))])
        root = rng.normal(size=(n, n))
        horizon = int(rng.integers(1, 7))
        forms = [{}, {"steps": (horizon + 1) // 2}, {"rate": 0.6}, {"rate": 0.3, "rows": "last"}, {"weight": 3.0}]
        return cls(
            A,
            0.4 * rng.normal(size=(n, m)),
            0.02 * rng.normal(size=n) * (seed % 2),
            C,
            rng.uniform(1.5, 3, len(C)),
            rng.normal(size=(int(seed % 3 == 0), n + m)),
            -rng.uniform(0.3, 1, m),
            rng.uniform(0.3, 1, m),
            root @ root.T / n + 0.1 * np.eye(n),
            np.diag(10 ** rng.uniform(-1, 1.5, m)),
            mpc or {"horizon": horizon} | forms[seed % 5],
        )

    def problem(self, unit=1.0, origin=0.0, input_unit=1.0, window=3.0):
        """The case in states X = origin + unit x and inputs U = input_unit u."""
        n, m = self.B.shape
        unit, origin, input_unit = np.broadcast_to(unit, n), np.broadcast_to(origin, n), np.broadcast_to(input_unit, m)
        X, U = np.array(sp.symbols(f"x:{n}")), np.array(sp.symbols(f"u:{m}"))
        exact = np.vectorize(lambda value: sp.Rational(repr(float(value))), otypes=[object])
        x, u = (X - exact(origin)) / exact(unit), U / exact(input_unit)
        after = exact(origin) + exact(unit) * (exact(self.A) @ x + exact(self.B) @ u + exact(self.e))
        plant = fs.Plant(
            {s: (o - window * k, o + window * k) for s, o, k in zip(X, origin, unit, strict=True)},
            dict(zip(U, np.column_stack([self.low, self.high]) * input_unit[:, None], strict=True)),
            dict(zip(X, after, strict=True)),
            kind="discrete",
        )
        rows = [*(exact(self.C) @ x - exact(self.d)), *(exact(self.mixed) @ np.append(x, u) - 2)]
        cost = x @ exact(self.Q) @ x + u @ exact(self.R) @ u
        return fs.Problem(plant, cost, [row <= 0 for row in rows], fs.MPC(**self.mpc))


class Oracle:
    def __init__(self, case):
        self.case, mpc = case, case.mpc
        (n, m), horizon = case.B.shape, mpc["horizon"]
        steps, keep = mpc.get("steps", horizon), 1 - mpc.get("rate", 1)
        start, plan = ca.SX.sym("start", n), ca.SX.sym("plan", m, horizon)
        path, cost, mixed = [start], 0, []
        for u in ca.horzsplit(plan):
            cost += ca.bilin(case.Q, path[-1], path[-1]) + ca.bilin(case.R, u, u)
            mixed += [ca.dot(row, ca.vertcat(path[-1], u)) - 2 for row in case.mixed]
            path.append(case.A @ path[-1] + case.B @ u + case.e)
        h = [case.C @ x - case.d for x in path]
        last = [h[steps] - keep**steps * h[0]]
        rows = ca.vertcat(*(last if "rows" in mpc else [h[i + 1] - keep * h[i] for i in range(steps)]), *mixed)
        slack = ca.SX.sym("slack", rows.numel() * ("weight" in mpc))
        if "weight" in mpc:
            rows, cost = rows - slack, cost + mpc["weight"] * ca.sum1(slack)
        z = ca.vertcat(ca.vec(plan), slack)
        self.low = np.append(np.tile(case.low, horizon), np.zeros(slack.numel()))
        self.high = np.append(np.tile(case.high, horizon), np.full(slack.numel(), np.inf))
        self.rows = ca.Function("rows", [z, start], [ca.jacobian(rows, z), rows])
        options = {"printLevel": "none", "error_on_fail": False, "terminationTolerance": 1e-14, "nWSR": 10_000}
        self.qp = ca.qpsol("qp", "qpoases", {"x": z, "p": start, "f": cost, "g": rows}, options)
        ctypes.CDLL(None).fflush(None)  # qpOASES prints a banner, which would else outlive pytest's capture

    def first_input(self, x):
        found = self.qp(p=x, lbx=self.low, ubx=self.high, ubg=0)
        if self.qp.stats()["success"] and found["g"].full().max() < 1e-8:
            return found["x"].full()[: len(self.case.low), 0]
        matrix, offset = (part.full() for part in self.rows(0 * self.low, x))
        feasible = linprog(0 * self.low, matrix, -offset, bounds=np.column_stack([self.low, self.high])).success
        assert not feasible, "the oracle's own solvers disagree"
        return None

    def follow(self, x, steps=1500):
        """The label, and the step at which the run is lost."""
        case = self.case
        for step in range(steps):
            if (case.C @ x > case.d + 1e-8).any():
                return (fs.Label.INITIAL if step else fs.Label.VIOLATING), step
            if (u := self.first_input(x)) is None:
                return (fs.Label.INITIAL if step else fs.Label.INFEASIBLE), step
            if (case.mixed @ np.append(x, u) > 2 + 1e-8).any():
                return fs.Label.INITIAL, step
            x, before = case.A @ x + case.B @ u + case.e, x
            if np.abs(x - before).max() < 1e-7:
                break
        return fs.Label.ENDLESS, -1
