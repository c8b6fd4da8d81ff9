"""Logs as files, and HJB solutions through files, pictures, maps and the command line."""

import json

import numpy as np
import pytest
import sympy as sp
from hjb_cases import pendulum, u, x1, x2
from scipy.io import savemat

import feasym as fs

TABLE = np.array([[0, 1.5, -2, 0.25], [0.5, 1.25, -1, 0.5], [1, 1, 0, 0.75]])


def rows(log):
    return np.column_stack([log.t, log.x, log.u])


def read(tmp_path, text, problem=None, **keys):
    (tmp_path / "log.csv").write_bytes(text.encode())
    return fs.read_log(tmp_path / "log.csv", problem or pendulum(), **keys)


@pytest.mark.parametrize(
    "text",
    [
        "t,x1,x2,u\n0,1.5,-2,0.25\n0.5,1.25,-1,0.5\n1,1,0,0.75",
        "\ufeffRig 2, Monday\r\n\r\nU [N];Note;X2 (rad/s);Time / s;x1\r\n0,25;a;-2;0;1,5\r\n;;;;\r\n"
        "0,5;;-1;0,5;1,25\r\n0,75;b;0;1;1\r\n",
        "```csv\nt;x1;x2;u\n0;1,500;-2;0,250\n0,500;1,250;-1;0,500\n1;1;0;0,750\n```\n",
        "# t [s]  x1 x2 u\n 0  1.5 -2 2.5e-1\n.5 1.25 −1 .5\n1 1 0 .75\n",
        "t\tx1\tx2\tu\ns\trad\trad/s\tN\n0\t1.5\t-2\t.25\n.5\t1.25\t-1\t.5\n1\t1\t0\t.75\n",
        't,x1,x2,u,\n0,"1,5",-2,"0,25",\n"0,5","1,25",-1,"0,5",\n1,1,0,"0,75",\n',
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    assert rows(read(tmp_path, text)) == pytest.approx(TABLE)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("t,x1,x2,u\n0,1,2,3\n\n1,1,,3\n", "row 4, column x2: the value is missing"),
        ("t,x1,x2,u\n0,1,2,3\n1,n/a,2,3\n", 'row 3, column x1: "n/a"'),
        ("t,x1,x2,u\n0,1,2,nan\n1,1,2,3\n", 'row 2, column u: "nan"'),
        ("t,x1,x2,u\n# a comment\n#DIV/0!,1,2,3\n", 'row 3, column t: "#DIV/0!"'),
        ("t,x1,u\n0,1,2\n", "no column x2"),
        ("t,x1,x2,u\n0,1,5,2,3\n", "row 2 has 5 values"),
        ("t;x1;x2;u\n0;1.234;2,5;3\n1;1;2;3\n", "one decimal mark"),
        ("t,x1,x2,x2,u\n0,1,2,3,4\n", "columns 3 and 4"),
        ("t,x1 (deg),x2,u\n0,1,2,3\n1,1,2,3\n", 'x1 is in "deg"'),
        ("t (ms),x1,x2,u\n0,1,2,3\n1,1,2,3\n", "time_unit"),
        ("", "it is empty"),
        (
            't,x1,x2,u\n0,"1,250",2,3\n1,998,2,3\n',
            'row 2, column x1 has "1,250", which could be a decimal or thousands',
        ),
        ("t;x1;x2;u\n0;1.250;2;3\n1;998;2;3\n", "a decimal or thousands"),
        ("t;x1;x2;u\n0;1 250,5;2;3\n1;998;2;3\n", "without marks of thousands"),
    ],
)
def test_faults_name_their_place(tmp_path, text, message):
    with pytest.raises(fs.ModelError, match=f"log.csv.*{message}"):
        read(tmp_path, text)


def test_times_are_converted_and_case_can_matter(tmp_path):
    problem = fs.Problem(fs.Plant({"T": (0, 1)}, {"u": (0, 1)}))
    log = read(tmp_path, "T,t (ms),u,run\n7,0,1,a\n8,500,,a\n9,0,2,b\n", problem, time_unit="s")
    assert rows(log).tolist() == [[0, 7, 1], [0.5, 8, 1], [0, 9, 2]]
    assert log.run.tolist() == [0, 0, 1]


def test_binary_files(tmp_path):
    named = dict(zip(["t", "x1", "x2", "u"], TABLE.T, strict=True))
    matrices = {"time": TABLE[:, 0], "X": TABLE[:, 1:3].T, "u": TABLE[:, 3:]}
    for arrays in (named, matrices):
        np.savez(tmp_path / "log.npz", **arrays)
        savemat(tmp_path / "log.mat", arrays)
        savemat(tmp_path / "struct.mat", {"data": arrays})
        for name in ("log.npz", "log.mat", "struct.mat"):
            assert rows(fs.read_log(tmp_path / name, pendulum())) == pytest.approx(TABLE)
    (tmp_path / "log.mat").write_bytes(b"no numbers here")
    with pytest.raises(fs.ModelError, match="save it again"):
        fs.read_log(tmp_path / "log.mat", pendulum())


@pytest.mark.parametrize("name", ["log.csv", "log.npz"])
def test_a_collected_log_reads_back(tmp_path, name):
    log = fs.collect(pendulum(), runs=3, samples=5)
    again = fs.read_log(fs.save(log, tmp_path / name), pendulum())
    assert (rows(again).tolist(), again.run.tolist()) == (rows(log).tolist(), log.run.tolist())


def test_a_solution_is_saved_printed_and_mapped(tmp_path):
    solution = fs.solve_hjb(fs.load("vrabie_lewis"), degree=4)
    again = fs.load_result(fs.save(solution, tmp_path / "solution.npz"))
    assert str(again).splitlines()[0] == "V = x2**2 + 0.5*x1**2 + x2**4"
    assert again([[0.5, -1.0]]) == pytest.approx(np.array([[3 * np.sin(0.5)]]))
    assert again.diagnostics.solves == len(solution.history)
    limited = solution.problem.replace(plant=solution.problem.plant.replace(step=0.1), constraints=[x1 <= 0.6])
    exact = -(x2 + 2 * x2**3) * sp.sin(x1)
    ours, theirs = (fs.feasibility_map(limited, law, grid=9).labels for law in (again, exact))
    assert (ours == theirs).all()
    assert len(np.unique(ours)) > 2


@pytest.mark.parametrize("target", ["numpy", "casadi", "c"])
def test_a_solution_is_exported(tmp_path, target):
    solution = fs.solve_hjb(pendulum(x1**2 + x2**2 + u**2, (-1, 2), -x1 - x2 + u), degree=2)
    fs.export(solution, tmp_path, target=target)
    assert any("policy" in path.read_text() for path in tmp_path.iterdir() if path.suffix in (".py", ".c"))


def test_the_commands(feasym):
    solved = json.loads(feasym("solve", "vamvoudakis_lewis", "--start", "zero", "--json").stdout)
    assert (solved["degree"], solved["settled_runs"], len(solved["files"])) == (2, solved["test_runs"], 3)
    (log,) = json.loads(feasym("collect", "coupled_inputs", "--runs", "100", "--hold", "--json").stdout)["files"]
    assert "with held inputs" in feasym("learn", "coupled_inputs", log, log, "--degree", "4").stdout
    assert feasym("solve", "braking").returncode == feasym("learn", "pendulum", log).returncode == 2
    assert feasym("solve", "pendulum", "--method", "policy-iteration", "--start", "0", "--degree", "2").returncode == 1
