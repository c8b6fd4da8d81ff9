"""A map cut into chunks that can be labelled anywhere, in any order, and handed back later."""

import hashlib
import math
import pickle
import threading
import time
import uuid
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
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
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np

from feasym.codegen.cores import usable_cores
from feasym.solvers.core.arrays import Floats
from feasym.solvers.core.grid import Grid
from feasym.solvers.feasibility.labelling import Labelled, label
from feasym.solvers.loop.closed_loop import ClosedLoop
from feasym.solvers.loop.invariant.review import KnownSets
from feasym.solvers.loop.rollout import first_step, follow
from feasym.solvers.loop.setup import Setup
from feasym.solvers.loop.trajectory import run_sampled
from feasym.symbolic.errors import ModelError, SolverError
from feasym.symbolic.model_file import fingerprint

_IN_FLIGHT = 512
_TASK_SECONDS, _TASK_STATES = 5.0, 2**14
_worker = threading.local()
_building = threading.Lock()


class Store(Protocol):
    """Where finished chunks are kept, so that a job can be taken up again."""

    def finished(self, job: MapJob) -> Mapping[int, Labelled]: ...

    def keep(self, job: MapJob, chunk: int, part: Labelled) -> None: ...


@dataclass(eq=False)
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
        return self.setup.close().prepared()

    @property
    def size(self) -> int:
        return self.states.size if isinstance(self.states, Grid) else len(self.states)

    @cached_property
    def chunks(self) -> int:
        # A step costs a fixed overhead, plus far more a state for a controller that solves at every one.
        least, most = (64, 4096) if self.loop.controller.solves_each_state else (2**16, 2**17)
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
        digest = hashlib.sha256(repr([problems, str(setup), setup.max_steps, self.closed_loop, self.chunks]).encode())
        steps = range(min(setup.goal.steps(self.loop.model.dt) or setup.budget(self.loop), 1000))
        acting = np.array(
            [self.loop.disturbances(runs.x[k % len(runs.x), :1].T, k * self.loop.model.dt) for k in steps]
        )
        for array in (*(states.nodes if isinstance(states, Grid) else [states]), runs.u.astype(np.float32), acting):
            digest.update(repr(array.shape).encode() + array.tobytes())
        return digest.hexdigest()

    def labelled(
        self,
        executor: Executor | None = None,
        store: Store | None = None,
        advance: Callable[[int], None] = lambda _: None,
    ) -> Labelled:
        """`advance` is called, from any thread, with each number of states newly decided."""
        whole, finished = Labelled.blank(self.size), store.finished(self) if store else {}
        for chunk, part in finished.items():
            whole.put(slice(chunk, None, self.chunks), part)
            advance(len(part.labels))
        with closing(self._run([k for k in range(self.chunks) if k not in finished], executor, advance)) as parts:
            for chunk, part in parts:
                whole.put(slice(chunk, None, self.chunks), part)
                if store:
                    store.keep(self, chunk, part)
        return whole

    def _run(
        self, chunks: Sequence[int], executor: Executor | None, advance: Callable[[int], None]
    ) -> Generator[tuple[int, Labelled]]:
        """Label the chunks, yielding each as it finishes."""
        cores = usable_cores()
        # A user's function may not be safe on threads.
        threaded = min(cores, len(chunks)) > 1 and not self.setup.calls_python
        if executor is None and not threaded:
            sets = self.setup.known_sets(self.loop)
            for chunk in chunks:
                yield chunk, _label(self.setup, sets, self.starts(chunk), self.closed_loop, advance)
            return
        with ExitStack() as stack:
            own = 0 if executor else cores
            yield from self._spread(chunks, executor or stack.enter_context(ThreadPoolExecutor(cores)), own, advance)

    def _spread(
        self, chunks: Sequence[int], executor: Executor, own: int, advance: Callable[[int], None]
    ) -> Iterator[tuple[int, Labelled]]:
        """Our `own` threads take quick chunks several at a time: the last few runs of a batch cost as much as many."""
        stopped, local = threading.Event(), isinstance(executor, ThreadPoolExecutor)
        if isinstance(executor, ProcessPoolExecutor):
            _require_portable(self.setup)

        def watch(decided: int) -> None:
            if stopped.is_set():
                raise CancelledError
            advance(decided)

        waiting, running, together = list(chunks), dict[Future[Labelled], tuple[list[int], float]](), 1
        try:
            while waiting or running:
                while waiting and len(running) < min(
                    own or _IN_FLIGHT, _IN_FLIGHT, max(4, 2**23 * self.chunks // self.size)
                ):
                    group, waiting = waiting[:together], waiting[together:]
                    task = self.token, self.setup, np.hstack(list(map(self.starts, group))), self.closed_loop
                    running[executor.submit(label_chunk, *task, watch if local else None)] = group, time.monotonic()
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    (group, began), whole, start = running.pop(future), future.result(), 0
                    if own:
                        quick = _TASK_SECONDS * len(group) / (time.monotonic() - began + 1e-9)
                        together = max(
                            1, int(min(quick, _TASK_STATES * self.chunks / self.size, (len(waiting) + 1) / own))
                        )
                    advance(0 if local else len(whole.labels))
                    for chunk in group:
                        end = start + len(range(chunk, self.size, self.chunks))
                        yield chunk, Labelled(*(array[start:end] for array in vars(whole).values()))
                        start = end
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
    if vars(_worker).get("token") != token:
        with _building:
            _worker.sets, _worker.token = setup.known_sets(), token
    return _label(setup, _worker.sets, starts, closed_loop, watch or (lambda _: None))


def _label(setup: Setup, sets: KnownSets, starts: Floats, closed_loop: bool, watch: Callable[[int], None]) -> Labelled:
    if closed_loop:
        return label(follow(sets, starts, setup.budget(sets.loop), watch))
    watch(starts.shape[1])
    return label(first_step(sets.loop, starts))


def _require_portable(setup: Setup) -> None:
    try:
        pickle.dumps(setup)
    except pickle.PicklingError, AttributeError, TypeError:
        raise ModelError(
            "executor: your function cannot be sent to another process; define it at the top of a module."
        ) from None
