"""Compare code with the reference, within what rounding can explain."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from feasym.codegen.program import Program
from feasym.codegen.routine import Floats, Rows
from feasym.codegen.specification import Specification
from feasym.codegen.verification.branches import Branches
from feasym.codegen.verification.points import choose_points
from feasym.codegen.verification.proof import proved
from feasym.codegen.verification.reference import Reference
from feasym.codegen.verification.report import Count, Report, Samples, VerificationError, Worst
from feasym.codegen.verification.rounding import EPSILON, error_bounds

FEWEST_COMPARED = 5
_FEWEST_POINTS, _MOST_POINTS = 12, 60
_BUDGET = 150_000  # operations of the reference, shared among the points
_QUICK_BITS, _QUICK_STEP = 300, 2.0**-90
_CAREFUL_BITS, _CAREFUL_STEP = 2400, 2.0**-400  # enough to add the least float to the greatest
_MARGIN = 4  # for the second-order terms that the bound leaves out


class Verifier:
    """The points and reference values of one specification, for any code that claims to compute it."""

    def __init__(self, specification: Specification) -> None:
        self._specification = s = specification
        s.routine  # noqa: B018 (an operation with no rule is refused by the lowering, by name)
        self._orders = [[s.symbols.index(symbol) for symbol in symbols] for symbols in s.derivatives]
        reference = Reference(s.tree, s.symbols, _QUICK_BITS)
        count = min(max(_BUDGET // reference.cost(self._orders), _FEWEST_POINTS), _MOST_POINTS)
        self.points, self._spread = choose_points(s, count), count
        self._branches, rows = Branches(s.tree), []
        for point in self.points.tolist():
            values = reference.values(point)
            self._branches.visit(values)
            rows.append(reference.entries(values, self._orders, _QUICK_STEP))
        self._references = np.array(rows).reshape(len(rows), math.prod(s.full_shape))
        self._slack = np.zeros_like(self._references)
        if self._orders:  # a difference quotient of a zero slope is not quite zero
            sizes = np.where(np.isfinite(self._references), abs(self._references), 0.0)
            self._slack += 1e-20 * np.sort(sizes, axis=0)[len(sizes) // 2]
        self._refined: set[int] = set()

    def check(self, evaluate: Rows, target: str, program: Program | None = None) -> Report:
        """Raise unless `evaluate`, which runs `program` (by default the specification's), is right."""
        s = self._specification
        arguments = s.split(self.points)
        values, bounds = np.zeros((2, *self._references.shape))  # entries left out as zero are checked too
        values[:, s.kept] = evaluate(arguments)
        bounds[:, s.kept] = error_bounds(program or s.routine.program, arguments)
        tolerances, shares = self._compare(values, bounds)
        for point in np.flatnonzero((shares > 1).any(axis=1)):
            self._refine(int(point))
            tolerances, shares = self._compare(values, bounds)
            if shares[point].max() > 1:
                raise VerificationError(
                    f'the "{target}" code is wrong: {self._worst(point, values, tolerances, shares)}.'
                )
        compared = np.isfinite(tolerances)
        references = np.where(compared, self._references, 0.0)
        outputs, branches = self._counts(compared, references, tolerances)
        return Report(
            s.name,
            target,
            len(self._orders),
            {str(symbol): (low, high) for symbol, (low, high) in zip(s.symbols, s.domain.tolist(), strict=True)},
            outputs,
            branches,
            self._worst(shares.max(axis=1).argmax(), values, tolerances, shares) if shares.size else None,
            tuple(proved(s, s.program_of(s.values) if s.derivatives or s.sparse else program or s.routine.program)),
            Samples(self.points, references[:, s.kept], tolerances[:, s.kept]),
        )

    def _compare(self, values: Floats, bounds: Floats) -> tuple[Floats, Floats]:
        """Each tolerance, infinite where skipped, and the share of it that the error takes, -1 where skipped."""
        with np.errstate(all="ignore"):
            tolerances = _MARGIN * bounds + 2 * EPSILON * abs(self._references) + self._slack + 1e-300
            compared = np.isfinite(tolerances)
            shares = np.nan_to_num(abs(values - self._references) / tolerances, nan=np.inf)
        return np.where(compared, tolerances, np.inf), np.where(compared, shares, -1.0)

    @cached_property
    def _careful(self) -> Reference:
        return Reference(self._specification.tree, self._specification.symbols, _CAREFUL_BITS)

    def _refine(self, point: int) -> None:
        """Before the code is blamed: more digits, and differences from both sides, which must agree."""
        if point in self._refined:
            return
        self._refined.add(point)
        values = self._careful.values(self.points[point].tolist())
        steps = (_CAREFUL_STEP, -_CAREFUL_STEP / 1024)
        forward, backward = (np.array(self._careful.entries(values, self._orders, step)) for step in steps)
        with np.errstate(all="ignore"):
            spread = abs(forward - backward)
            self._references[point] = np.where(spread <= 1e-12 * (1 + abs(forward)), backward, np.nan)
            self._slack[point] += 2 * spread

    def _counts(self, compared: Any, references: Floats, tolerances: Floats) -> tuple[Any, Any]:
        s, total = self._specification, len(self.points)
        loose = compared & (tolerances > 1e-6 * abs(references)) & (tolerances > 1e-12)
        counts = zip(self._labels, compared.sum(0).tolist(), loose.sum(0).tolist(), strict=True)
        outputs = tuple(Count(label, done, total - done, rough) for label, done, rough in counts)
        shape = (total, len(s.outputs), math.prod(map(len, self._orders)))
        branches = self._branches.counts(compared.reshape(shape).any(axis=2))
        defined = np.isfinite(self._references).reshape(shape).any(axis=2)
        # The points after the spread ones crowd around switches, so they alone do not show that a branch is common.
        spread = defined & (np.arange(total) < self._spread)[:, None]
        few = [output for output in outputs if output.compared < FEWEST_COMPARED]
        for branch, of_all, of_spread in zip(branches, *map(self._branches.counts, (defined, spread)), strict=True):
            if not branch.compared and 4 * of_all.compared >= total and 4 * of_spread.compared >= self._spread:
                few.append(branch)
        if few:
            raise VerificationError(
                f"too few points to verify {few[0]}; give a domain, or a model's ranges, "
                "on which it is real and within the range of floats."
            )
        return outputs, branches

    @cached_property
    def _labels(self) -> list[str]:
        return self._specification.labels()

    def _worst(self, point: Any, values: Floats, tolerances: Floats, shares: Floats) -> Worst:
        at = point, shares[point].argmax()
        value, reference = float(values[at]), float(self._references[at])
        where = dict(zip(map(str, self._specification.symbols), self.points[point].tolist(), strict=True))
        return Worst(self._labels[at[1]], where, value, reference, abs(value - reference), float(tolerances[at]))
