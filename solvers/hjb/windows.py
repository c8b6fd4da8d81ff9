"""A log cut into windows that span no reset and no gap, with the weights that integrate over each."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.ndimage import rank_filter

from feasym.solvers.core.arrays import Floats, Ints, Mask

_GAP = 5.0  # times the usual interval nearby
_JUMP = 5.0  # times the usual speed nearby
_NEARBY, _USUAL = 15, 9  # "usual" is the tenth smallest of fifteen
_SAMPLES_AT_ONCE = 4096  # the features of this many stay in the processor's cache


@dataclass(frozen=True, eq=False)
class LogColumns:
    """A log in columns. Stretch k is unbroken from sample `first[k]` over `intervals[k]` intervals."""

    t: Floats
    x: Floats
    u: Floats
    first: Ints
    intervals: Ints

    @classmethod
    def of(cls, t: Floats, x: Floats, u: Floats, run: Ints) -> LogColumns:
        """Stretches end with their run, where the clock stops, goes back or skips, and where the state jumps."""
        dt = np.diff(t)
        joined = (dt > 0) & (run[1:] == run[:-1])
        if joined.any():
            moves = np.diff(x) / np.maximum(np.ptp(x, axis=1), np.finfo(float).tiny)[:, None]
            step, distance = dt[joined], np.sqrt(np.einsum("ij,ij->j", moves, moves))[joined]
            # Noise makes a short interval look fast, and a long one is far, so a jump must be both.
            breaks = distance > _JUMP * _usual(distance)
            if step.max() > 1.01 * step.min():
                breaks = (breaks & (distance / step > _JUMP * _usual(distance / step))) | (step > _GAP * _usual(step))
            joined[joined] = ~breaks
        edges = np.flatnonzero(np.diff(joined, prepend=False, append=False))
        return cls(t, x, u, edges[::2], edges[1::2] - edges[::2])

    def windows(self, length: int, hold: bool, tapered: bool) -> Windows:
        """Each stretch in equal parts of at most `length` intervals. Tapered windows overlap by half."""
        parts = -(-self.intervals // length)
        pieces = 2 * parts - 1 if tapered else parts
        stretch = np.repeat(np.arange(len(parts)), pieces)
        place = (np.arange(len(stretch)) - (np.cumsum(pieces) - pieces)[stretch]) / (2 if tapered else 1)
        start, end = ((k * self.intervals[stretch] // parts[stretch]).astype(int) for k in (place, place + 1))
        # One short trapezoid is far less accurate than the rest, and a short taper averages no noise away.
        kept = end - start >= min(length // 4 if tapered else 2, np.median(end - start) if len(end) else 0)
        return Windows(self, (self.first[stretch] + start)[kept], (end - start)[kept], hold, tapered)


@dataclass(frozen=True, eq=False)
class Windows:
    """Arrays are (window, node). A short window repeats its last sample, with no weight.

    The test function w is 1, or if `tapered` sin²(π(t - a)/(b - a)), which keeps sensor noise out of the ends.
    """

    samples: LogColumns
    first: Ints
    intervals: Ints
    hold: bool
    tapered: bool

    def __len__(self) -> int:
        return len(self.first)

    def __getitem__(self, some: Mask | Ints | slice) -> Windows:
        return replace(self, first=self.first[some], intervals=self.intervals[some])

    def thinned(self, count: int) -> Windows:
        """At most `count`, from all over the log."""
        return self if len(self) <= count else self[np.sort(np.random.default_rng(0).permutation(len(self))[:count])]

    def blocks(self) -> Iterator[slice]:
        size = max(1, _SAMPLES_AT_ONCE // self.nodes.shape[1])
        return (slice(start, start + size) for start in range(0, len(self), size))

    @property
    def is_simpson(self) -> bool:
        """A held input puts a kink at each sample, and under a taper the trapezoid averages noise best."""
        return not (self.hold or self.tapered) and bool(self.intervals.max() > 1)

    @cached_property
    def nodes(self) -> Ints:
        return self.first[:, None] + np.minimum(np.arange(self.intervals.max() + 1), self.intervals[:, None])

    @cached_property
    def elapsed(self) -> Floats:
        return self.samples.t[self.nodes] - self.samples.t[self.first, None]

    @cached_property
    def x(self) -> Floats:
        return self.samples.x.take(self.nodes, axis=1)

    @cached_property
    def middles(self) -> Floats:
        return self.samples.x.take(self.first + self.intervals // 2, axis=1)

    @cached_property
    def u(self) -> Floats:
        """The inputs to integrate. A held one acts over the interval after its sample, so a node blends two."""
        u = self.samples.u.take(self.nodes, axis=1)
        if not self.hold:
            return u
        return _to_nodes(u[..., :-1] * self._areas / 2) / np.where(self.weights > 0, self.weights, 1.0)

    @cached_property
    def weights(self) -> Floats:
        """Of ∫w·y dt."""
        return _simpson(np.diff(self.elapsed), self.intervals) if self.is_simpson else _to_nodes(self._areas / 2)

    @cached_property
    def differences(self) -> Floats:
        """Of ∫w·dy, which is w(b)y(b) - w(a)y(a) - ∫(dw/dt)y dt."""
        return -np.diff(self._test, prepend=0.0, append=0.0)

    @cached_property
    def _test(self) -> Floats:
        """w in the middle of each interval."""
        if not self.tapered:
            return np.ones((len(self), self.nodes.shape[1] - 1))
        return np.sin(np.pi / 2 * (self.elapsed[:, 1:] + self.elapsed[:, :-1]) / self.elapsed[:, -1:]) ** 2

    @cached_property
    def _areas(self) -> Floats:
        return self._test * np.diff(self.elapsed)


def _usual(values: Floats) -> Floats | np.float64:
    return rank_filter(values, _USUAL, _NEARBY, mode="mirror") if len(values) >= _NEARBY else np.median(values)


def _to_nodes(shares: Floats) -> Floats:
    """Each interval's share, given to both of its ends."""
    nodes = np.zeros((*shares.shape[:-1], shares.shape[-1] + 1))
    nodes[..., :-1] = shares
    nodes[..., 1:] += shares
    return nodes


def _simpson(h: Floats, intervals: Ints) -> Floats:
    """Simpson's weights on uneven intervals. An odd last interval takes the parabola through the sample before it."""
    weights = np.zeros((len(h), h.shape[1] + 1))
    pairs = h.shape[1] // 2 * 2
    whole = h[:, 1:pairs:2] > 0
    a, b = (np.where(whole, h[:, k:pairs:2], 1.0) for k in (0, 1))
    sixth = whole * (a + b) / 6
    weights[:, 0:pairs:2] += sixth * (2 - b / a)
    weights[:, 1:pairs:2] += sixth * (a + b) ** 2 / (a * b)
    weights[:, 2 : pairs + 1 : 2] += sixth * (2 - a / b)
    odd = np.flatnonzero((intervals % 2 == 1) & (intervals > 1))
    end = intervals[odd]
    a, b = h[odd, end - 2], h[odd, end - 1]
    weights[odd, end] += (2 * b + 3 * a) * b / (6 * (a + b))
    weights[odd, end - 1] += (b + 3 * a) * b / (6 * a)
    weights[odd, end - 2] -= b**3 / (6 * a * (a + b))
    weights[intervals == 1, :2] = h[intervals == 1, :1] / 2
    return weights
