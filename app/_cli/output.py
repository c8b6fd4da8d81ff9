"""What a command prints, and what it calls its files."""

import hashlib
import json
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from feasym.symbolic.errors import visible

_LONGEST_NAME = 90


def file_stem(model: str, job: str, **options: Any) -> str:
    """A name that holds the options, so that a run with other options leaves this one's files alone."""
    given = {key: value for key, value in options.items() if value not in (None, False, [], "")}
    parts = [
        key if value is True else f"{key}={','.join(map(str, value)) if isinstance(value, list) else value}"
        for key, value in given.items()
    ]
    full = "_".join([f"{Path(model).stem}-{job}", *parts]).replace(" ", "")
    name = re.sub(r"[^\w=,.+-]+", "", full)[:_LONGEST_NAME]
    return name if name == full else f"{name}_{hashlib.sha256(full.encode()).hexdigest()[:6]}"


def saved(result: Any, stem: Path, picture: str, csv: bool = False, **plot_options: Any) -> list[Path]:
    """Write the picture and the archive, and the table if it is wanted."""
    from feasym._saving import save

    drawn = save(result, f"{stem}.{picture}", **plot_options)
    return [drawn, *(save(result, f"{stem}.{suffix}") for suffix in ["npz", "csv"][: 1 + csv])]


def report(as_json: bool, lines: Sequence[str], facts: dict[str, Any], files: Sequence[Path] = ()) -> None:
    """Print the summary and the files written, as text or as one JSON object."""
    if as_json:
        print(json.dumps(_plain(facts | {"files": [str(path) for path in files]})))
    else:
        print(visible("\n".join([*lines, *([""] if files and lines else []), *(f"Wrote {path}" for path in files)])))


def _plain(value: Any) -> Any:
    """Strict JSON has no arrays of NumPy's and no infinity."""
    import numpy as np

    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
