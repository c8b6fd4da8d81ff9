"""Results as xarray datasets, MAT files and CSV."""

import csv
import re
from pathlib import Path

import numpy as np
import pytest
from scipy.io import loadmat

import feasym as fs

STORED = Path(__file__).parent / "stored"


@pytest.fixture(scope="module")
def awkward():
    """Names that are formulas to a spreadsheet, or that feasym uses itself."""
    states = {"=1+1": {"range": (0, 4), "unit": "µm"}, "label": (0, 2), "t": (0, 1)}
    dynamics = {"=1+1": "`=1+1` / 2 + `@u`", "label": "label / 2", "t": "t / 2"}
    return fs.Problem(fs.Plant(states, {"@u": (-1, 1)}, dynamics, kind="discrete"), 0, "`=1+1` <= 2.5", name="Größe")


def test_a_slice_is_selected_by_its_states_values(awkward):
    data = fs.to_xarray(fs.feasibility_map(awkward, "0", grid=[5, 3], at={"label": 1.5}))
    assert data.label_.dims == ("=1+1", "t") and data.label == 1.5 and data["=1+1"].units == "µm"
    assert data.efr.sel(t=0.5).values.tolist() == [True, True, True, False, False]
    meanings = dict(zip(data.label_.flag_values, data.label_.flag_meanings.split(), strict=True))
    assert meanings[data.label_.sel({"=1+1": 3, "t": 0}).item()] == "violating"
    data.lost_at[0, 0] = 5  # the dataset is the user's to change


def test_points_keep_their_states_and_an_open_loop_has_no_efr():
    data = fs.to_xarray(fs.feasibility_map(fs.load("braking"), points=[[9, 1], [0.1, 9]], closed_loop=False))
    assert data.where(data.ifr, drop=True).v.values.tolist() == [1] and "efr" not in data


def test_a_batch_of_runs_has_a_variable_for_each_state_and_input(awkward):
    data = fs.to_xarray(fs.simulate(awkward, "0", [[4, 0, 0], [2, 0, 1]], 2))
    assert data.t.dims == ("run", "time") and data["=1+1"].sel(time=2).values.tolist() == [1, 0.5]
    assert np.array_equal(data["@u"][0], [0, 0, np.nan], equal_nan=True) and data.violated_at.values.tolist() == [0, -1]
    with pytest.raises(fs.ModelError, match="a map or a trajectory"):
        fs.to_xarray(awkward)


def test_headings_are_text_and_all_differ(awkward, tmp_path):
    run = fs.simulate(awkward, "0", [1, 1, 1], 3)
    log = fs.Log(run.t, run.x, run.u, names=("+a", "-b", "\t=c", "@d"))
    results = [fs.feasibility_map(awkward, "0", grid=2), run, log]
    tables = [fs.save(result, tmp_path / "table.csv").read_text("utf-8") for result in results]
    assert [next(csv.reader(table.splitlines())) for table in tables] == [
        ["'=1+1", "label", "t", "label_", "ifr", "efr", "proven", "lost_at"],
        ["time", "'=1+1", "label", "t", "'@u"],
        ["t", "'+a", "'-b", "'\t=c", "'@d", "run"],
    ]


def names_in(value):
    if isinstance(value, dict):
        return [name for key, item in value.items() if not key.startswith("__") for name in (key, *names_in(item))]
    return [name for item in value for name in names_in(item)] if isinstance(value, list) else []


@pytest.mark.parametrize("sample", sorted(STORED.glob("format1-*.npz")), ids=lambda path: path.stem)
def test_every_kind_of_result_keeps_its_arrays_in_a_mat_file(sample, tmp_path):
    result = fs.load_result(sample)
    found = loadmat(fs.save(result, tmp_path / "result.mat"), simplify_cells=True)
    assert found["kind"].endswith(type(result).__name__)
    assert all(re.fullmatch(r"[A-Za-z]\w{0,62}", name, re.ASCII) for name in names_in(found))
    for name, array in vars(result).items():
        if isinstance(array, np.ndarray) and array.size and name[0] != "_":
            assert np.array_equal(found.get(name, found.get(f"{name}_")), array.squeeze(), equal_nan=True), name


def test_a_mat_file_says_what_its_arrays_mean(awkward, tmp_path):
    region = fs.feasibility_map(awkward, "0", grid=[5, 3], at={"label": 1.5})
    found = loadmat(fs.save(region, tmp_path / "map.mat"), simplify_cells=True)
    assert found["name"] == "Größe" and list(found["node_names"]) == ["=1+1", "t"] and found["state_units"][0] == "µm"
    assert found["nodes"][0][found["efr"][:, 0] > 0].tolist() == [0, 1, 2]
    assert found["label_names"][found["labels"][4, 0]] == "violating"
    found = loadmat(fs.save(awkward, tmp_path / "model.mat"))
    assert np.array_equal(found["A"], np.eye(3) / 2) and found["B"].tolist() == [[1], [0], [0]]


def test_the_command_converts_a_saved_result_and_never_writes_over_another(feasym):
    sample = str(STORED / "format1-trajectory.npz")
    assert feasym("convert", sample, "run.mat", "run.csv").returncode == 0
    assert loadmat("run.mat")["x"] == pytest.approx(np.genfromtxt("run.csv", delimiter=",")[1:, 1:3])
    assert feasym("convert", sample, "other.npz").returncode == 2 and not Path("other.npz").exists()
    assert "for other programs" in feasym("convert", "run.mat", "run.png").stderr


@pytest.mark.parametrize("name", ["model.npz", "model.png", "model.csv"])
def test_a_file_never_holds_another_format_than_its_suffix_says(awkward, tmp_path, name):
    with pytest.raises(fs.ModelError, match=r"\.toml"):
        fs.save(awkward, tmp_path / name)
    with pytest.raises(fs.ModelError, match=r"\.npz"):
        fs.save(fs.simulate(awkward, "0", [1, 1, 1], 1), tmp_path / "run.toml")
    assert not list(tmp_path.iterdir())
