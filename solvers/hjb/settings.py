"""The user's choice of bases and of the iteration, checked, and the defaults that follow from the plant."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import casadi as ca
import numpy as np
import sympy as sp

from feasym.solvers.core.arrays import Floats
from feasym.solvers.core.options import positive
from feasym.solvers.hjb.features import Features, anchored, monomials
from feasym.solvers.hjb.flow import Flow
from feasym.solvers.hjb.iteration import METHODS, Schedule
from feasym.symbolic.basis import count_monomials
from feasym.symbolic.errors import ModelError, choice, located, shorten, whole_number
from feasym.symbolic.hjb import bound_feedback, of_states
from feasym.symbolic.plant import Plant
from feasym.symbolic.problem import MAX_DEGREE, Bases, Problem

HIGHEST_TRIED = 8
MOST_TRIED = 500  # unknowns, when no degree is given
MAX_UNKNOWNS = 2000
LARGE = 100  # unknowns, above which a fit that fails is given fewer further chances


@dataclass(frozen=True)
class BasisChoice:
    """The bases of one attempt. With a model there is no actor."""

    degree: int | None
    critic: Features
    actor: Features | None


@dataclass(frozen=True, eq=False)
class Start:
    """The first policy, as its departure from the cheapest input, and the first value. With none it bootstraps."""

    schedule: Schedule
    demand: ca.SX
    value: ca.SX | None


@dataclass(frozen=True)
class Settings:
    """The keyword arguments that `solve_hjb` and `learn_hjb` share. Each is described in docs/hjb.md."""

    method: str = "bias_pi"
    start: Any = None
    start_value: Any = None
    gamma: float | None = None
    adapt: bool | None = None
    thresholds: tuple[float, float] | None = None
    tolerance: float = 1e-10
    stop: str = "value"
    max_steps: int = 300

    @classmethod
    def of(cls, plant: Plant, **given: Any) -> Settings:
        readers: dict[str, Callable[[Any], Any]] = {
            "method": lambda value: choice(str(value).replace("-", "_"), METHODS),
            "start": lambda value: _start(value, plant),
            "start_value": lambda value: of_states(value, plant),
            "adapt": bool,
            "thresholds": lambda value: _thresholds(value, plant),
            "stop": lambda value: choice(value, ("value", "weights")),
            "max_steps": lambda value: whole_number(value, 1, 100_000),
        }
        checked: dict[str, Any] = {}
        for key, value in given.items():
            with located("option"):
                choice(key, [*readers, "gamma", "tolerance"])
            if value is not None and key not in readers:
                checked[key] = positive(key, value, plant, or_zero=key == "gamma")
            elif value is not None:
                with located(key):
                    checked[key] = readers[key](value)
        settings = cls(**checked)
        if settings.method != "bias_pi" and settings.thresholds:
            raise ModelError('thresholds: only the method "bias_pi" has them; leave them out.')
        if settings.method == "policy_iteration" and settings.gamma:
            raise ModelError('gamma: policy iteration has none; leave it out, or use "bias_pi" or "discounted".')
        return settings

    @property
    def is_steered(self) -> bool:
        """Whether the user chose how the iteration runs, and so must hear if it fails."""
        return replace(self, tolerance=Settings.tolerance) != Settings()

    def discount(self, flow: Flow) -> float:
        """The rate at which the cost itself is discounted."""
        if self.method != "discounted":
            return 0.0
        return flow.rates[0] / 10 if self.gamma is None else self.gamma

    def starts(self, flow: Flow, points: Floats) -> Iterator[Start]:
        """LQR where there is one, and then the zero policy, unless the user has named a start."""
        regulator, (slowest, fastest) = flow.regulator, flow.rates
        value = None if self.start_value is None else regulator.lower([self.start_value])
        if self.start == "lqr" and flow.lqr is None:
            raise ModelError('start: the linearised plant has no stabilising LQR; use "zero".')
        if self.start in (None, "lqr") and flow.lqr is not None:
            offset = regulator.x - flow.goal.x
            first = ca.bilin(ca.DM(flow.lqr.riccati), offset, offset) if value is None else value
            schedule = self._schedule(flow, min(fastest, 10 * slowest))
            yield Start(schedule, ca.mtimes(ca.DM(flow.lqr.actor.T), offset), first)
            if self.start or self.method != "bias_pi":
                return
        demand = ca.SX.zeros(len(flow.goal.u))
        if isinstance(self.start, tuple):
            demand = regulator.lower(self.start) - regulator.lower(regulator.cost.cheapest)
        # The bootstrap has a finite value only if γ exceeds twice the rate at which the plant spreads.
        gamma = max(2.5 * flow.growth(points[:, :256]), fastest)
        yield Start(self._schedule(flow, gamma), demand, value)
        if self.start is not None and self.gamma is None and self.method == "bias_pi":
            yield Start(self._schedule(flow, 4 * gamma), demand, value)

    def _schedule(self, flow: Flow, suggested: float) -> Schedule:
        gamma = self.discount(flow)
        if self.method == "bias_pi":
            gamma = suggested if self.gamma is None else self.gamma
        adapt = self.gamma is None if self.adapt is None else self.adapt
        return Schedule(self.method, gamma, adapt, self.thresholds, self.tolerance, self.stop, self.max_steps)


def wanted_bases(problem: Problem, degree: Any, basis: Any, actor: Any) -> Bases:
    """The arguments, or else the model's [bases]. Each is a degree, a list of expressions or None."""
    if degree is not None and basis is not None:
        raise ModelError("degree: a basis is given too; leave one of the two out.")
    basis, actor = ([each] if isinstance(each, str | sp.Expr) else each for each in (basis, actor))
    critic = basis if degree is None else degree
    if critic is None:
        critic, actor = problem.bases.critic, problem.bases.actor if actor is None else actor
    with located("[bases] critic" if degree is None else "degree"):
        if degree is not None or (critic is not None and not np.iterable(critic)):
            critic = whole_number(critic, 2, MAX_DEGREE)
    with located("[bases] actor"):
        if actor is not None and not np.iterable(actor):
            actor = whole_number(actor, 1, MAX_DEGREE)
    return Bases(*(each if each is None or isinstance(each, int) else tuple(each) for each in (critic, actor)))


