"""Labels are the same in any order, on any workers, and after an interruption."""

import json
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import feasym as fs
from feasym._storage import checkpoints
from feasym.solvers.feasibility import chunks

SPAWN = multiprocessing.get_context("spawn")


def pendulum(**options):
    return fs.feasibility_map(fs.load("limited_pendulum"), fs.MPC(12), **{"grid": 21} | options)


@pytest.fixture(scope="module")
def expected():
    return pendulum().lost_at


class Failing(ThreadPoolExecutor):
    """Counts its tasks, and is interrupted in the last one that it allows."""

    def __init__(self, allowed=np.inf):
        super().__init__(1)
        self.allowed, self.taken = allowed, 0

    def submit(self, task, *arguments):
        def counted():
            self.taken += 1
            if self.taken > self.allowed:
                raise KeyboardInterrupt
            return task(*arguments)

        return super().submit(counted)


def test_any_order_and_any_workers(expected):
    points = fs.feasibility_map(fs.load("limited_pendulum"), 0, grid=21, closed_loop=False).states.reshape(-1, 2)
    order = np.random.default_rng(0).permutation(len(points))
    assert np.array_equal(pendulum(points=points[order]).lost_at, expected.ravel()[order])
    for executor in (ThreadPoolExecutor(1), ProcessPoolExecutor(2, SPAWN)):
        with executor:
            assert np.array_equal(pendulum(executor=executor).lost_at, expected)


def test_an_interrupted_map_finishes_the_rest(expected, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(chunks, "_IN_FLIGHT", 1)
    with pytest.raises(KeyboardInterrupt), Failing(4) as executor:
        pendulum(executor=executor, checkpoint=tmp_path)
    saved = sorted(tmp_path.rglob("*.npz"))
    assert len(saved) == 4
    saved[0].write_bytes(saved[0].read_bytes()[:50])

    with Failing() as other:
        pendulum(executor=other, checkpoint=tmp_path, plant=fs.load("limited_pendulum").plant.replace(substeps=2))
    with Failing() as same:
        assert np.array_equal(pendulum(executor=same, checkpoint=tmp_path).lost_at, expected)
    assert same.taken == other.taken - 3
    assert not list(tmp_path.iterdir())


def test_a_lost_worker_and_a_local_function_are_explained():
    with ProcessPoolExecutor(1, SPAWN, os._exit, (1,)) as executor, pytest.raises(fs.SolverError, match="worker"):
        pendulum(executor=executor)
    with ProcessPoolExecutor(1, SPAWN) as executor, pytest.raises(fs.ModelError, match="top of a module"):
        fs.feasibility_map(fs.load("braking"), lambda states: -states[:, 1], executor=executor)


def test_a_dask_cluster_with_worker_processes(expected, feasym):
    from distributed import LocalCluster

    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        options = ["--horizon", "12", "--grid", "21", "--json", "--scheduler", cluster.scheduler_address]
        files = json.loads(feasym("map", "limited_pendulum", *options).stdout)["files"]
        assert cluster.scheduler.n_tasks > 1
    assert np.array_equal(fs.load_result(Path(files[1])).lost_at, expected)
