"""How many threads are worth starting."""

import os
from functools import cache


@cache
def usable_cores() -> int:
    """The cores that this process may run on, which on a cluster node can be fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
