"""Run every benchmark, or those named: `python benchmarks/run.py linear_maps`."""

import importlib
import sys
from pathlib import Path

HEADER = ["job", "feasym", "peer", "its time", "ratio", "answers"]

if __name__ == "__main__":
    known = [path.stem.removeprefix("bench_") for path in sorted(Path(__file__).parent.glob("bench_*.py"))]
    for name in sys.argv[1:] or known:
        benchmark = importlib.import_module(f"bench_{name}")
        header = getattr(benchmark, "HEADER", HEADER)
        print(f"\n## {name}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
        benchmark.main()
