"""The step's equation from data: one row a window, with no f and no g in it.

The critic is V = c'φ, and the actor W'ψ stands for -R⁻¹g'∇V/2. Along a log with the inputs ub, and with κ frozen,

    ∫w dV - γ∫wV dt + 2∫w ψ'Wn R(ub - κ) dt = -∫w (l(x, κ) + γ·Vref) dt

is linear in c and the next actor Wn. A policy is its W.
"""

import casadi as ca
import numpy as np

from feasym.solvers.core.arrays import Floats
from feasym.solvers.hjb.features import Features
from feasym.solvers.hjb.flow import Flow
from feasym.solvers.hjb.least_squares import LeastSquaresSystem, triangle
from feasym.solvers.hjb.regulator import Graph
from feasym.solvers.hjb.windows import Windows
from feasym.symbolic.errors import ModelError


class Regression:
    """What the forms share. `emphasis` is each window's row weight."""

    def __init__(self, flow: Flow, critic: Features, actor: Features, windows: Windows, emphasis: Floats) -> None:
        self.flow, self.critic, self.psi, self.windows, self.emphasis = flow, critic, actor, windows, emphasis
        self.points = windows.middles
        self.features, self.state_cost = critic.values(self.points), flow.regulator.checked_state_cost(self.points)
        inputs = flow.regulator.plant.u
        self.names = [*critic.basis, *(symbol * feature for feature in actor.basis for symbol in inputs)]
        if not (np.isfinite(self.features).all() and np.isfinite(actor.values(self.points)).all()):
            raise ModelError("[bases]: a feature is not finite at some of the log's states; remove it.")

    def improve(self, unknowns: Floats) -> Floats:
        return unknowns[len(self.critic) :].reshape(len(self.psi), -1)

    def actor(self, unknowns: Floats) -> Floats:
        return self.improve(unknowns)

    def first_policy(self, demand: ca.SX) -> Floats:
        features, wanted = self.psi.values(self.points), Graph([self.flow.regulator.x], demand)(self.points)
        return np.column_stack([LeastSquaresSystem(features, row).solve()[0] for row in wanted])

    def inputs(self, unknowns: Floats) -> ca.SX:
        return self.flow.actor_inputs(self.psi.combined(self.improve(unknowns), self.flow.regulator.x))

    def _along(self, graph: Graph, block: slice) -> Floats:
        """(window, row of the graph, node)."""
        x = self.windows.x[:, block]
        return graph(x.reshape(len(x), -1)).reshape(-1, *x.shape[1:]).transpose(1, 0, 2)

    def _critic_moments(self) -> tuple[Floats, Floats]:
        """D = ∫w dφ and P = ∫wφ dt, each (feature, window)."""
        rules = np.stack([self.windows.differences, self.windows.weights], axis=2) * self.emphasis[:, None, None]
        both = np.concatenate([self._along(self.critic.values, b) @ rules[b] for b in self.windows.blocks()])
        return np.ascontiguousarray(both[..., 0].T), np.ascontiguousarray(both[..., 1].T)


class Moments(Regression):
    """The weak form where κ = W'ψ. The log is integrated once, into D, P, q = ∫wQ, U = ∫wψub' and S = ∫wψψ':

    (D - γP)'c + 2⟨(U - SW)R, Wn⟩ = -q - ⟨SW, WR⟩ - γP'cref
    """

    def __init__(self, flow: Flow, critic: Features, actor: Features, windows: Windows, emphasis: Floats) -> None:
        super().__init__(flow, critic, actor, windows, emphasis)
        c, p, m = len(critic), len(actor), len(flow.goal.u)
        weights, upper = windows.weights * emphasis[:, None], np.triu_indices(p)
        applied, found = (windows.u - flow.goal.u[:, None, None]).transpose(1, 2, 0), []
        for block in windows.blocks():
            psi = self._along(actor.values, block)
            weighted = psi * weights[block, None]
            q = (self._along(flow.regulator.state_cost, block)[:, 0] * weights[block]).sum(1)
            u, s = weighted @ applied[block], weighted @ psi.transpose(0, 2, 1)
            found.append(np.column_stack([q, u.reshape(len(q), -1), s[:, *upper]]))
        stored = np.hstack([*(moment.T for moment in self._critic_moments()), np.vstack(found)])
        # Each row is linear in the stored numbers, so their triangular factor has the same least-squares solution.
        # It repays its cost only if it is much shorter.
        if len(stored) > 10 * stored.shape[1]:
            stored = triangle(stored)
        self.d, self.p, (self.q,), u, s = np.split(np.ascontiguousarray(stored.T), np.cumsum([c, c, 1, p * m]))
        place = np.zeros((p, p), int)
        place[upper] = place.T[upper] = np.arange(len(s))
        self.u, self.s = u.reshape(p, m, -1), s[place]

    def system(self, policy: Floats, gamma: float, reference: Floats) -> LeastSquaresSystem:
        weight, own = self.flow.weight, policy.T @ self.s
        columns = np.vstack([self.d - gamma * self.p, (2 * weight @ (self.u - own)).reshape(-1, len(self.q))])
        effort = (policy @ weight).ravel() @ own.reshape(-1, len(self.q))
        return LeastSquaresSystem(columns, -self.q - effort - gamma * reference @ self.p)


class Sampled(Regression):
    """The weak form for any greedy law: κ is taken at every sample, and its terms are integrated at each step."""

    def __init__(self, flow: Flow, critic: Features, actor: Features, windows: Windows, emphasis: Floats) -> None:
        super().__init__(flow, critic, actor, windows, emphasis)
        self.weights, self.x = windows.weights * emphasis[:, None], windows.x.reshape(len(windows.x), -1)
        self.psi_values = actor.values(self.x)
        self.d, self.p = self._critic_moments()

    def system(self, policy: Floats, gamma: float, reference: Floats) -> LeastSquaresSystem:
        actor, cost = self._policy_terms(policy, self.weights)
        return LeastSquaresSystem(np.vstack([self.d - gamma * self.p, actor]), -cost - gamma * reference @ self.p)

    def _policy_terms(self, policy: Floats, weights: Floats) -> tuple[Floats, Floats]:
        regulator, weight = self.flow.regulator, self.flow.weight
        frozen = regulator.greedy(self.x, (-2 * policy @ weight).T @ self.psi_values)
        departure = (2 * weight @ (self.windows.u.reshape(frozen.shape) - frozen)).reshape(-1, *weights.shape) * weights
        actor = self.psi_values.reshape(-1, *weights.shape).transpose(1, 0, 2) @ departure.transpose(1, 2, 0)
        cost = (regulator.stage(self.x, frozen).reshape(weights.shape) * weights).sum(1)
        return actor.reshape(len(weights), -1).T, cost


class Paper(Sampled):
    """The paper's regression. Its test function is exp(-γ(t - a)), so each step integrates everything again."""

    def __init__(self, flow: Flow, critic: Features, actor: Features, windows: Windows, emphasis: Floats) -> None:
        super().__init__(flow, critic, actor, windows, emphasis)
        self.phi = self._along(critic.values, slice(None))

    def system(self, policy: Floats, gamma: float, reference: Floats) -> LeastSquaresSystem:
        fading = np.exp(-gamma * self.windows.elapsed)
        weights = self.weights * fading
        actor, cost = self._policy_terms(policy, weights)
        ends = (self.phi[..., -1] * fading[:, -1:] - self.phi[..., 0]).T * self.emphasis
        return LeastSquaresSystem(np.vstack([ends, actor]), -cost - gamma * (reference @ self.phi * weights).sum(1))