def choices(flow: Flow, wanted: Bases, with_actor: bool, most: float) -> Iterator[BasisChoice]:
    """The bases that were asked for, or each degree in turn while there are at most `most` unknowns."""
    plant, centre = flow.regulator.plant, flow.goal.x

    def size(given: Any, lowest: int) -> int:
        return count_monomials(len(centre), given, lowest) if isinstance(given, int) else len(given)

    def built(given: Any, lowest: int, key: str) -> Features:
        if isinstance(given, int):
            return monomials(plant, centre, lowest, given)
        with located(f"[bases] {key}"):
            return anchored(given, plant, centre, flat=lowest == 2)

    for critic in range(2, HIGHEST_TRIED + 1) if wanted.critic is None else [wanted.critic]:
        actor = wanted.actor
        if with_actor and actor is None:
            actor = critic - 1 if isinstance(critic, int) else _actor_for(built(critic, 2, "critic"), plant)
        unknowns = size(critic, 2) + (len(plant.u) * size(actor, 1) if with_actor else 0)
        if wanted.critic is None and critic > 2 and unknowns > min(most, MOST_TRIED):
            return
        if unknowns > MAX_UNKNOWNS:
            raise ModelError(
                f"degree: the basis has {unknowns:,} unknowns, and the limit is {MAX_UNKNOWNS:,}; use a smaller one."
            )
        degree = critic if isinstance(critic, int) else None
        yield BasisChoice(degree, built(critic, 2, "critic"), built(actor, 1, "actor") if with_actor else None)


def _actor_for(critic: Features, plant: Plant) -> int:
    """The degree of the critic's gradient, or 3 if that is no polynomial."""
    degree = plant.degree(*critic.basis)
    return int(degree) - 1 if math.isfinite(degree) else 3


def _start(value: Any, plant: Plant) -> Any:
    if isinstance(value, str) and value.strip().casefold() in ("lqr", "zero"):
        return value.strip().casefold()
    return tuple(bound_feedback(value, plant))


def _thresholds(value: Any, plant: Plant) -> tuple[float, float]:
    if np.shape(value) != (2,) or not 0 < plant.number(value[0]) < plant.number(value[1]) < math.inf:
        raise ModelError(f"got {shorten(value)}, but it must be a lower and a higher positive number, such as (8, 30).")
    return plant.number(value[0]), plant.number(value[1])
