"""The finished chunks of long maps, on disk until the whole job is done."""

import shutil
import time
from contextlib import suppress
from pathlib import Path
from types import TracebackType

import numpy as np

from feasym import __version__
from feasym._files import atomic
from feasym._storage.npz import read_arrays
from feasym.solvers.feasibility.chunks import MapJob
from feasym.solvers.feasibility.labelling import Labelled

_PREFIX = f"unfinished-map-{__version__}-"
_QUIET_SECONDS = 1.0  # a job that is done sooner writes nothing


class Checkpoints:
    """A context. Leaving it without an error removes the chunks of the jobs that ran in it."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.started = folder, time.monotonic()
        self.unsaved: list[tuple[MapJob, int, Labelled]] = []
        self.used: set[Path] = set()

    def finished(self, job: MapJob) -> dict[int, Labelled]:
        found = {}
        if job.size and any(self.folder.glob(f"{_PREFIX}*")):
            for chunk in range(job.chunks):
                # A missing or damaged chunk is labelled again.
                with suppress(OSError, ValueError, TypeError):
                    found[chunk] = Labelled(**read_arrays(self._path(job, chunk)))
        return found

    def keep(self, job: MapJob, chunk: int, part: Labelled) -> None:
        self.unsaved.append((job, chunk, part))
        while self.unsaved and time.monotonic() - self.started >= _QUIET_SECONDS:
            job, chunk, part = self.unsaved.pop()
            with atomic(self._path(job, chunk)) as file:
                np.savez(file, **vars(part))

    def _path(self, job: MapJob, chunk: int) -> Path:
        home = self.folder / f"{_PREFIX}{job.key[:20]}"
        self.used.add(home)
        return home / f"{chunk}.npz"

    def __enter__(self) -> Checkpoints:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        for home in self.used if kind is None else ():
            shutil.rmtree(home, ignore_errors=True)
