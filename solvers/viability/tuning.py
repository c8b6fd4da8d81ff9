"""The search for a horizon or a barrier rate whose EFR is a given share of the largest."""

from collections.abc import Callable
from dataclasses import dataclass

from feasym.solvers.feasibility.result import FeasibilityMap
from feasym.solvers.viability.result import LargestEFR
from feasym.symbolic.errors import ModelError, SolverError, choice, located
from feasym.symbolic.mpc import MPC

LONGEST_HORIZON = 64
_RATES = (1.0, 0.8, 0.6, 0.5, 0.4, 0.3, 0.25, 0.2, 0.15, 0.12, 0.1, 0.08, 0.06, 0.04, 0.03, 0.02, 0.01, 0.005, 0.002)
_RATE_HALVINGS = 4


@dataclass(frozen=True, eq=False)
class Tuning:
    """`mpc` has the tuned `key`, and its map `region` covers `share` of `largest`. `tried` lists (value, share)."""

    key: str
    mpc: MPC
    share: float
    tried: tuple[tuple[float, float], ...]
    region: FeasibilityMap
    largest: LargestEFR

    @property
    def value(self) -> float:
        return getattr(self.mpc, self.key)  # type: ignore[no-any-return]

    def __repr__(self) -> str:
        return f"Tuning({self.key} {self.value:g} reaches {self.share:.2%} of the largest EFR)"


def search(
    mpc: MPC,
    key: str | None,
    share: float,
    reference: Callable[[], LargestEFR],
    mapped: Callable[[MPC, LargestEFR], FeasibilityMap],
) -> Tuning:
    """An EFR need not grow with the horizon, so every horizon is tried in turn. Rates are tried from the highest."""
    with located("key"):
        key = choice(key or ("rate" if mpc.form == "barrier" else "horizon"), ("horizon", "rate"))
    largest, tried = reference(), {}
    found: list[tuple[MPC, float, FeasibilityMap]] = []
    if not largest.efr.any():
        raise ModelError("none of these states is in the largest EFR, so it has no share to reach; map other states.")

    def reaches(value: float) -> bool:
        region = mapped(candidate := mpc.replace(**{key: value}), largest)
        tried[value] = largest.share(region)
        if not found or tried[value] >= share or share > found[0][1] < tried[value]:
            found[:] = [(candidate, tried[value], region)]
        return tried[value] >= share

    values = range(mpc.steps or 1, max(LONGEST_HORIZON, mpc.horizon) + 1) if key == "horizon" else _RATES
    value = next((value for value in values if reaches(value)), None)
    if key == "rate" and value is None:  # the peak may lie between two of the rates
        peak = _RATES.index(found[0][0].rate)
        high, low = _RATES[max(peak - 1, 0)], _RATES[min(peak + 1, len(_RATES) - 1)]
        value = next((v for step in range(1, 12) if reaches(v := round(high - (high - low) * step / 12, 5))), None)
    elif key == "rate" and value is not None and value < 1:
        above = _RATES[_RATES.index(value) - 1]
        for _ in range(_RATE_HALVINGS):
            middle = float(f"{(value + above) / 2:.3g}")
            value, above = (middle, above) if reaches(middle) else (value, middle)
    tuned, reached, region = found[0]
    best = Tuning(key, tuned, reached, tuple(tried.items()), region, largest)
    if value is None:
        span = f"horizon up to {values[-1]}" if key == "horizon" else f"rate at horizon {mpc.horizon}"
        raise SolverError(
            f"No {span} reaches {share:.2%} of the largest EFR, and the best is {best.share:.2%} at {key} "
            f"{best.value:g}; ask for less, or change the cost, the form or the terminal set.",
            best,
        )
    return best
