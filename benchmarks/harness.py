"""What the benchmarks share: timing in this process or a fresh one, and the table of results."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any


def timed(job: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """The least time of some runs, and the last answer."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        answer = job()
        times.append(time.perf_counter() - start)
    return min(times), answer


def process(*arguments: str, **environment: str) -> str:
    """What a fresh Python process prints. It can import the benchmarks."""
    paths = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
    variables = os.environ | {"PYTHONPATH": paths, "PYTHONDONTWRITEBYTECODE": ""} | environment  # as when installed
    return subprocess.run(
        [sys.executable, *arguments], env=variables, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def fresh(function: Callable[..., Any], *arguments: Any, **environment: str) -> tuple[Any, float]:
    """What a module-level function returns in a fresh process, and that process's peak memory in MB."""
    module = Path(sys.modules[function.__module__].__file__ or "").stem
    code = (
        f"import json, {module}, harness\n"
        f"print(); print(json.dumps([{module}.{function.__name__}(*{arguments!r}), harness.peak_memory()]))"
    )
    answer, memory = json.loads(process("-c", code, **environment).splitlines()[-1])
    return answer, memory


def peak_memory() -> float:
    """In MB. `getrusage` would count the parent's memory too."""
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return int(line.split()[1]) / 1024


def row(job: str, ours: float, peer: str = "", theirs: float | None = None, note: str = "") -> None:
    """One line of the table. Times are in seconds."""
    versus = f"{peer} | {duration(theirs)} | {theirs / ours:.1f}x" if theirs is not None else " | | "
    print(f"| {job} | {duration(ours)} | {versus} | {note} |", flush=True)


def duration(seconds: float) -> str:
    factor, unit = next(
        (f, u) for f, u in ((1, "s"), (1e3, "ms"), (1e6, "µs"), (1e9, "ns")) if seconds * f >= 0.9995 or f == 1e9
    )
    return f"{float(f'{seconds * factor:.3g}'):g} {unit}"
