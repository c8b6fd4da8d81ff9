"""An MPC as an optimal control problem in stages, which every back end solves:

    minimise Σ_k cost(x_k, u_k, t_k)   subject to  rows(x_k, u_k, t_k) <= 0,  x_k = next(x_p, u_p) for k's parent p.

The t_k are the slacks of convex kinks. A barrier's h(x) of the step before is one more state, so a row has one stage.
Rows are divided by their scales, and the cost by its typical size.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import Any

import casadi as ca
import numpy as np
import sympy as sp

from feasym.codegen.targets.numpy import column_kernel
from feasym.solvers.control.mpc.smoothing import has_kinks
from feasym.solvers.core.arrays import Floats, Ints, Mask
from feasym.solvers.core.model import Kernel, Model
from feasym.solvers.core.tolerance import TIE_BREAK, TOLERANCE
from feasym.symbolic.kinks import Slacks
from feasym.symbolic.rows import VirtualRows

_SEAM = 10 * TOLERANCE  # the share of a period by which a plan stays short of a seam that it must not cross
_DRIFT = 1e5  # tolerances, by which integration may let a conserved quantity wander


@dataclass(frozen=True)
class StageKind:
    """The graphs of the stages that have inputs, or of the last ones, which have none.

    slack_rows: each piece of a kink, less its slack. slack_values: the least slacks that meet those rows.
    rows: each is from one of the `limits`, or guards a `seam` that it forbids to cross. An `equal` row has two sides.
    """

    u: ca.SX
    slacks: ca.SX
    slack_values: ca.SX
    slack_rows: ca.SX
    cost: ca.SX
    rows: ca.SX
    limits: Ints
    equal: Mask
    seam: Mask


@dataclass(frozen=True)
class Stage:
    """For each row: the `virtual` row behind it or -1, and its penalty weight, which is infinite if hard and 0 if off.

    A `fixed` row is one that no input moves.
    """

    parent: int
    step: int
    kind: StageKind
    virtual: Ints
    weight: Floats
    fixed: Mask


class OCP:
    """Every number that a parameter can change is a symbol of `constants`, so that a sweep compiles once.

    known: the disturbances and signals, which each stage has values of its own for.
    parents: of each stage, before it in the order. By default they form a chain. Leaves lie at the horizon, last.
    """

    def __init__(self, model: Model, virtual: VirtualRows, parents: tuple[int, ...] | None = None) -> None:
        self.model, self.virtual, scales, cost = model, virtual, model.scales, model.problem.cost
        fixed = len(model.plant.parameters)
        self.known = ca.vertcat(model.w, model.p[fixed:, 0])
        self.usual = np.concatenate([model.nominal, model.values[fixed:]])
        self._constants: list[tuple[ca.SX, Any]] = [(model.p[:fixed, 0], model.values[:fixed])]
        self.low, self.high, self.input_scale = map(self.constant, (*model.bounds.T, scales.input))

        self._h = model.lower_limits(virtual.limits)
        self._conserved = _conserved(model, virtual, self._h)
        self.limit_scales = model.row_scales(self._h) * np.where(self._conserved & (not model.plant.method), _DRIFT, 1)
        self._factors = self.constant(1 / self.limit_scales)
        self._barriers = {row.limit: row for row in virtual.rows if row.decay}
        self._memories = dict(zip(self._barriers, ca.SX.sym("earlier", len(self._barriers)).nonzeros(), strict=True))
        self.x = ca.vertcat(model.x, *self._memories.values())
        self.state_scale = self.constant(np.append(scales.state, np.ones(len(self._barriers))))
        self.per_state = self.constant(1 / np.append(scales.state, np.ones(len(self._barriers))))
        self.per_input = self.constant(1 / scales.input)
        first = (self._factors * self._h)[list(self._barriers), 0]
        self._first = ca.substitute(first, model.t, 0)
        self.next_memories = ca.vertcat(
            ca.SX(0, 1),
            *(
                self._factors[limit] * self._h[limit] if row.earlier == row.step - 1 else self._memories[limit]
                for limit, row in self._barriers.items()
            ),
        )

        costs = model.lower([cost.stage, cost.terminal])
        self.unit, tie_break, concave = _cost_scale(model, costs)
        self.cost_sees_state = concave or ca.depends_on(costs, model.x) or any(row.weight for row in virtual.rows)
        self._per_unit, origin = self.constant([1 / self.unit]), self.constant(scales.input_origin)
        self._tie_break = tie_break / 2 * ca.sumsqr((model.u - origin) * self.per_input)
        self.path, self.leaf = self._kind(cost.stage, last=False), self._kind(cost.terminal, last=True)
        self.stages: list[Stage] = []
        for parent in range(-1, virtual.horizon) if parents is None else parents:
            step = self.stages[parent].step + 1 if parent >= 0 else 0
            self.stages.append(self._stage(parent, step, self.leaf if step == virtual.horizon else self.path))

    def constant(self, values: Any) -> ca.SX:
        self._constants.append((symbols := ca.SX.sym("constant", len(values)), values))
        return symbols

    @property
    def constants(self) -> ca.SX:
        return ca.vertcat(*(symbols for symbols, _ in self._constants))

    def values(self, parameters: Floats | None = None, bounds: Floats | None = None) -> Floats:
        """Of the `constants`, with other parameters and bounds if they are given."""
        values = [given for _, given in self._constants]
        if parameters is not None and bounds is not None:
            values[:3] = parameters, *bounds.T
        return np.concatenate(values)

    def lifted(self, states: Floats, known: Floats, constants: Floats) -> Floats:
        """The plant's states, one a column, with the barriers' below them."""
        return np.vstack([states, self._first_memories(states, known, constants)]) if self._barriers else states

    def rows_at(self, kind: StageKind, point: Floats, known: Floats, constants: Floats) -> Floats:
        """At one [x, u]."""
        rows = ca.substitute(ca.substitute(kind.rows, kind.slacks, kind.slack_values), self.model.t, 0)
        function = ca.Function("rows", [ca.vertcat(self.x, kind.u), self.known, self.constants], [rows])
        return function(point, known, constants).full()[:, 0]

    @cached_property
    def _first_memories(self) -> Kernel:
        return column_kernel(self.first_memories)

    @cached_property
    def first_memories(self) -> ca.Function:
        return ca.Function("first", [self.model.x, self.known, self.constants], [self._first])

    def wrap(self, x: ca.SX) -> ca.SX:
        n = self.model.x.numel()
        return ca.vertcat(self.model.wrap(x[:n]), x[n:, 0])

    def difference(self, x: ca.SX, other: ca.SX) -> ca.SX:
        """x - other, the short way round."""
        n = self.model.x.numel()
        return ca.vertcat(self.model.wrap(x[:n] - other[:n], np.zeros(n)), x[n:, 0] - other[n:, 0])

    @cached_property
    def is_convex(self) -> bool:
        """Whether every local optimum is a global one, as the plant and the rows are affine and the cost is convex."""
        for kind in (self.path, self.leaf):
            z = ca.vertcat(self.x, kind.u, kind.slacks)
            hessian = ca.hessian(kind.cost, z)[0]
            rows = ca.vertcat(kind.rows, kind.slack_rows, self.model.next_state, self.next_memories)
            if self.model.periodic or not self.model.plant.is_linear or not _is_affine(rows, z):
                return False
            if not _is_affine(ca.gradient(kind.cost, z), z) or not _is_smooth(kind.cost):
                return False
            values = ca.Function("hessian", [self.constants, self.known], [hessian])(self.values(), self.usual).full()
            if np.linalg.eigvalsh(values).min() < -1e-12 * np.abs(values).max():
                return False
        return True

    @cached_property
    def has_kinks(self) -> bool:
        """Other than those that slacks and the rows of an `or` have taken care of."""
        curved = [self._h[k] for k, limit in enumerate(self.virtual.limits) if limit.h.func is not sp.Min]
        return has_kinks(ca.vertcat(self.model.f, self.path.cost, self.leaf.cost, *curved))

    def _kind(self, cost: sp.Expr, *, last: bool) -> StageKind:
        model, limits, slacks = self.model, self.virtual.limits, Slacks(self.model.plant)
        used = sorted({row.limit for row in self.virtual.rows if (row.step == self.virtual.horizon) == last})
        opposite = self._opposites(used)
        used = [limit for limit in used if limit not in opposite.values()]
        soft = {row.limit for row in self.virtual.rows if row.weight}
        joined = [
            limit for limit in used if limits[limit].h.func is sp.Min and not (limit in soft or limits[limit].instant)
        ]
        plain = [limit for limit in used if not limits[limit].instant and limit not in (*opposite, *joined)]
        smooth = [slacks.smooth(value) for value in (cost, *(limits[limit].h for limit in plain))]

        # Each slack is in the units of its kink's scale.
        t, slack_rows, least = ca.SX.sym("slack", len(slacks.pieces)), [], []
        bound, values = dict[sp.Symbol, ca.SX](), dict[sp.Symbol, ca.SX]()
        for (symbol, pieces), own in zip(slacks.pieces.items(), t.nonzeros(), strict=True):
            values[symbol] = ca.mmax(true := model.lower_with(pieces, values))
            scale = self.constant([model.row_scales(true).max()])
            slack_rows.append(model.lower_with(pieces, bound) / scale - own)
            bound[symbol] = scale * own
            least.append(values[symbol] / scale)
        stage_cost, *smooth_rows = ca.vertsplit(model.lower_with(smooth, bound))
        h = {limit: self._h[limit] for limit in used} | dict(zip(plain, smooth_rows, strict=True))
        rows = [
            (limit, self._factors[limit] * piece - self._allowance(limit))
            for limit in used
            for piece in (_pieces(model, limits[limit].h) if limit in joined else [h[limit]])
        ]
        seams = [(limit, row) for limit in used if limit not in soft for row in self._seams(limit)]
        return StageKind(
            ca.SX(0, 1) if last else model.u,
            t,
            ca.vertcat(ca.SX(0, 1), *least),
            ca.vertcat(ca.SX(0, 1), *slack_rows),
            self._per_unit * stage_cost + (0 if last else self._tie_break),
            ca.vertcat(ca.SX(0, 1), *(row for _, row in rows + seams)),
            np.array([limit for limit, _ in rows + seams], int),
            np.array([limit in opposite for limit, _ in rows] + [False] * len(seams), bool),
            np.arange(len(rows + seams)) >= len(rows),
        )

    def _allowance(self, limit: int) -> Any:
        return self._barriers[limit].decay * self._memories[limit] if limit in self._barriers else 0

    def _opposites(self, used: list[int]) -> dict[int, int]:
        """The pairs of limits that make an equality."""
        seen: dict[Any, int] = {}
        pairs = {}
        for index in used:
            limit = self.virtual.limits[index]
            when = limit.instant, tuple((r.step, r.decay, r.weight) for r in self.virtual.rows if r.limit == index)
            if (other := seen.pop((sp.Mul(-1, limit.h), when), None)) is None:
                seen[limit.h, when] = index
            else:
                pairs[other] = index
        return pairs

    def _seams(self, limit: int) -> list[ca.SX]:
        """A row that jumps where a periodic state wraps is a wall there, which its derivatives do not show."""
        model, h, walls = self.model, self._factors[limit] * self._h[limit], []
        for index in model.periodic:
            x, (low, high) = model.x[index], model.window[index]
            jump = ca.substitute(self._h[limit], x, low) - ca.substitute(self._h[limit], x, high)
            if np.abs(model.kernel(jump)(*model.scales.samples())).max() > TOLERANCE * self.limit_scales[limit]:
                for near, far in ((low, high), (high, low)):
                    beyond = ca.substitute(h, x, far) > TOLERANCE
                    walls.append(ca.if_else(beyond, (x - near) / (near - far) + _SEAM, -1))
        return walls

    def _stage(self, parent: int, step: int, kind: StageKind) -> Stage:
        posed, limits = self._posed.get(step, {}), kind.limits
        virtual = np.array([posed.get(limit, -1) for limit in limits], int)
        penalties = np.array([(self.virtual.rows[row].weight or np.inf) if row >= 0 else 0.0 for row in virtual])
        weight, fixed = penalties * self.limit_scales[limits] / self.unit, ~self._steered[step, limits]
        weight[fixed & (np.isfinite(weight) | kind.seam)] = 0.0
        return Stage(parent, step, kind, virtual, weight, fixed & (weight > 0))

    @cached_property
    def _posed(self) -> dict[int, dict[int, int]]:
        """The virtual row of each step and limit."""
        posed: dict[int, dict[int, int]] = {}
        for index, row in enumerate(self.virtual.rows):
            posed.setdefault(row.step, {})[row.limit] = index
        return posed

    @cached_property
    def _steered(self) -> Mask:
        """Whether some input reaches each limit at each step, going by which symbols each expression holds."""
        model, n = self.model, self.model.x.numel()
        outputs, variables = ca.vertcat(model.next_state, self._h), ca.vertcat(model.x, model.u).elements()
        uses = np.zeros((outputs.numel(), len(variables)), bool)
        for row, output in enumerate(outputs.elements()):
            held = {symbol.element_hash() for symbol in ca.symvar(output)}
            uses[row] = [variable.element_hash() in held for variable in variables]
        moved, steered = np.arange(len(variables)) >= n, []
        for _ in range(self.virtual.horizon + 1):
            reached = (uses & moved).any(1)
            moved[:n] = reached[:n]
            steered.append(reached[n:] & ~self._conserved)
        return np.array(steered)


def _cost_scale(model: Model, costs: ca.SX) -> tuple[float, float, bool]:
    """The stage cost's typical change, the weight that breaks ties if it is flat in an input, and if it curves down."""
    gradients = ca.jacobian(costs, ca.vertcat(model.x, model.u))
    sizes = model.row_scales(costs)[[bool(gradients[row, :].nnz()) for row in range(2)]]
    if not len(sizes):
        return 1.0, 1.0, False
    m = model.u.numel()
    hessians = model.kernel(ca.vec(ca.hessian(costs[0], model.u)[0]))(*model.scales.samples()).T.reshape(-1, m, m)
    least = np.linalg.eigvalsh(np.nan_to_num(hessians, posinf=0.0, neginf=0.0)).min()
    return float(sizes[0]), 0.0 if least > 0 else TIE_BREAK, bool(least < 0)


