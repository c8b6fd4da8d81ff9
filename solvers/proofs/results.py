"""What `certify` gives."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import sympy as sp

from feasym.solvers.core.arrays import Floats, Mask, as_states, describe
from feasym.solvers.core.model import lowered
from feasym.solvers.core.polytope import Polytope
from feasym.solvers.feasibility.labelling import Label
from feasym.solvers.feasibility.result import FeasibilityMap
from feasym.solvers.proofs.checker import claims
from feasym.solvers.proofs.checker.barriers import is_empty
from feasym.solvers.proofs.inner import Cover, cell_boxes
from feasym.solvers.proofs.system import DisturbedEnclosure, IntervalModel
from feasym.solvers.viability.polytope_set import PolytopeSet
from feasym.solvers.viability.result import LargestEFR
from feasym.symbolic.errors import shorten
from feasym.symbolic.problem import Problem

HULL_ROUNDING = 1e-9  # how far inside its rows a state must be to count as in the hull of a polytope's vertices


def _columns(problem: Problem, states: Any) -> tuple[Floats, tuple[int, ...]]:
    given = as_states(states, problem.plant, "states")
    return lowered(problem).wrapped(given.reshape(-1, given.shape[-1]).T), given.shape[:-1]


def _plant_name(sampling: claims.Sampling) -> str:
    return f"the {sampling[0] if sampling[0] in ('continuous', 'discrete') else 'sampled'} plant"


@dataclass(frozen=True, eq=False, repr=False)
class AttractionRegion:
    """A proven region of attraction: the states of `window` with V <= `level`.

    `limit` is the lowest state at which a condition was seen to fail, or None if the boxes ran out before that.
    """

    certificate: claims.LevelCertificate
    limit: Floats | None

    @cached_property
    def exact(self) -> bool:
        """Whether the setpoint is an equilibrium exactly, and not only to rounding."""
        return claims.rests_exactly(self.problem, self.value, self.certificate.policy, self.certificate.centre)

    @property
    def problem(self) -> Problem:
        return self.certificate.problem

    @property
    def certificates(self) -> tuple[Any, ...]:
        return (self.certificate,)

    @property
    def level(self) -> float:
        return self.certificate.level

    @property
    def value(self) -> sp.Expr:
        """V, less its value at the setpoint."""
        return self.certificate.value

    @property
    def window(self) -> Floats:
        return self.certificate.window

    @property
    def residual(self) -> float:
        """A bound on the size of the HJB residual in the region. It is infinite if none was found."""
        return self.certificate.residual

    @property
    def blur(self) -> Floats:
        """How near each state is proven to come to the setpoint: 0, unless that is an equilibrium only to rounding."""
        return np.abs(self.certificate.frame).sum(1) * claims.BLUR * (not self.exact)

    def value_at(self, states: Any) -> Floats:
        """An upper bound of V that is tight to rounding."""
        given = as_states(states, self.problem.plant, "states")
        columns = given.reshape(-1, given.shape[-1]).T
        return self._value.plain(columns, columns)[1].reshape(given.shape[:-1])[()]

    def contains(self, states: Any) -> Mask:
        given, (low, high) = as_states(states, self.problem.plant, "states"), self.window.T
        return ((low < given) & (given < high)).all(-1) & (self.value_at(given) < self.level)

    @cached_property
    def _value(self) -> DisturbedEnclosure:
        system = IntervalModel(self.problem, False)
        return system.bounds(system.x, [system.of_states([self.value])(system.x)])

    def __str__(self) -> str:
        x, plant = self.problem.plant.x, _plant_name(self.certificate.sampling)
        ranges = ", ".join(
            f"{name} in [{low:.4g}, {high:.4g}]" for name, (low, high) in zip(x, self.window, strict=True)
        )
        goal = describe(x, self.certificate.centre) + ("" if self.exact else f", to within {describe(x, self.blur)}")
        lines = [f"Proven for {plant}: from V <= {self.level:.6g} with {ranges}, every run keeps the constraints"]
        lines[0] += f" and tends to {goal}."
        laws = (f"{u} = {shorten(law)}" for u, law in zip(self.problem.plant.u, self.certificate.policy, strict=True))
        lines.append(", ".join([f"V = {shorten(self.value)}", *laws]))
        if np.isfinite(self.residual):
            lines.append(f"There the HJB residual is at most {self.residual:.3g} in size.")
        if self.limit is not None:
            lines.append(f"Just above that level a condition fails, at {describe(x, self.limit)}.")
        elif self.certificate.squares:
            lines.append("The budget of boxes ran out, and sums of squares gave this level. A higher one may hold.")
        else:
            lines.append("The budget of boxes ran out, and that set the level. A far higher one may hold.")
        return "\n".join(lines)

    def __repr__(self) -> str:
        cause = "sums of squares" if self.certificate.squares else "the budget, which ran out"
        note = f", set by {cause}" * (self.limit is None)
        return f"AttractionRegion({self.problem.name!r}, level={self.level:.6g}{note})"


@dataclass(frozen=True, eq=False, repr=False)
class BarrierVerdict:
    """A certificate, or a `counterexample`, or else the `undecided` boxes as (box, state, end)."""

    problem: Problem
    functions: tuple[sp.Expr, ...]
    certificate: claims.BarrierCertificate | None
    counterexample: Floats | None
    undecided: Floats

    @property
    def valid(self) -> bool:
        """True only if that is proven."""
        return self.certificate is not None

    @cached_property
    def empty(self) -> bool:
        """Whether it is valid only because its set has no state in the window."""
        return self.certificate is not None and is_empty(self.certificate)

    @property
    def certificates(self) -> tuple[Any, ...]:
        return (self.certificate,) if self.certificate else ()

    def __bool__(self) -> bool:
        return self.valid

    def __str__(self) -> str:
        if claim := self.certificate:
            barrier = f"the barrier {', '.join(f'{shorten(B)} <= 0' for B in claim.functions)} with rate {claim.rate:g}"
            if self.empty:
                return f"Nothing is proven: {barrier} is valid only because its set has no state in the window."
            return f"Proven for {_plant_name(claim.sampling)}: {barrier} is valid on the whole window."
        if self.counterexample is not None:
            where = describe(self.problem.plant.x, self.counterexample)
            return f"The barrier is not valid: no allowed input meets its conditions at {where}."
        where = describe(self.problem.plant.x, self.undecided[0].mean(1))
        return (
            f"Nothing is proven: the barrier is undecided on {len(self.undecided):,} boxes, "
            f"such as the one at {where}. The budget ran out there, or a condition is a tie or undefined."
        )

    def __repr__(self) -> str:
        return f"BarrierVerdict({self})"


@dataclass(frozen=True, eq=False, repr=False)
class CertifiedMap(FeasibilityMap):
    """A map in which a label is `proven` only where the checker confirms it."""

    certificates: tuple[Any, ...] = field(default=(), kw_only=True)

    def __repr__(self) -> str:
        return _with_shortfalls(super().__repr__(), self)


@dataclass(frozen=True, eq=False, repr=False)
class CertifiedEFR(LargestEFR):
    """A largest EFR between two proven sets of cells. `lost_cells` marks what is cut away to leave the outer one.

    For a linear plant, `inner_polytope` may take the place of the inner cells.
    """

    certificates: tuple[Any, ...] = field(default=(), kw_only=True)
    lost_cells: Mask = field(kw_only=True)
    inner_polytope: Polytope | None = field(default=None, kw_only=True)

    @property
    def inner_cells(self) -> Mask:
        return np.asarray(self.certificates[0].steps > 0)

    @property
    def shares(self) -> tuple[float, float]:
        """The parts of the window that the inner and the outer set take."""
        inner = self.inner_cells
        if self.inner_polytope is not None:
            inner = self.in_inner(np.mean(cell_boxes(self.problem.plant, inner.shape), 0).T)
        return float(inner.mean()), float(1 - self.lost_cells.mean())

    def in_inner(self, states: Any) -> Mask:
        """Whether some inputs are proven to keep each state safe for ever."""
        if self.inner_polytope is None:
            return self._among(self.inner_cells, states)
        columns, batch = _columns(self.problem, states)
        return (self.inner_polytope.excess(columns) <= -HULL_ROUNDING).reshape(batch)[()]

    def in_outer(self, states: Any) -> Mask:
        """False only where every state of the cell is proven lost."""
        return ~self._among(self.lost_cells, states)

    def proven_input(self, states: Any) -> tuple[Floats, claims.Ints]:
        """The input of each state's cell, and for how many steps to hold it. NaN and 0 outside the inner set."""
        (columns, batch), inside = _columns(self.problem, states), self.in_inner(states)
        if (polytope := self.inner_polytope) is not None:
            inputs = PolytopeSet(self.problem, polytope, polytope).safest(columns)
            return np.where(inside[..., None], inputs.T.reshape(*batch, len(inputs)), np.nan), inside.astype(np.int64)
        inner, window = self.certificates[0], self.problem.plant.window
        counts = np.array(inner.steps.shape)[:, None]
        cell = tuple(np.clip((columns - window[:, :1]) / np.diff(window) * counts, 0, counts - 1).astype(int))
        inputs = inner.inputs[cell].reshape(*batch, inner.inputs.shape[-1])
        return np.where(inside[..., None], inputs, np.nan), inner.steps[cell].reshape(batch) * inside

    def __repr__(self) -> str:
        return _with_shortfalls(super().__repr__(), self)

    def _among(self, cells: Mask, states: Any) -> Mask:
        columns, batch = _columns(self.problem, states)
        return among(self.problem, cells, columns).reshape(batch)[()]


