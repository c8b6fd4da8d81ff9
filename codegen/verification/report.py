"""What was checked, where, and how closely the code agreed."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from feasym.codegen.routine import Floats
from feasym.symbolic.errors import SolverError, shorten


class VerificationError(SolverError):
    """Generated code disagrees with its expression, or could not be compared with it at enough points."""


@dataclass(frozen=True)
class Count:
    """The points of one output or branch. `ill_conditioned` counts compared ones where rounding leaves under 6 digits.

    A point is skipped where the expression is not defined or has no derivative, where floats overflow, and where
    rounding may flip a branch.
    """

    name: str
    compared: int
    skipped: int
    ill_conditioned: int = 0

    def __str__(self) -> str:
        loose = f" ({self.ill_conditioned} ill-conditioned)" * bool(self.ill_conditioned)
        counts = f"{self.compared} compared{loose}, {self.skipped} skipped"
        return f"{self.name}: {counts if self.compared or self.skipped else 'not reached'}"


@dataclass(frozen=True)
class Worst:
    """The comparison that used most of its tolerance. `error` is absolute."""

    output: str
    point: Mapping[str, float]
    value: float
    reference: float
    error: float
    tolerance: float

    def __str__(self) -> str:
        point = ", ".join(f"{name} = {value!r}" for name, value in self.point.items())
        return (
            f"{self.output} at {point} is {self.value!r}, and the reference is {self.reference!r} "
            f"(error {self.error:.2g}, tolerance {self.tolerance:.2g})"
        )


@dataclass(frozen=True, eq=False)
class Samples:
    """A row a point. A tolerance is infinite, and its reference 0, where the entry was skipped."""

    points: Floats
    references: Floats
    tolerances: Floats


@dataclass(frozen=True, repr=False)
class Report:
    """`proved` says for each expression whether its lowering was proved exactly. Derivatives are only compared."""

    name: str
    target: str
    order: int
    domain: Mapping[str, tuple[float, float]]
    outputs: tuple[Count, ...]
    branches: tuple[Count, ...]
    worst: Worst | None
    proved: tuple[bool, ...]
    samples: Samples = field(compare=False)

    @property
    def compared(self) -> int:
        return sum(output.compared for output in self.outputs)

    @property
    def skipped(self) -> int:
        return sum(output.skipped for output in self.outputs)

    def text(self, most: int | None = None) -> str:
        """With at most so many lines for the outputs, and for the branches."""
        reference = "high-precision differences" if self.order else "high-precision values"
        ranges = ", ".join(f"{name} in [{low:g}, {high:g}]" for name, (low, high) in self.domain.items())
        lines = [
            f'{self.name}, target "{self.target}": verified against {reference} at {len(self.samples.points)} points.',
            f"Lowering proved exactly for {sum(self.proved)} of {len(self.proved)} expressions.",
            f"Domain: {ranges if most is None else shorten(ranges, 400)}.",
            *([f"Worst: {self.worst}."] if self.worst else []),
        ]
        for title, counts in (("Outputs", self.outputs), ("Branches", self.branches)):
            lines += [f"{title}:"] * bool(counts) + [f"  {count}" for count in counts[:most]]
            lines += [f"  and {len(counts) - most} more"] if most is not None and len(counts) > most else []
        return "\n".join(lines)

    def __repr__(self) -> str:
        return self.text(12)
