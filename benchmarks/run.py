"""Run every benchmark, or those named: `python benchmarks/run.py linear_maps`."""

import importlib
import sys
from pathlib import Path

if __name__ == "__main__":
    known = [path.stem.removeprefix("bench_") for path in sorted(Path(__file__).parent.glob("bench_*.py"))]
    for name in sys.argv[1:] or known:
        print(
            f"\n## {name}\n\n| job | feasym | peer | its time | ratio | answers |\n|---|--:|---|--:|--:|---|",
            flush=True,
        )
        importlib.import_module(f"bench_{name}").main()
