"""When a run that nothing else has settled may be called a survivor."""

from collections.abc import Callable

import numpy as np

from feasym.solvers.core.arrays import Floats, Mask
from feasym.solvers.core.model import Model
from feasym.solvers.core.runs import Fate, Runs
from feasym.solvers.core.tolerance import TOLERANCE

MINIMUM_STEPS = 1000
STEP_BUDGET = 32 * MINIMUM_STEPS
BLOCK = MINIMUM_STEPS // 8  # spans, and their last quarters, are whole numbers of these
_PEAK_SCATTER = 0.1


def watch_trend(
    runs: Runs, model: Model, block: Floats, path: Floats, tick: int, steady: Callable[[Mask], Mask] | None = None
) -> None:
    """End the runs that no longer close on a constraint or break new ground, judged over spans of steps that double.

    A run closes if a row peaks higher than in the span before, or has only risen over the span's last quarter.
    `block` holds the rows as (row, step, run) for the latest steps, up to `tick`, and `path` some of their states.
    `steady` tells which of some runs only drift along a line on which nothing changes.
    """
    excess = block[:, -1]
    if runs.trend is None or runs.ground is None:
        runs.trend = np.stack([np.zeros_like(excess), *[excess] * 5])
        runs.ground = np.stack([path[:, 0], path[:, 0], *np.zeros((2, *path[:, 0].shape))])
    earlier_rise, earlier_peak, peak, trough, latest, rise_start = runs.trend
    span_end = next(end for end in (MINIMUM_STEPS * 2**k // 2 for k in range(32)) if end >= tick)
    np.maximum(peak, block.max(1), out=peak)
    np.minimum(trough, block.min(1), out=trough)
    np.minimum(runs.ground[0], path.min(1), out=runs.ground[0])
    np.maximum(runs.ground[1], path.max(1), out=runs.ground[1])
    if tick <= span_end * 7 // 8:
        rise_start[:] = excess
    else:
        rise_start[(block[:, 0] < latest) | (block[:, 1:] < block[:, :-1]).any(1)] = np.inf
    latest[:] = excess
    if tick < span_end:
        return
    roaming = _roaming(runs.ground, model, last=tick == STEP_BUDGET) & bool(len(block))
    if tick >= MINIMUM_STEPS:
        # A run that kept one affine piece all span, and is not endless in it, may turn round at any time.
        suspect = (runs.piece >= 0)[runs.index] & ~runs.changed_piece[runs.index]
        with np.errstate(invalid="ignore"):
            # The peaks of a steady oscillation scatter a little. Real growth doubles with the span.
            rise = peak - earlier_peak
            real = suspect | (rise > _PEAK_SCATTER * (peak - trough)) | (rise > 1.5 * earlier_rise)
            closing = ((real & (rise > TOLERANCE / 100)) | (excess - rise_start > TOLERANCE / 100)).any(0)
        earlier_rise[:] = np.where(real & (rise > 0), rise, np.inf)
        if steady and (asked := roaming & ~closing & runs.open).any():
            roaming[asked] = ~steady(asked)
        runs.end(~closing & ~roaming & (~suspect | (tick == STEP_BUDGET)), Fate.SURVIVED)
        if tick == STEP_BUDGET:
            runs.end(closing, Fate.STILL_CLOSING)
            runs.end(roaming, Fate.STILL_ROAMING)
    earlier_peak[:], peak[:], trough[:], runs.changed_piece[:] = peak, -np.inf, np.inf, False


def _roaming(ground: Floats, model: Model, *, last: bool) -> Mask:
    """Whether some state still moves into values that it has not had, as a ball does on its way up.

    Each span is twice the one before, so a steady drift gains twice the ground. That is no threat once the state is
    far outside its window and does not slow down. In the `last` span, only a drift near the window counts.
    """
    low, high, covered, earlier_gain = ground
    (start, end), scale = model.window.T[:, :, None], model.scales.state[:, None]
    with np.errstate(invalid="ignore", over="ignore"):
        gain = high - low - covered
        dying = gain <= np.maximum((1.5 if last else 0.4) * earlier_gain, 0.01 * covered + TOLERANCE * scale)
        far = (low < start - (end - start) / 2) | (high > end + (end - start) / 2)
        roaming = ~dying & ~(far & (last | (gain >= 1.98 * earlier_gain)))
        covered[:], earlier_gain[:] = high - low, gain
    return np.asarray(roaming.any(0))
