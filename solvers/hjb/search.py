"""From bases to a checked solution: iterate on each, test it in closed loop, and keep the cheapest."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import casadi as ca
import numpy as np

from feasym.solvers.core.arrays import Floats, Mask, describe
from feasym.solvers.hjb.features import Features, monomials
from feasym.solvers.hjb.flow import Flow
from feasym.solvers.hjb.iteration import RANK_DEFICIENT, Equation, Iteration
from feasym.solvers.hjb.least_squares import LeastSquaresSystem
from feasym.solvers.hjb.regulator import Graph
from feasym.solvers.hjb.result import BasisTrial, Diagnostics, HjbSolution, Reading, ValidationRuns
from feasym.solvers.hjb.runs import closed_loop_runs
from feasym.solvers.hjb.settings import LARGE, BasisChoice, Settings
from feasym.symbolic.errors import SolverError
from feasym.symbolic.sampling import hold_matrix

_NEAR_STARTS, _NEAR = 4, 0.05
_FAILED_DEGREES, _COSTLY = 2, 300  # the search ends after this many failures in a row, past this many unknowns
_ZERO = 1e-7  # an eigenvalue this small beside the largest has no sign


class Fitted(Equation, Protocol):
    points: Floats
    names: list[Any]

    def first_policy(self, demand: ca.SX) -> Floats: ...

    def inputs(self, unknowns: Floats) -> ca.SX: ...

    def actor(self, unknowns: Floats) -> Floats | None: ...


class HjbJob(Protocol):
    """tolerance: of the test runs. exact_below: a regression residual so small that no larger basis can gain.

    placements: how many of a basis's equations have to give a sound policy before the rest are skipped.
    """

    flow: Flow
    tolerance: float
    exact_below: float
    placements: int

    @property
    def reading(self) -> Reading | None: ...

    @property
    def starts(self) -> Floats: ...

    @property
    def checks(self) -> Floats:
        """States from all over the domain, wherever an equation was fitted."""
        ...

    def equations(self, critic: Features, actor: Features | None) -> Iterator[Fitted]: ...

    def residual(self, critic: Features, weights: Floats) -> float: ...


@dataclass(frozen=True, eq=False)
class Candidate:
    """`fault` is empty if it passed every check. LQR has no `system`."""

    choice: BasisChoice
    weights: Floats
    actor_weights: Floats | None
    system: LeastSquaresSystem | None
    diagnostics: Diagnostics
    fault: str

    @property
    def runs(self) -> ValidationRuns:
        assert self.diagnostics.runs is not None
        return self.diagnostics.runs


class Search:
    def __init__(self, job: HjbJob, settings: Settings) -> None:
        self.job, self.flow, self.settings, self.x = job, job.flow, settings, job.flow.regulator.x
        goal, far = self.flow.goal.x[:, None], job.starts
        # Bounded inputs may lose every distant start, whatever the policy.
        self.starts = np.hstack([far, goal + _NEAR * (far[:, :_NEAR_STARTS] - goal)])
        self.near = np.arange(self.starts.shape[1]) >= far.shape[1]
        self.discount = settings.discount(self.flow)

    def best(self, choices: Iterable[BasisChoice], against_lqr: bool) -> HjbSolution:
        """With `against_lqr`, LQR is the answer unless something beats it."""
        tried: list[Candidate] = []
        failed = 0
        for choice in choices:
            tried += (found := list(self._candidates(choice)))
            failed = 0 if any(map(self._is_sound, found)) else failed + 1
            if self._is_final(found[-1]) or (failed >= _FAILED_DEGREES and found[-1].diagnostics.unknowns > _COSTLY):
                break
        passed = [each for each in tried if not each.fault]
        if not passed and (not against_lqr or not self._lqr_works(tried)):
            last = max(tried, key=lambda each: each.diagnostics.runs is not None)
            raise SolverError(f"No usable policy: {last.fault}.", self._diagnostics(last, tried, []))
        if against_lqr and self._lqr_works(tried):
            passed.append(self._lqr())
        winner = self._cheapest(passed)
        self._require_stable_when_held(winner, tried)
        choice, problem = winner.choice, self.flow.regulator.problem
        return HjbSolution(
            problem,
            self.flow.goal,
            "lqr" if winner.system is None else self.settings.method,
            choice.degree,
            choice.critic.basis.exprs,
            winner.weights,
            None if choice.actor is None else choice.actor.basis.exprs,
            winner.actor_weights,
            self._diagnostics(winner, tried, passed),
        )

    @cached_property
    def lqr_runs(self) -> ValidationRuns | None:
        return None if self.flow.lqr is None else self._runs(self.flow.lqr_inputs(self.flow.lqr))

    def _runs(self, inputs: ca.SX, needed: Mask | None = None) -> ValidationRuns:
        return closed_loop_runs(self.flow, inputs, self.starts, self.discount, self.job.tolerance, needed)

    def _is_exact(self, found: Candidate) -> bool:
        return not found.fault and found.diagnostics.regression_residual < self.job.exact_below

    def _is_sound(self, found: Candidate) -> bool:
        return not (found.fault or self._over_lqr(found) > 1 + 20 * self.job.tolerance)

    def _is_final(self, found: Candidate) -> bool:
        """Whether a larger basis is of no use."""
        return found.diagnostics.stop_reason == RANK_DEFICIENT or self._is_exact(found)

    def _candidates(self, choice: BasisChoice) -> Iterator[Candidate]:
        sound = 0
        for equation in self.job.equations(choice.critic, choice.actor):
            yield (found := self._candidate(choice, equation))
            sound += self._is_sound(found)
            if sound == self.job.placements or self._is_final(found):
                return

    def _lqr_works(self, tried: Sequence[Candidate]) -> bool:
        """LQR is no way round data that cannot fix even the smallest basis, or a start that the user asked for."""
        if tried[0].diagnostics.stop_reason == RANK_DEFICIENT:
            return False
        if self.settings.is_steered and all(each.fault for each in tried):
            return False
        return self.lqr_runs is not None and bool(self.lqr_runs.settled[self.near].all())

    def _cheapest(self, passed: Sequence[Candidate]) -> Candidate:
        """Of those no dearer than LQR, the ones that settle most runs; of those, the first that is cheapest."""
        if passed[-1].system is None:
            passed = [each for each in passed if self._is_sound(each)]
        if exact := [each for each in passed if self._is_exact(each)]:
            return exact[0]
        most = max(each.runs.settled.sum() for each in passed)
        passed = [each for each in passed if each.runs.settled.sum() == most]
        costs = self._mean_costs(passed)
        return passed[int(np.argmax(costs <= costs.min() * (1 + 20 * self.job.tolerance)))]

    def _over_lqr(self, candidate: Candidate) -> float:
        return replace(candidate.diagnostics, lqr_runs=self.lqr_runs).cost_over_lqr

    @staticmethod
    def _mean_costs(passed: Sequence[Candidate]) -> Floats:
        costs = np.array([each.runs.costs for each in passed])
        common = np.isfinite(costs).all(0)
        return costs[:, common].sum(1) / max(common.sum(), 1)

    def _candidate(self, choice: BasisChoice, equation: Fitted) -> Candidate:
        """The first start that leads to a positive critic and a stable loop."""
        for start in self.settings.starts(self.flow, equation.points):
            critic = None
            if start.value is not None:
                critic = LeastSquaresSystem(
                    equation.features, Graph([self.x], start.value)(equation.points)[0]
                ).solve()[0]
            iteration = Iteration(equation, start.schedule, equation.first_policy(start.demand), critic)
            diagnostics, fault = self._inspect(choice, equation, iteration)
            if (
                not fault
                or iteration.reason == RANK_DEFICIENT
                or (diagnostics.unknowns > LARGE and start.value is not None)
            ):
                break
        if not fault:
            needed = self.near if self.lqr_runs is None else self.near | self.lqr_runs.settled
            diagnostics = replace(diagnostics, runs=(runs := self._runs(equation.inputs(iteration.unknowns), needed)))
            if (lost := needed & ~runs.settled).any():
                state = describe(self.flow.regulator.plant.x, runs.starts[np.argmax(lost)])
                fault = f"the run from {state} does not reach the setpoint; try another degree or a smaller window"
        actor = equation.actor(iteration.unknowns) if iteration.converged else None
        return Candidate(choice, iteration.critic, actor, iteration.system, diagnostics, fault)

    def _inspect(self, choice: BasisChoice, equation: Fitted, iteration: Iteration) -> tuple[Diagnostics, str]:
        """Every check short of the test runs."""
        flow, unknowns = self.flow, len(iteration.system.columns)
        found = Diagnostics(iteration.reason, iteration.history, iteration.rank, unknowns)
        if iteration.reason == RANK_DEFICIENT:
            names = iteration.system.confused(equation.names, unknowns - iteration.rank)
            source, remedy = ("points", "give more varied points, or remove features that repeat others")
            if self.job.reading:
                source, remedy = (
                    "data",
                    "add independent exploration to each input, start from other states, or drop features",
                )
            return found, f"the {source} cannot tell apart {names} (rank {iteration.rank} of {unknowns}); {remedy}"
        if not iteration.converged:
            remedy = "try another degree, gamma or window"
            if flow.lqr is None:
                remedy = "check that the inputs can stabilise the plant, whose linearisation has no LQR"
            return found, f"the iteration stopped ({iteration.reason}); {remedy}"
        values = iteration.critic @ choice.critic.values(self.job.checks)
        found = replace(
            self._shape(found, choice.critic, iteration.critic, equation.inputs(iteration.unknowns)),
            regression_residual=iteration.system.misfit(iteration.unknowns),
        )
        if values.min() < -_ZERO * values.max() or found.eigenvalues[0] < -_ZERO * found.eigenvalues[-1]:
            remedy = "leave the degree out, so that each is tried, or use Bias-PI with a larger gamma"
            return found, f"the critic converged but is not positive; {remedy}"
        if found.poles.real.max(initial=0.0) > _ZERO * flow.rates[1]:
            return found, f"the loop has a pole at {found.poles.real.max():.3g} and is not stable; try another degree"
        return found, ""

    def _shape(self, found: Diagnostics, critic: Features, weights: Floats, inputs: ca.SX) -> Diagnostics:
        goal, points, value = self.flow.goal.x, self.job.checks, critic.combined(weights, self.x)
        distances = ((points - goal[:, None]) ** 2).sum(0)
        curvature = np.nan_to_num(Graph([self.x], ca.hessian(value, self.x)[0] / 2).at(goal), posinf=0.0, neginf=0.0)
        jacobian = self.flow.jacobian(inputs).at(goal)
        return replace(
            found,
            least_value=float(((weights @ critic.values(points))[distances > 0] / distances[distances > 0]).min()),
            eigenvalues=np.linalg.eigvalsh(curvature).astype(float),
            poles=np.linalg.eigvals(jacobian) if np.isfinite(jacobian).all() else np.empty(0),
        )

    def _lqr(self) -> Candidate:
        flow, lqr, plant = self.flow, self.flow.lqr, self.flow.regulator.plant
        assert lqr is not None
        choice = BasisChoice(2, monomials(plant, flow.goal.x, 2, 2), monomials(plant, flow.goal.x, 1, 1))
        weights = (2 * lqr.riccati - np.diag(lqr.riccati.diagonal()))[np.triu_indices(len(lqr.riccati))]
        found = Diagnostics("no basis did better than LQR", runs=self.lqr_runs)
        found = self._shape(found, choice.critic, weights, flow.lqr_inputs(lqr))
        return Candidate(choice, weights, lqr.actor, None, found, "")

    def _require_stable_when_held(self, winner: Candidate, tried: Sequence[Candidate]) -> None:
        """A plant with a sampling time holds its inputs, which a fast loop may not survive."""
        flow, choice = self.flow, winner.choice
        if (dt := flow.regulator.plant.dt) is None:
            return
        if choice.actor is None or winner.actor_weights is None:
            inputs = flow.greedy_inputs(choice.critic.combined(winner.weights, self.x))
        else:
            inputs = flow.actor_inputs(choice.actor.combined(winner.actor_weights, self.x))
        step = np.eye(len(flow.reach)) + hold_matrix(flow.linearised[0], dt) @ flow.jacobian(inputs).at(flow.goal.x)
        if np.isfinite(step).all() and np.abs(np.linalg.eigvals(step)).max() > 1 + _ZERO:
            raise SolverError(
                f"No usable policy: the optimal loop is not stable with inputs held for {dt:g}; "
                "shorten [time] step, or put a higher price on the inputs.",
                self._diagnostics(winner, tried, []),
            )

    def _diagnostics(self, of: Candidate, tried: Sequence[Candidate], passed: Sequence[Candidate]) -> Diagnostics:
        costs = dict(zip(passed, self._mean_costs(passed), strict=True)) if passed else {}
        trials = (BasisTrial(t.choice.degree, len(t.weights), float(costs.get(t, math.inf)), t.fault) for t in tried)
        found = replace(
            of.diagnostics,
            domain=self.flow.domain,
            reading=self.job.reading,
            trials=tuple(trials),
            lqr_runs=self.lqr_runs,
            hjb_residual=self.job.residual(of.choice.critic, of.weights)
            if len(of.diagnostics.eigenvalues)
            else math.nan,
        )
        if of.system is not None and np.isfinite(of.system.scales).all():
            found = replace(found, singular_values=of.system.spectrum()[0], column_scales=of.system.scales)
        return found
