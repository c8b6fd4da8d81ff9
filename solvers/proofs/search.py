"""The branch and bound that every proof uses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from feasym.solvers.core.arrays import Floats, Mask
from feasym.solvers.proofs.checker.claims import DEEPEST, Ints

_BATCH = 2048


@dataclass(frozen=True, eq=False)
class Boxes:
    """One column a box. `owner` numbers the root that it came from, and `path` is the way from there."""

    low: Floats
    high: Floats
    owner: Ints
    path: Ints
    depth: Ints

    @classmethod
    def roots(cls, ranges: Floats, count: int = 1) -> Boxes:
        low, high = np.repeat(ranges.T[:, :, None], count, 2)
        return cls(low, high, np.arange(count), np.ones(count, np.int64), np.zeros(count, np.int64))

    @classmethod
    def joined(cls, parts: Sequence[Boxes]) -> Boxes:
        return cls(*(np.concatenate(arrays, -1) for arrays in zip(*(vars(p).values() for p in parts), strict=True)))

    @property
    def middle(self) -> Floats:
        return (self.low + self.high) / 2

    def __len__(self) -> int:
        return len(self.path)

    def __getitem__(self, chosen: Any) -> Boxes:
        return Boxes(*(array[..., chosen] for array in vars(self).values()))

    def halved(self, schedule: Ints) -> Boxes:
        both, count = Boxes.joined([self, self]), len(self)
        axis, column = schedule[self.depth % len(schedule)], np.arange(count)
        both.high[axis, column] = both.low[axis, count + column] = self.middle[axis, column]
        return Boxes(both.low, both.high, both.owner, 2 * both.path + np.repeat([0, 1], count), both.depth + 1)


class Verdict(NamedTuple):
    """Where the claim holds on the whole box, and where it is refuted. Boxes of low `rank` are halved first."""

    settled: Mask
    refuted: Mask | None = None
    rank: Floats | None = None


@dataclass(frozen=True, eq=False)
class Outcome:
    """A root is proven when it owns no refuted and no undecided box."""

    settled: Boxes
    refuted: Boxes
    undecided: Boxes
    judged: int


def branch_and_bound(judge: Callable[[Boxes], Verdict], roots: Boxes, budget: int, schedule: Any = None) -> Outcome:
    """Halve what `judge` leaves open, for about `budget` boxes. One refuted box ends the work on its root."""
    schedule = np.arange(len(roots.low)) if schedule is None else np.asarray(schedule)
    pending, ranks, fresh, judged = roots[:0], np.empty(0), roots, 0
    settled, refuted = [pending], [pending]
    while len(fresh):
        holds, fails, rank = judge(fresh)
        judged += len(fresh)
        settled.append(fresh[holds])
        pending = Boxes.joined([pending, fresh[~holds]])
        ranks = np.concatenate([ranks, (fresh.depth if rank is None else rank)[~holds]])
        if fails is not None and fails.any():
            refuted.append(fresh[fails])
            alive = ~np.isin(pending.owner, fresh.owner[fails])
            pending, ranks = pending[alive], ranks[alive]
        divisible = np.flatnonzero(pending.depth < DEEPEST * bool(len(schedule)))
        count = min(max(_BATCH, len(divisible) // 8), max(budget - judged, 0) // 2)
        chosen = np.zeros(len(pending), bool)
        chosen[divisible[np.argsort(ranks[divisible], kind="stable")[:count]]] = True
        if not chosen.any():
            break
        fresh, pending, ranks = pending[chosen].halved(schedule), pending[~chosen], ranks[~chosen]
    return Outcome(Boxes.joined(settled), Boxes.joined(refuted), pending, judged)
