"""The arithmetic of one stage, as graphs that update its record.

At an iterate z = [x, u, t] with multipliers y, the step d solves the QP

    minimise Σ ½ dᵀ (H + δ) d + g·d   subject to  d_next = J d + gap  and  h + C d <= μ (y⁺ - y).

The small μ keeps it solvable where rows depend on each other or conflict. Each multiplier y⁺ lies in [low, high], where
a finite `high` makes a row soft. Both the active-set and the interior-point method write y⁺ = e + D C d for each row,
which leaves a problem that one Riccati recursion solves.
"""

from typing import Any

import casadi as ca
import numpy as np

from feasym.codegen.records import RecordLayout, Update, Updates
from feasym.solvers.control.mpc.ocp import OCP, StageKind
from feasym.solvers.control.mpc.sqp import fields as f
from feasym.solvers.control.mpc.sqp.derivatives import step_derivatives
from feasym.solvers.core.arrays import fixed_uniform

_SLACK_CURVATURE = 1e-12


def _largest(values: ca.SX) -> ca.SX:
    return ca.mmax(ca.vertcat(0, values))


def _clip(values: ca.SX, low: ca.SX, high: ca.SX) -> ca.SX:
    return ca.fmin(ca.fmax(values, low), high)


class Link:
    """The fields through which a stage and its parent reach each other. The cost to go is ½ dᵀ P d + v·d."""

    def __init__(self, record: RecordLayout, n: int) -> None:
        self.results, self.trial_next, self.step_next = record.new(f.RESULTS), record.new(n), record.new(n)
        self.P, self.v = record.adopt(ca.SX.sym("P", ca.Sparsity.lower(n))), record.new(n)


