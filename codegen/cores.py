"""How many threads are worth starting, and work shared among them."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache


@cache
def usable_cores() -> int:
    """The cores that this process may run on, which on a cluster node can be fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def on_threads(task: Callable[[int], object], parts: Sequence[int]) -> None:
    """Run a task that releases the GIL on each part. One part needs no thread."""
    if len(parts) == 1:
        task(parts[0])
    elif parts:
        with ThreadPoolExecutor(usable_cores()) as pool:
            list(pool.map(task, parts))
