"""Machine code: batches of every layout, and the cache."""

import os
import subprocess
import sys

import numpy as np
import pytest
import sympy as sp

import feasym as fs
from feasym.codegen.arguments import specify
from feasym.codegen.targets.native import Vectorised

x, y = sp.symbols("x y")
OUTPUTS = [x * y, sp.sin(x), 1, 0, *(x + k for k in range(7))]
CHILD = """
import ctypes
from feasym.codegen.llvm.engine import address_of
for k in range(20):
    code = f"define i64 @f() {{ ret i64 {k} }}"
    assert ctypes.CFUNCTYPE(ctypes.c_int64)(address_of(code, "f"))() == k
"""


def expected(points):
    a, b = points.T
    return np.stack([a * b, np.sin(a), 1 + 0 * a, 0 * a, *(a + k for k in range(7))], -1)


@pytest.mark.parametrize("width", [2, 4, 8])
def test_batches_of_any_length_and_stride(width):
    kernel = Vectorised(specify([[x, y]], OUTPUTS).routine.program, width)
    for count in (0, 1, 7, 8, 65, 120_003, 120_000):
        points = np.random.default_rng(count).uniform(-9, 9, (count, 4))[::-1, ::2]
        assert np.allclose(kernel([points]), expected(points), rtol=0, atol=1e-15)
        columns = kernel.columns(points.T)
        assert columns.flags.c_contiguous
        assert np.array_equal(columns.T, kernel([points]))


def test_a_large_result_is_not_overwritten_while_a_view_of_it_lives():
    f, points = fs.generate([[x, y]], OUTPUTS), np.random.default_rng(0).random((120_000, 2))
    view = f(points)[5:, 0]
    for _ in range(3):
        f(points + 1)
    assert np.array_equal(view, points[5:].prod(1))
    assert np.array_equal(f(points)[77], f(points[77]))


def fill(folder, count=1):
    variables = os.environ | {"XDG_CACHE_HOME": str(folder)}
    children = [subprocess.Popen([sys.executable, "-c", CHILD], env=variables) for _ in range(count)]
    assert [child.wait() for child in children] == [0] * count


def test_two_processes_fill_the_cache_and_a_third_mends_it(tmp_path):
    fill(tmp_path, 2)
    stored = {path: path.read_bytes() for path in sorted((tmp_path / "feasym").iterdir())}
    assert len(stored) == 20
    first, second, third, fourth, *_ = stored
    first.write_bytes(stored[first][:-40])
    second.write_bytes(b"")
    third.write_bytes(stored[fourth])
    fill(tmp_path)
    assert {path: path.read_bytes() for path in stored} == stored


@pytest.mark.parametrize("obstacle", ["permissions", "a file"])
def test_a_home_that_cannot_be_written(obstacle, tmp_path, monkeypatch):
    """Permissions do not stop the superuser, but a file in the folder's place does."""
    home = tmp_path / "home"
    home.mkdir(0o500) if obstacle == "permissions" else home.touch()
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.setenv("HOME", str(home))
    assert fs.generate([x], x + len(obstacle) / 64)(1.0) == 1 + len(obstacle) / 64


def test_the_arctangent_in_lanes_is_right_to_its_last_places():
    z, rng = sp.Symbol("z"), np.random.default_rng(0)
    points = np.r_[rng.normal(size=5000) * 10.0 ** rng.uniform(-3, 3, 5000), 0, 1e-300, -1e300, np.sqrt(2) + 1, np.inf]
    found = fs.generate(z, sp.atan(z), verify=False)(points)
    assert (np.abs(found - np.arctan(points)) <= 3 * np.spacing(np.abs(found))).all()
