"""A map cut into chunks that can be labelled anywhere, in any order, and handed back later."""

import hashlib
import math
import pickle
import threading
import uuid
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import (
    FIRST_COMPLETED,
    BrokenExecutor,
    CancelledError,
    Executor,
    Future,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
    wait,
)
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from feasym.codegen.cores import usable_cores
from feasym.solvers.core.arrays import Floats
from feasym.solvers.core.grid import Grid
from feasym.solvers.feasibility.labelling import Labelled, label
from feasym.solvers.loop.closed_loop import ClosedLoop
from feasym.solvers.loop.rollout import follow
from feasym.solvers.loop.setup import Setup
from feasym.solvers.loop.trajectory import run_sampled
from feasym.solvers.loop.trend import MINIMUM_STEPS
from feasym.symbolic.errors import ModelError, SolverError
from feasym.symbolic.model_file import fingerprint

_IN_FLIGHT = 512
_worker = threading.local()
_building = threading.Lock()


@dataclass(frozen=True, eq=False)
class MapJob:
    """Chunk k holds every `chunks`-th state from the k-th on, so that all chunks take about as long.

    The cut does not depend on the workers, so neither do the labels.
    """

    setup: Setup
    states: Grid | Floats
    closed_loop: bool
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    @cached_property
    def loop(self) -> ClosedLoop:
        return self.setup.close()

    @property
    def size(self) -> int:
        return self.states.size if isinstance(self.states, Grid) else len(self.states)

    @cached_property
    def chunks(self) -> int:
        # A step costs a fixed overhead, plus far more a state for a controller that solves at every one.
        least, most = (64, 1024) if getattr(self.loop.controller, "solves_each_state", False) else (2**16, 2**17)
        return math.ceil(self.size / min(max(math.ceil(self.size / 16), least), most))

    def starts(self, chunk: int) -> Floats:
        flat = np.arange(chunk, self.size, self.chunks)
        return self.states.states(flat) if isinstance(self.states, Grid) else self.states[flat].T.copy()

    @cached_property
    def key(self) -> str:
        """Equal for jobs with equal labels. A Python function is known by what it does on some runs."""
        setup, states = self.setup, self.states
        problems = [fingerprint(problem) for problem in (setup.problem, setup.true) if problem]
        runs = run_sampled(
            self.loop, self.starts(0)[:, :: max(1, self.size // self.chunks // 32)], 3 * self.loop.model.dt
        )
        digest = hashlib.sha256(repr([problems, str(setup), self.closed_loop, self.chunks]).encode())
        times = np.arange(MINIMUM_STEPS, dtype=float) * self.loop.model.dt
        acting = self.loop.disturbances(runs.x[np.arange(MINIMUM_STEPS) % len(runs.x), 0].T, times)
        for array in (*(states.nodes if isinstance(states, Grid) else [states]), runs.u.astype(np.float32), acting):
            digest.update(repr(array.shape).encode() + array.tobytes())
        return digest.hexdigest()

    def run(
        self, chunks: Sequence[int], executor: Executor | None, advance: Callable[[int], None]
    ) -> Generator[tuple[int, Labelled], None, None]:
        """Label the chunks, yielding each as it finishes. `advance` is told of each number of states decided."""
        cores = usable_cores()
        # A user's function may not be safe on threads.
        threaded = min(cores, len(chunks)) > 1 and not self.setup.calls_python
        if executor is None and not threaded:
            for chunk in chunks:
                yield chunk, label(follow(self.loop, self.starts(chunk), closed_loop=self.closed_loop, watch=advance))
            return
        with ExitStack() as stack:
            executor = executor or stack.enter_context(ThreadPoolExecutor(cores))
            yield from self._spread(chunks, executor, advance)

    def _spread(
        self, chunks: Sequence[int], executor: Executor, advance: Callable[[int], None]
    ) -> Iterator[tuple[int, Labelled]]:
        stopped, local = threading.Event(), isinstance(executor, ThreadPoolExecutor)
        if isinstance(executor, ProcessPoolExecutor):
            _require_portable(self.setup)

        def watch(decided: int) -> None:
            if stopped.is_set():
                raise CancelledError
            advance(decided)

        waiting, running = list(reversed(chunks)), dict[Future[Labelled], int]()
        try:
            while waiting or running:
                while waiting and len(running) < min(_IN_FLIGHT, max(4, 2**23 * self.chunks // self.size)):
                    task = (
                        self.token,
                        self.setup,
                        self.starts(waiting[-1]),
                        self.closed_loop,
                        watch if local else None,
                    )
                    running[executor.submit(label_chunk, *task)] = waiting.pop()
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    part = future.result()
                    advance(0 if local else len(part.labels))
                    yield running.pop(future), part
        except BrokenExecutor:
            raise SolverError("A worker was lost. With a checkpoint, the same call finishes the rest.") from None
        finally:
            stopped.set()
            for future in running:
                future.cancel()


def label_chunk(
    token: str, setup: Setup, starts: Floats, closed_loop: bool, watch: Callable[[int], None] | None
) -> Labelled:
    """A worker's task. Each thread builds the job's loop once, and keeps it until the next job."""
    if getattr(_worker, "token", None) != token:
        with _building:
            _worker.loop, _worker.token = setup.close().prepared(), token
    return label(follow(_worker.loop, starts, closed_loop=closed_loop, watch=watch))


def _require_portable(setup: Setup) -> None:
    try:
        pickle.dumps(setup)
    except (pickle.PicklingError, AttributeError, TypeError):
        raise ModelError(
            "executor: your function cannot be sent to another process; define it at the top of a module."
        ) from None
