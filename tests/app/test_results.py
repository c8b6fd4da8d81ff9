import csv
import json

import numpy as np
import pytest
import sympy as sp
from matplotlib import pyplot

import feasym as fs
from feasym._plot.maps import COLOURS


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def region():
    return fs.feasibility_map(fs.load("braking", a_brake=-8), fs.MPC(3, rate=0.4), grid=(21, 11))


def test_a_saved_map_opens_with_feasym_and_with_numpy(region, tmp_path):
    again = fs.load_result(path := fs.save(region, tmp_path / "map.npz"))
    for name in ("labels", "ifr", "proven", "lost_at", "states"):
        assert np.array_equal(getattr(again, name), getattr(region, name))
    assert (again.problem, again.setup.controller) == (region.problem, region.setup.controller)
    assert str(again.explain([1, 8])) == str(region.explain([1, 8]))
    with np.load(path) as plain:
        assert np.array_equal(plain["labels"], region.labels)
        assert "a_brake = -8" in str(plain["model"])
        meta = json.loads(str(plain["meta"]))
    assert (meta["format"], meta["versions"]["numpy"]) == (2, np.__version__)


def test_a_saved_run_keeps_its_data(tmp_path):
    run = fs.simulate(fs.load("braking"), None, [[9, 9], [5, 1]], 2, on_failure="stop")
    again = fs.load_result(fs.save(run, tmp_path / "run"))
    for name, value in vars(run).items():
        np.testing.assert_equal(getattr(again, name), value)
    assert len(fs.plot(again).axes) == 3


def test_pickled_arrays_are_never_read(tmp_path):
    np.savez(tmp_path / "map.npz", meta=np.array({"pickled": True}))
    with pytest.raises(fs.ModelError, match="not a result"):
        fs.load_result(tmp_path / "map.npz")


def test_an_interrupted_write_leaves_the_earlier_file(region, tmp_path, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    earlier = fs.save(region, tmp_path / "map.npz").read_bytes()
    monkeypatch.setattr(np.lib.format, "write_array", interrupt)
    with pytest.raises(KeyboardInterrupt):
        fs.save(region, tmp_path / "map.npz")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [earlier]


def test_csv_has_a_row_a_node(region, tmp_path):
    with fs.save(region, tmp_path / "map.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [[float(row["d"]), float(row["v"])] for row in rows] == region.states.reshape(-1, 2).tolist()
    assert [fs.Label[row["label"].upper()] for row in rows] == region.labels.ravel().tolist()


def test_the_picture_shows_each_label_where_it_belongs(region):
    figure = fs.plot(region, trajectories=[[9, 9]])
    (ax,) = figure.axes
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("d (m)", "v (m/s)")
    assert "where it fails" in [text.get_text() for text in figure.legends[0].get_texts()]
    figure.canvas.draw()
    pixels = np.asarray(figure.canvas.buffer_rgba())[::-1]
    for state, label in (([1, 8], fs.Label.INFEASIBLE), ([8, 1], fs.Label.ENDLESS)):
        column, row = ax.transData.transform(state).astype(int)
        assert "#" + bytes(pixels[row, column, :3]).hex().upper() == COLOURS[label]


def test_the_colours_differ_in_grey():
    greys = sorted(np.dot(list(bytes.fromhex(colour[1:])), [0.299, 0.587, 0.114]) for colour in COLOURS.values())
    assert np.diff(greys).min() > 40


def test_three_free_states_give_slices():
    x, y, z, u = sp.symbols("x y z u")
    plant = fs.Plant({x: (-1, 1), y: (-1, 1), z: (-1, 1)}, {u: (-1, 1)}, {x: y, y: z, z: u}, step=0.5)
    region = fs.feasibility_map(fs.Problem(plant, x**2 + u**2, [abs(x) <= 1]), fs.MPC(6), grid=(5, 5, 3))
    assert [ax.get_title() for ax in fs.plot(region).axes] == ["z = -1", "z = 0", "z = 1"]
