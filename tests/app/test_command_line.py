import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import feasym as fs


def test_map_prints_the_constraints_and_writes_its_files(feasym):
    done = feasym("map", "braking", "--csv", "--explain", "1,8")
    assert done.returncode == 0
    for expected in ("distance: d >= d_safe", "8499 (83.3%)", "6322 (62.0%)", "is infeasible", "braking-map.png"):
        assert expected in done.stdout
    assert fs.load_result("results/braking-map.npz").efr.sum() == 6322
    assert len(Path("results/braking-map.csv").read_text().splitlines()) == 10202


@pytest.mark.parametrize(
    ("options", "efr"),
    [
        (["--horizon", "2,5,10,20"], [1597, 6322, 8212, 8212]),
        (["--horizon", "2", "--rate", "0.5,0.1", "--format", "SVG"], [2536, 5151]),
        (["--terminal", "v == 0", "--trajectory", "d=9,v=9", "--format", "pdf"], [4849]),
        (["--at", "v=0", "--set", "d_safe=5", "--grid", "11"], [6]),
        (["--no-closed-loop", "--grid", "5x7"], [None]),
    ],
)
def test_map_as_json(feasym, options, efr):
    facts = json.loads(feasym("map", "braking", "--json", "--out", "a/b", *options).stdout)
    assert [each["efr"] for each in facts["maps"]] == efr
    assert sorted(map(Path, facts["files"])) == sorted(Path("a/b").iterdir())
    assert len(facts["files"]) == 1 + len(efr)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("map brakin", 'did you mean "braking"'),
        ("map braking --grid 1000000", "use at most 10000 a state"),
        ("map braking --grid 5,5,5", "3 counts"),
        ("map braking --horizon 0", "horizon"),
        ("map braking --horizon many", "--horizon"),
        ("map braking --at w=1", 'unknown state "w"'),
        ("map braking --set a_brak=1", 'did you mean "a_brake"'),
        ("map braking --set a_brake", "name=value"),
        ("map braking --format gif", "--format"),
        ("map braking --trajectory 1", "needs 2"),
        ("simulate braking --x0 1", "needs 2"),
        ("simulate braking --x0 1,1 --duration 1e12", "too many"),
    ],
)
def test_bad_options(feasym, words, message):
    done = feasym(*words.split())
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert message in done.stderr
    assert not list(Path().iterdir())


def test_simulate_reports_a_stop_with_status_1(feasym):
    assert json.loads(feasym("simulate", "braking", "--x0", "5,3", "--json").stdout)["stopped_at"] == -1
    done = feasym("simulate", "braking", "--x0", "9,9")
    assert done.returncode == 1
    assert "stopped at step 7" in done.stderr
    assert len(fs.load_result("results/braking-run_x0=9,9.npz").t) == 8


def test_the_starter_runs_and_is_never_overwritten(feasym):
    assert feasym("new", "cart").returncode == 0
    assert feasym("map", "cart.toml", "--grid", "21").returncode == 0
    assert "mass = 2" in feasym("show", "cart.toml", "--set", "mass=2").stdout
    assert feasym("new", "cart.toml", "--from", "braking").returncode == 2
    assert fs.load("cart.toml").name == "Cart on a track"
    assert "Emergency braking" in feasym("models").stdout


def test_help_imports_no_heavy_library():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "feasym", "--help"], capture_output=True, text=True
    )
    assert "simulate" in done.stdout
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"sympy", "casadi", "scipy", "matplotlib", "numpy"}


def test_ctrl_c_leaves_earlier_files_whole(tmp_path):
    earlier = tmp_path / "results" / "braking-map_grid=8000.png"
    earlier.parent.mkdir()
    earlier.write_text("earlier")
    command = [sys.executable, "-m", "feasym", "map", "braking", "--grid", "8000"]
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while process.poll() is None and not (unfinished := list(earlier.parent.glob("unfinished-map-*"))):
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate(timeout=30)[1]
    assert process.returncode == 130
    assert set(earlier.parent.iterdir()) == {earlier, *unfinished}
    assert earlier.read_text() == "earlier"
