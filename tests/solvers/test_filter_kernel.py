"""The parts of the filter for polytopes and barriers, against answers found another way."""

import numpy as np
import pytest
from scipy.optimize import linprog, nnls

import feasym as fs
from feasym.solvers.viability.filter.projection import Projection, project


@pytest.mark.parametrize("m", [1, 2, 5])
def test_a_projection_is_optimal_and_fails_only_on_an_empty_polyhedron(m):
    random, outcomes = np.random.default_rng(m), set()
    for _ in range(40):
        p, goal = Projection.of(3 * m + 2, m), 3 * random.normal(size=m)
        p.rows[:] = random.normal(size=p.rows.shape) - 0.6 * np.eye(m + 1)[m]
        p.rows[-1] = p.rows[0]
        p.rows[:] /= np.linalg.norm(p.rows[:, :m], axis=1, keepdims=True)
        p.v[:], A, b = goal, p.rows[:, :m], -p.rows[:, m]
        outcomes.add(found := project(p))
        assert found == (linprog(np.zeros(m), A, b, bounds=(None, None)).status == 0)
        if found:  # the move is a positive sum of the active normals
            assert (A @ p.v - b).max() < 1e-12
            assert nnls(A.T * (A @ p.v - b > -1e-12), goal - p.v)[1] < 1e-10
    assert outcomes == {True, False}


def on_a_line(after, *constraints):
    plant = fs.Plant({"x": (-2, 2)}, {"u": (-1, 1)}, {"x": after}, kind="discrete", disturbances={"w": (-1, 1)})
    return fs.safety_filter(fs.Problem(plant, constraints=list(constraints)), "x <= 1")


def test_a_jump_between_the_samples_is_not_taken_for_affine():
    safe = on_a_line("x + u + (sign(w - 0.3001) - sign(w - 0.3002)) / 4")
    assert 0.499 < safe.apply([0], [1]).inputs[0] <= 0.5


def test_a_state_is_refused_for_a_disturbance_that_no_sample_shows():
    spike = "3 * exp(-((w - 0.3137) / 0.001)**2)"
    for safe in on_a_line(f"x + u + {spike}"), on_a_line("u", f"x + {spike} <= 2.5"):
        with pytest.raises(fs.SolverError):
            safe.apply([0], [-1])


def test_a_far_input_is_projected_on_a_curved_constraint():
    plant = fs.Plant(dict.fromkeys("xy", (-2, 2)), dict.fromkeys("uv", (-1, 1)), {"x": "u", "y": "v"}, step=0.1)
    safe = fs.safety_filter(fs.Problem(plant, constraints=["u**2 + v**2 <= 1/4"]), "x <= 1")
    wanted = np.random.default_rng(0).uniform(-5, 5, (200, 2))
    nearest = wanted * np.minimum(1, 0.5 / np.linalg.norm(wanted, axis=1, keepdims=True))
    assert safe.apply([0, 0], wanted).inputs == pytest.approx(nearest, abs=1e-6)
