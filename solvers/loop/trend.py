"""When a run that nothing else has settled may be called a survivor."""

import numpy as np

from feasym.solvers.core.arrays import Floats, Mask
from feasym.solvers.core.tolerance import TOLERANCE
from feasym.solvers.loop.closed_loop import ClosedLoop
from feasym.solvers.loop.probes import Probes
from feasym.solvers.loop.runs import Fate, Runs

MINIMUM_STEPS = 1000
STEP_BUDGET = 32 * MINIMUM_STEPS
BLOCK = MINIMUM_STEPS // 8  # spans, and their last quarters, are whole numbers of these
_PEAK_SCATTER = 0.1
_NOISE_SCATTER = 0.25
FAINT = 1e-5  # a scaled motion over a whole span
STEADY = 1.998  # a drift that gains this many times the ground in a span twice as long is not slowing
_SPAN = 6  # from this row on, `Runs.ground` is about the present span


def watch_trend(runs: Runs, loop: ClosedLoop, block: Floats, path: Floats, tick: int) -> None:
    """End the runs that no longer close on a constraint or break new ground, judged over spans of steps that double.

    A run closes if a row peaks higher than in the span before, or has only risen over the span's last quarter.
    `block` holds the rows as (row, step, run) for the latest steps, up to `tick`, and `path` some of their states.
    An autonomous loop is tried ahead of a drift, to see if anything changes along its line.
    """
    excess = block[:, -1]
    if runs.trend is None or runs.ground is None:
        runs.trend = np.stack([np.zeros_like(excess), *[excess] * 5])
        here, zero = path[:, 0], np.zeros_like(path[:, 0])
        runs.ground = np.stack([here, here, zero, zero, zero, zero, here, here, zero, here])
    earlier_rise, earlier_peak, peak, trough, latest, rise_start = runs.trend
    span_end = next(end for end in (MINIMUM_STEPS * 2**k // 2 for k in range(32)) if end >= tick)
    np.maximum(peak, block.max(1), out=peak)
    np.minimum(trough, block.min(1), out=trough)
    _cover(runs.ground, path)
    if tick <= span_end * 7 // 8:
        rise_start[:] = excess
    else:
        rise_start[(block[:, 0] < latest) | (block[:, 1:] < block[:, :-1]).any(1)] = np.inf
    latest[:] = excess
    if tick < span_end:
        return
    roaming = _roaming(runs.ground, loop, last=tick == STEP_BUDGET) & bool(len(block))
    if tick >= MINIMUM_STEPS:
        # A run that kept one affine piece all span, and is not endless in it, may turn round at any time.
        suspect = (runs.piece >= 0)[runs.index] & ~runs.changed_piece[runs.index]
        with np.errstate(invalid="ignore"):
            # The peaks of a steady oscillation scatter a little. Real growth doubles with the span.
            rise = peak - earlier_peak
            real = suspect | (rise > _PEAK_SCATTER * (peak - trough)) | (rise > 1.5 * earlier_rise)
            closing = ((real & (rise > TOLERANCE / 100)) | (excess - rise_start > TOLERANCE / 100)).any(0)
        earlier_rise[:] = np.where(real & (rise > 0), rise, np.inf)
        if loop.autonomous and (asked := roaming & ~closing & runs.open).any():
            roaming[asked] = ~Probes(loop, runs.x, runs.memory).only(asked).drift_steadily()
        if tick == STEP_BUDGET:
            runs.end(~closing & ~roaming, Fate.SURVIVED)
            runs.end(closing, Fate.STILL_CLOSING)
            runs.end(roaming, Fate.STILL_ROAMING)
        elif (calm := ~closing & ~roaming & ~suspect).any() and tick >= 2 * loop.last_surprise(STEP_BUDGET):
            runs.end(calm, Fate.SURVIVED)
    earlier_peak[:], peak[:], trough[:], runs.changed_piece[:] = peak, -np.inf, np.inf, False


def _cover(ground: Floats, path: Floats) -> None:
    """Take in some states of each run, shaped (state, step, run)."""
    span_low, span_high, stride, latest = ground[_SPAN:]
    np.minimum(span_low, path.min(1), out=span_low)
    np.maximum(span_high, path.max(1), out=span_high)
    with np.errstate(invalid="ignore", over="ignore"):
        np.maximum(stride, np.abs(path[:, 0] - latest), out=stride)
        if path.shape[1] > 1:
            np.maximum(stride, np.abs(np.diff(path, axis=1)).max(1), out=stride)
    latest[:] = path[:, -1]


def _roaming(ground: Floats, loop: ClosedLoop, *, last: bool) -> Mask:
    """Whether some state still moves into values that it has not had, as a ball does on its way up.

    Each span is twice the one before, so a steady drift gains twice the ground. That is no threat once the state has
    left its window far behind and does not slow down. A motion that is dying away may hide a drift, so it counts as
    well until it is faint. In the `last` span, a gain counts only if it brakes, or keeps its pace near the window.
    """
    low, high, covered, earlier_gain, earlier_lag, earlier_width, span_low, span_high, stride, latest = ground
    (start, end), scale = loop.model.window.T[:, :, None], loop.model.scales.state[:, None]
    with np.errstate(invalid="ignore", over="ignore"):
        low[:], high[:] = np.minimum(low, span_low), np.maximum(high, span_high)
        gain, width = high - low - covered, span_high - span_low
        lag, faint = 2 * earlier_gain - gain, width <= FAINT * scale
        # Samples miss the turning points of a steady swing by a little. A mix of swings sets records at no even pace.
        # So does a disturbance that varies, which may be noise.
        share = 0.01 if loop.autonomous else _NOISE_SCATTER
        chance = faint | (not loop.autonomous) | (last & (np.abs(lag) > 0.25 * gain))
        missed = np.divide(stride**2, width, out=np.full_like(width, np.inf), where=~chance)
        scatter = np.minimum(share * covered, missed) + TOLERANCE * scale
        quiet = gain <= np.maximum((1.5 if last else 0.4 * faint) * earlier_gain, scatter)
        quiet &= faint | (width <= 1.8 * earlier_width + stride)  # a drift may also go back over old ground
        if not last:
            quiet &= faint | (earlier_width - width <= np.maximum(share * width, stride / 2))
        half = (end - start) / 2
        far = ((span_low == low) & (low < start - half)) | ((span_high == high) & (high > end + half))
        roaming = ~quiet & ~(far & (last | (gain >= STEADY * earlier_gain)))
        if last:  # a state that loses more speed in each span than in the one before may yet turn round
            advancing = ~faint & (gain > 0.1 * covered) & ((latest == low) | (latest == high))
            roaming |= advancing & (lag > np.maximum(0.02 * earlier_gain, 2 * earlier_lag))
        covered[:], earlier_gain[:], earlier_lag[:], earlier_width[:] = high - low, gain, lag, width
    span_low[:], span_high[:], stride[:] = np.inf, -np.inf, 0.0
    return np.asarray(roaming.any(0))