class StageCode:
    """`updates` has the graph of each sweep. They take the stage's record, its parent's, and the lane's."""

    def __init__(self, ocp: OCP, kind: StageKind, lane: RecordLayout, settings: ca.SX) -> None:
        self.ocp, self.kind, self.settings, self.record, parent = ocp, kind, settings, RecordLayout(), RecordLayout()
        new, n, m = self.record.new, ocp.x.numel(), kind.u.numel()
        self.ahead = ahead = n if kind is ocp.path else 0
        self.own, self.parent = Link(self.record, ahead), Link(parent, n)
        self.z, self.known, self.first_child = (
            ca.vertcat(ocp.x, kind.u, kind.slacks),
            self.record.adopt(ocp.known),
            new(1),
        )
        self.scale = ca.vertcat(ocp.state_scale, ocp.input_scale[:m, 0], ca.SX.ones(kind.slacks.numel()))
        self.per_scale = ca.vertcat(ocp.per_state, ocp.per_input[:m, 0], ca.SX.ones(kind.slacks.numel()))

        # The rows are the limits, the kinks' pieces and the inputs' bounds.
        self.limits, finite = kind.rows.numel(), np.isfinite(ocp.model.bounds[:m])
        ends = [
            (ocp.low[i] - kind.u[i], kind.u[i] - ocp.high[i])[side] * ocp.per_input[i]
            for i, side in np.argwhere(finite).tolist()
        ]
        self.rows = ca.vertcat(kind.rows, kind.slack_rows, *ends)
        self.cap, others = new(self.limits), self.rows.numel() - self.limits
        self.hard = self.cap >= f.HARD
        cap = (
            ca.if_else(ca.logic_or(self.hard, settings[f.OBJECTIVE]), ca.fmax(self.cap, 0), 0)
            if self.limits
            else self.cap
        )
        self.low = ca.vertcat(-cap * ca.DM(kind.equal.astype(float).reshape(-1, 1)), ca.SX.zeros(others))
        self.high = ca.vertcat(cap, ca.SX.ones(others) * f.HARD)

        count = self.rows.numel()
        self.point, self.next, self.y, self.costate = new(n + m), new(ahead), new(count), new(ahead)
        self.trial, self.found, self.found_costate = new(n + m), new(count), new(ahead)
        self.iterate = ca.vertcat(self.point, self.y, self.costate)
        self.solution = ca.vertcat(self.trial, self.found, self.found_costate)
        self.D, self.e, self.d = new(count), new(count), new(self.z.numel())
        self.centre = self._centre(self.y)
        sweeps = [self._linearise(), self._backward(), self._forward(), self._judge()]
        sweeps += [
            self._weights(self.found, self.h, self.centre, settings[f.REVISING]),
            *self._interior(),
            self._rollout(),
        ]
        self.updates = [Update([self.record, parent, lane], updates) for updates in sweeps]

    def _at(self, point: ca.SX, *graphs: ca.SX, more: Any = (), values: Any = ()) -> list[ca.SX]:
        """The graphs at a point [x, u], with the least slacks."""
        kind, time = self.kind, self.ocp.model.t
        graphs = tuple(ca.substitute(list(graphs), [kind.slacks], [kind.slack_values]))
        return ca.substitute(list(graphs), [ca.vertcat(self.ocp.x, kind.u), time, *more], [point, ca.SX(0), *values])

    def _softness(self, h: ca.SX) -> ca.SX:
        """μ for each row. An input that stands on its bound needs none, and a root may be infinitely steep there."""
        firm = self.limits + self.kind.slack_rows.numel()
        bounds = f.SOFTNESS * ca.fmin(1e3 * ca.fabs(h[firm:, 0]) + 1e-12, 1)
        limits = ca.repmat(self.settings[f.ROW_SOFTNESS], self.limits)
        return ca.vertcat(limits, ca.SX.ones(firm - self.limits) * f.SOFTNESS, bounds)

    def _centre(self, y: ca.SX) -> ca.SX:
        """To lower the violation, a limit's multiplier is measured from 0. That makes its term a square."""
        return ca.vertcat(ca.if_else(self.settings[f.OBJECTIVE], y[: self.limits, 0], 0), y[self.limits :, 0])

    def _excess(self, h: ca.SX) -> ca.SX:
        return ca.vertcat(
            ca.SX(0, 1), *(ca.fabs(h[i]) if self.kind.equal[i] else ca.fmax(h[i], 0) for i in range(self.limits))
        )

    def _penalty(self, h: ca.SX) -> ca.SX:
        return ca.dot(ca.if_else(self.hard, 0, ca.fmax(self.cap, 0)), self._excess(h))

    def _merit(self, cost: ca.SX, h: ca.SX, after: ca.SX) -> Updates:
        """The cost is not a number if anything else is not. A row may be minus infinity."""
        results, excess, posed = self.own.results, self._excess(h), self.cap != 0
        broken = ca.if_else(self.hard, excess, 0)
        finite = ca.fabs(ca.sum1(after)) + ca.sum1(
            ca.if_else(posed, ca.if_else(h[: self.limits, 0] <= 0, 0, h[: self.limits, 0]), 0)
        )
        return [
            (results[f.COST], cost + self._penalty(h) + ca.if_else(finite < np.inf, 0, np.nan)),
            (results[f.VIOLATION], ca.sum1(broken)),
            (results[f.SQUARES], ca.sumsqr(broken)),
            (results[f.WORST], _largest(broken)),
            (results[f.WORST_FIXED], _largest(ca.if_else(self.cap < 0, excess, 0))),
        ]

    def _weights(self, guess: ca.SX, h: ca.SX, centre: ca.SX, when: ca.SX) -> Updates:
        """A row whose multiplier is guessed to lie between its bounds is active. The others keep the guess."""
        active = ca.logic_and(self.low < guess, guess < self.high)
        D = ca.if_else(active, 1 / self._softness(h), 0)
        return [
            (self.D, ca.if_else(when, D, self.D)),
            (self.e, ca.if_else(when, ca.if_else(active, centre + D * h, guess), self.e)),
        ]

    def _linearise(self) -> Updates:
        ocp, kind, z, s, keep = self.ocp, self.kind, self.z, self.settings, self.record.keep
        taken, blend = s[f.RENEW] > 1, ca.if_else(s[f.RENEW], s[f.BLEND], 0)
        point, following = ca.if_else(taken, self.trial, self.point), ca.if_else(taken, self.own.trial_next, self.next)
        y, costate = (
            old + ca.if_else(blend, blend * (new - old), 0)
            for old, new in ((self.y, self.found), (self.costate, self.found_costate))
        )
        updates = [(self.point, point), (self.next, following), (self.y, y), (self.costate, costate)]

        weights, p = ca.SX.sym("y", self.rows.numel()), ca.SX.sym("p", self.ahead)
        after, J, lagrangian = ca.SX(0, 1), ca.SX(0, z.numel()), ca.dot(weights, self.rows)
        curvature = ca.SX(z.numel(), z.numel())
        if self.ahead:
            n, plain = ocp.model.x.numel(), ca.vertcat(ocp.model.x, kind.u)
            after, J, H = step_derivatives(ocp.model, p[:n])
            pick = ca.jacobian(plain, z)
            after = ca.vertcat(after, ocp.next_memories)
            J = ca.vertcat(ca.mtimes(J, pick), ca.jacobian(ocp.next_memories, z))
            curvature, lagrangian = ca.mtimes([pick.T, H, pick]), lagrangian + ca.dot(p[n:, 0], ocp.next_memories)
        hessian, gradient = ca.hessian(kind.cost, z)
        curvature += ca.hessian(lagrangian, z)[0]
        count = point.numel()
        beside = point + s[f.NUDGE] * self.scale[:count] * (1 + fixed_uniform(count, 1))
        graphs = (
            kind.cost,
            self.rows,
            after,
            ca.jacobian(self.rows, z),
            J,
            s[f.OBJECTIVE] * gradient,
            ca.tril(hessian),
            ca.tril(curvature),
        )
        cost, h, after, *derivatives = ca.cse(self._at(beside, *graphs, more=[weights, p], values=[y, costate]))
        gap = ca.if_else(s[f.HAS_GAPS], ocp.difference(after, following), 0) if self.ahead else after
        self.h, self.gap = keep(ca.densify(h), updates), keep(gap, updates)
        self.softness = self._softness(self.h)
        self.C, self.J, self.g, hessian, curvature = (keep(ca.sparsify(each), updates) for each in derivatives)
        self.H = ca.tril2symm(ca.if_else(s[f.OBJECTIVE], hessian, 0) + ca.if_else(s[f.CURVATURE], curvature, 0))
        self.H += ca.diag(
            s[f.DAMPING] * self.per_scale**2
            + ca.vertcat(ca.SX(count, 1), ca.SX.ones(kind.slacks.numel()) * _SLACK_CURVATURE)
        )
        # A bound that is met and has no multiplier starts free, so that the Hessian shows if it is a saddle.
        firm = self.limits + kind.slack_rows.numel()
        met = ca.vertcat(h[:firm, 0] >= 0, ca.logic_and(h[firm:, 0] >= 0, ca.logic_not(s[f.OBJECTIVE])))
        guess = _clip(ca.if_else(blend, self.found, y + met * 1e-30), self.low, self.high)
        updates.append((self.own.results[f.GAP], ca.sum1(ca.fabs(gap) * self.per_scale[: self.ahead, 0])))
        return updates + self._merit(cost, h, after) + self._weights(guess, h, self._centre(y), s[f.RENEW])

    def _backward(self) -> Updates:
        """Eliminate the inputs from the stage's quadratic, last first. What is left is the parent's cost to go."""
        n, size, own = self.ocp.x.numel(), self.z.numel(), self.own
        P, C, H = ca.tril2symm(own.P), self.C, ca.SX(self.H)
        first = self.limits + self.kind.slack_rows.numel()
        for j in range(n, self.point.numel()):  # an active bound holds its input, however the plant curves there
            held = ca.sum1(self.D[[first + row for row in C[first:, j].row()], 0]) >= 1 / f.SOFTNESS
            H[j, j] = ca.if_else(held, ca.fabs(H[j, j]), H[j, j])
        M = ca.tril(H + ca.mtimes(C.T, ca.mtimes(ca.diag(self.D), C)) + ca.mtimes(self.J.T, ca.mtimes(P, self.J)))
        g = self.g + ca.mtimes(C.T, self.e) + ca.mtimes(self.J.T, own.v + ca.mtimes(P, self.gap))
        pivots, eliminated = [], list[tuple[ca.SX, ca.SX]]()
        for j in range(size - 1, n - 1, -1):
            row, inverse = M[j, :j], -1 / M[j, j]
            pivots.append(M[j, j])
            eliminated.insert(0, (row * inverse, g[j] * inverse))
            M, g = M[:j, :j] + ca.tril(ca.mtimes(eliminated[0][0].T, row)), g[:j] + eliminated[0][0].T * g[j]
        law = ca.SX(0, n + 1)
        for row, offset in eliminated:
            law = ca.vertcat(law, ca.horzcat(row[:, :n], offset) + ca.mtimes(row[:, n:], law))
        updates: Updates = []
        self.law, every = self.record.keep(law, updates), ca.vertcat(ca.SX(0, 1), *pivots)
        totals = ca.vertcat(*ca.project(M, ca.Sparsity.lower(n)).nonzeros(), g)
        parents = ca.vertcat(*self.parent.P.nonzeros(), self.parent.v)
        if len(self.ocp.stages) > self.ocp.virtual.horizon + 1:
            totals += ca.if_else(self.first_child, 0, parents)
        checks = [
            (own.results[f.INDEFINITE], ca.sum1(every <= 0)),
            (own.results[f.PIVOTS], ca.sum1(every) + ca.sum1(law[:, n])),
        ]
        return [*updates, (parents, totals), *checks]

    def _forward(self) -> Updates:
        dx = self.parent.step_next
        d = ca.vertcat(dx, ca.mtimes(self.law, ca.vertcat(dx, 1)))
        return [(self.d, d), (self.own.step_next, ca.mtimes(self.J, d) + self.gap)]

    def _judge(self) -> Updates:
        """How far the step is from solving the QP, and what it promises. H d is what it leaves of the KKT equations."""
        own, d, moved = self.own, self.d, ca.mtimes(self.C, self.d)
        y, h, bent = self.e + self.D * moved, self.h + moved, ca.mtimes(self.H, d)
        found = _clip(y + h - self.softness * (y - self.centre), self.low, self.high)
        errors, left = ca.fabs(found - y), ca.if_else(self.hard, self._excess(h), 0)
        costate = ca.mtimes(ca.tril2symm(own.P), own.step_next) + own.v
        results = {
            f.ERROR: _largest(errors * ca.if_else(self.D, 1e-3, 1)),
            f.STEP: _largest(
                ca.fabs(d * self.per_scale)[self.ocp.x.numel() * (not self.ahead) : self.point.numel(), 0]
            ),
            f.RESIDUAL: _largest(ca.fabs(bent * self.scale)),
            f.DESCENT: ca.dot(self.g, d) + self.settings[f.OBJECTIVE] * (self._penalty(h) - self._penalty(self.h)),
            f.GIVE: _largest(ca.fabs(self.softness * (found - self.centre))),
            f.LEFT: ca.sum1(left),
            f.LEFT_SQUARES: ca.sumsqr(left),
            f.MULTIPLIER: _largest(ca.fabs(found[: self.limits, 0])),
        }
        return [(self.found, found), (self.found_costate, costate), *((own.results[k], v) for k, v in results.items())]

    def _interior(self) -> tuple[Updates, Updates]:
        """Newton's method on  h + C d - μ (y⁺ - y) + s_low - s_high = 0  and  s |y⁺ - bound| = τ."""
        s, count, new = self.settings, self.rows.numel(), self.record.new
        y, slacks, aim, on = new(count), new(count + self.limits), new(1), self.low < self.high
        sides = ca.vertcat(ca.SX.eye(count), -ca.SX.eye(count)[: self.limits, :])
        ends, used = ca.vertcat(self.low, -self.high[: self.limits, 0]), ca.vertcat(on, on[: self.limits, 0])
        rooms, change = ca.mtimes(sides, y) - ends, self.e + self.D * ca.mtimes(self.C, self.d) - y
        room_change = ca.mtimes(sides, change)
        slack_change = (aim - slacks * room_change) / rooms - slacks
        results = {
            f.BLOCKING: _largest(ca.if_else(used, -room_change / rooms, 0)),
            f.SLACK_BLOCKING: _largest(ca.if_else(used, -slack_change / slacks, 0)),
            f.PRODUCT: ca.sum1(ca.if_else(used, rooms * slacks, 0)),
            f.BY_MULTIPLIER: ca.sum1(ca.if_else(used, room_change * slacks, 0)),
            f.BY_SLACK: ca.sum1(ca.if_else(used, rooms * slack_change, 0)),
            f.BY_BOTH: ca.sum1(ca.if_else(used, room_change * slack_change, 0)),
            f.PAIRS: ca.sum1(used),
        }

        going, tau = s[f.ADVANCING] > 1, s[f.CENTRE]
        first = ca.fmin(tau / ca.fmax(-self.h, 0.1), (self.low + self.high) / 2)
        after = ca.if_else(going, y + s[f.SHARE] * change, first)
        per_room = 1 / (ca.mtimes(sides, after) - ends)
        slacks_after = ca.if_else(going, slacks + s[f.SLACK_SHARE] * slack_change, tau * per_room)
        D = 1 / (self.softness + ca.mtimes(ca.fabs(sides).T, slacks_after * per_room))
        e = after + D * (self.h - self.softness * (after - self.centre) + tau * ca.mtimes(sides.T, per_room))
        state = [
            (y, after),
            (slacks, slacks_after),
            (aim, tau),
            (self.D, ca.if_else(on, D, 0)),
            (self.e, ca.if_else(on, e, 0)),
        ]
        return (
            [(self.own.results[key], value) for key, value in results.items()],
            [(old, ca.if_else(s[f.ADVANCING], value, old)) for old, value in state],
        )

    def _rollout(self) -> Updates:
        """The trial: a share of the QP's step; or the step put through the plant, under the Riccati feedback."""
        ocp, n, m, alpha = self.ocp, self.ocp.x.numel(), self.kind.u.numel(), self.settings[f.ALPHA]
        x = self.parent.trial_next
        u = self.point[n:, 0] + ca.mtimes(self.law[:m, :], ca.vertcat(ocp.difference(x, self.point[:n]), alpha))
        u = _clip(ca.if_else(alpha < 0, self.trial[n:, 0], u), ocp.low[:m, 0], ocp.high[:m, 0])
        after = ca.vertcat(ocp.model.next_state, ocp.next_memories) if self.ahead else ca.SX(0, 1)
        cost, h, after = self._at(ca.vertcat(x, u), self.kind.cost, self.rows, after)
        results = self.own.results
        updates = [(self.trial, ca.vertcat(x, u))]
        if self.ahead:
            updates.append((results[f.MOTION], _largest(ca.fabs(after - x) * ocp.per_state)))
            following = ca.if_else(self.settings[f.LINEAR], self.next + alpha * self.own.step_next, after)
            gap = ca.dot(ca.fabs(ocp.difference(after, following)), ocp.per_state)
            updates += [(self.own.trial_next, ocp.wrap(following)), (results[f.GAP], gap)]
        return updates + self._merit(cost, h, after)