def among(problem: Problem, cells: Mask, states: Floats) -> Mask:
    return Cover(problem.plant, cells.shape, states, states, 1e-9).within(cells)


def shortfalls(region: CertifiedMap | CertifiedEFR) -> list[str]:
    """What a reader would take a certified map to prove, and it does not."""
    found, kinds = [], set(map(type, region.certificates))
    if not region.proven[region.labels != Label.VIOLATING].any():
        found.append("nothing is proven of the nodes that keep the constraints")
    elif not region.proven[region.labels == Label.ENDLESS].any():
        found.append("no node is proven safe")
    if isinstance(region, CertifiedEFR) and region.inner_polytope is None and not region.inner_cells.any():
        found.append(f"the inner set is empty with the {region.inner_cells.size:,} cells that the budget allows")
    left = np.count_nonzero((region.labels == Label.INFEASIBLE) & ~region.proven)
    if left and claims.LossCertificate in kinds:
        found.append(f"the search gave up or ran out of budget at {left:,} infeasible nodes")
    return found


def _with_shortfalls(text: str, region: CertifiedMap | CertifiedEFR) -> str:
    return "; ".join([f"{text[:-1]}; {region.proven.sum()} proven", *shortfalls(region)]) + ")"


def tally(region: FeasibilityMap) -> dict[str, dict[str, int]]:
    """For each label, how many nodes are proven and how many are only observed."""
    return {
        label.name.lower(): {
            "proven": (proven := int(region.proven[region.labels == label].sum())),
            "observed": count - proven,
        }
        for label, count in region.counts.items()
        if count and label not in (Label.UNKNOWN, Label.LASTING)
    }
