"""The options of an MPC, each declared once. Model files, archives and the command line all derive from this.

It imports nothing heavy, since `feasym --help` reads it.
"""

from dataclasses import KW_ONLY, MISSING, dataclass, field, fields
from typing import Any, NamedTuple

# ruff: noqa: RUF009 (`_option` gives a field)

FORMS = ("pointwise", "barrier", "soft")
SOLVERS = ("ipopt", "fatrop", "sqpmethod")


class Option(NamedTuple):
    """`takes` is "N", "NUMBER", "RELATION" (any number of them), or the words to choose from.

    `help` is for the command line, and `description` for editors of model files.
    """

    takes: str | tuple[str, ...]
    help: str
    description: str
    required: bool

    @property
    def is_number(self) -> bool:
        return self.takes in ("N", "NUMBER")

    @property
    def repeats(self) -> bool:
        return self.takes == "RELATION"

    @property
    def choices(self) -> tuple[str, ...]:
        return () if isinstance(self.takes, str) else self.takes


def _option(default: Any, takes: str | tuple[str, ...], help: str, description: str = "") -> Any:
    return field(default=default, metadata={"option": Option(takes, help, description or help, default is MISSING)})


@dataclass(frozen=True, repr=False)
class MPCOptions:
    horizon: Any = _option(MISSING, "N", "The MPC's horizon.", "How many steps are predicted.")
    _: KW_ONLY
    form: Any = _option(
        None, FORMS, "The form of the MPC's constraints.", "How the constraints are imposed; pointwise by default."
    )
    steps: Any = _option(
        None,
        "N",
        "How many predicted steps are constrained.",
        "How many predicted steps are constrained; the horizon by default.",
    )
    rate: Any = _option(None, "NUMBER", "The barrier's rate, above 0 and at most 1.")
    rows: str = _option(
        "each",
        ("each", "last"),
        "A barrier row at each step, or only the last.",
        "A barrier row at each step (the default), or only at the last.",
    )
    constraints: Any = _option(
        None,
        "RELATION",
        "What the MPC imposes in place of the constraints.",
        "What the MPC imposes in place of [constraints].",
    )
    weight: Any = _option(None, "NUMBER", "The penalty weight of a unit of soft violation.")
    terminal: Any = _option(
        (),
        "RELATION",
        "A constraint on the last predicted state.",
        'Relations on the last predicted state, or "invariant" to have a set computed.',
    )
    between: Any = _option(
        0,
        "N",
        "Constrain this many instants inside each step too.",
        "How many instants inside each step are constrained too.",
    )
    solver: Any = _option(None, SOLVERS, "Solve with one of CasADi's solvers, in place of feasym's own.")
    iterations: Any = _option(None, "N", "The most iterations of a solve. A feasible plan then counts, optimal or not.")


OPTIONS: dict[str, Option] = {each.name: each.metadata["option"] for each in fields(MPCOptions)}
