"""When a run that nothing else has settled may be called a survivor."""

import numpy as np

from feasym.solvers.core.arrays import Floats
from feasym.solvers.core.runs import Fate, Runs
from feasym.solvers.core.tolerance import TOLERANCE

MINIMUM_STEPS = 1000
STEP_BUDGET = 32 * MINIMUM_STEPS
BLOCK = MINIMUM_STEPS // 8  # spans, and their last quarters, are whole numbers of these
_PEAK_SCATTER = 0.1


def watch_trend(runs: Runs, block: Floats, tick: int) -> None:
    """End the runs that no longer close on a constraint, judged over spans of steps that double.

    A run closes if a row peaks higher than in the span before, or has only risen over the span's last quarter.
    `block` holds the rows as (row, step, run) for the latest steps, up to `tick`.
    """
    excess = block[:, -1]
    if runs.trend is None:
        runs.trend = np.stack([np.zeros_like(excess), *[excess] * 5])
    earlier_rise, earlier_peak, peak, trough, latest, rise_start = runs.trend
    span_end = next(end for end in (MINIMUM_STEPS * 2**k // 2 for k in range(32)) if end >= tick)
    np.maximum(peak, block.max(1), out=peak)
    np.minimum(trough, block.min(1), out=trough)
    if tick <= span_end * 7 // 8:
        rise_start[:] = excess
    else:
        rise_start[(block[:, 0] < latest) | (block[:, 1:] < block[:, :-1]).any(1)] = np.inf
    latest[:] = excess
    if tick < span_end:
        return
    if tick >= MINIMUM_STEPS:
        # A run that kept one affine piece all span, and is not endless in it, may turn round at any time.
        suspect = (runs.piece >= 0)[runs.index] & ~runs.changed_piece[runs.index]
        with np.errstate(invalid="ignore"):
            # The peaks of a steady oscillation scatter a little. Real growth doubles with the span.
            rise = peak - earlier_peak
            real = suspect | (rise > _PEAK_SCATTER * (peak - trough)) | (rise > 1.5 * earlier_rise)
            closing = ((real & (rise > TOLERANCE / 100)) | (excess - rise_start > TOLERANCE / 100)).any(0)
        earlier_rise[:] = np.where(real & (rise > 0), rise, np.inf)
        runs.end(~closing & (~suspect | (tick == STEP_BUDGET)), Fate.SURVIVED)
        if tick == STEP_BUDGET:
            runs.end(closing, Fate.STILL_CLOSING)
    earlier_peak[:], peak[:], trough[:], runs.changed_piece[:] = peak, -np.inf, np.inf, False
