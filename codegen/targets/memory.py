"""Room for large results. The system clears every fresh page, which can take longer than the arithmetic."""

import weakref
from collections import deque

import numpy as np

from feasym.codegen.routine import Floats

LINE = 8  # doubles in a cache line
_LARGEST_KEPT = 2**25
_SPARE: deque[Floats] = deque(maxlen=1)


def aligned(count: int) -> Floats:
    """Uninitialised doubles that start on a cache line. They are used again once no view of them is left."""
    try:
        block = _SPARE.pop()
    except IndexError:
        block = np.empty(0)
    if not count + LINE <= len(block) <= 2 * count:
        block = np.empty(count + LINE)
    # Through a memoryview, so that views hold on to `lent` and not to `block`.
    lent = np.frombuffer(block.data, float, count, -block.ctypes.data % (8 * LINE))
    if count <= _LARGEST_KEPT:
        weakref.finalize(lent, _SPARE.append, block)
    return lent