def _pieces(model: Model, h: sp.Expr) -> list[ca.SX]:
    """Smooth rows whose largest is h. Of the options of an `or`, they are the rows of the one that is best met."""
    if h.func is sp.Max:
        return [piece for part in h.args for piece in _pieces(model, part)]
    if h.func is not sp.Min:
        return [model.lower([h])]
    best = _pieces(model, h.args[0])
    for option in (_pieces(model, part) for part in h.args[1:]):
        better = ca.mmax(ca.vertcat(*option)) < ca.mmax(ca.vertcat(*best))
        best = [ca.if_else(better, new, old) for new, old in zip_longest(option, best, fillvalue=-1e30)]
    return best


def _conserved(model: Model, virtual: VirtualRows, h: ca.SX) -> Mask:
    """The sides of equalities that the plant keeps by itself, such as a quaternion's norm. No input can move them."""
    equal = np.array([isinstance(limit.relation, sp.Eq) and not limit.has_input for limit in virtual.limits], bool)
    if not equal.any():
        return equal
    if model.plant.kind == "continuous" and not model.plant.method:
        terms = ca.mtimes(ca.jacobian(h, model.x), ca.diag(model.f))
    else:
        terms = ca.horzcat(ca.substitute(h, model.x, model.next_state), -h)
    change, size = np.split(
        model.kernel(ca.vertcat(ca.sum2(terms), ca.sum2(ca.fabs(terms))))(*model.scales.samples()), 2
    )
    return np.asarray(equal & (np.abs(change) <= 1e-12 * size).all(1) & (size > 0).any(1))


def _is_smooth(graph: ca.SX) -> bool:
    """Whether it is a polynomial in its symbols and their inverses, so that a derivative misses no jump or kink."""
    function = ca.Function("graph", ca.symvar(graph), [graph])
    kinks = {ca.OP_FABS, ca.OP_FMIN, ca.OP_FMAX, ca.OP_SIGN, ca.OP_FLOOR, ca.OP_CEIL, ca.OP_LT, ca.OP_LE, ca.OP_FMOD}
    return kinks.isdisjoint(function.instruction_id(index) for index in range(function.n_instructions()))


def _is_affine(graph: ca.SX, variables: ca.SX) -> bool:
    return _is_smooth(graph) and not ca.depends_on(ca.jacobian(graph, variables), variables)
