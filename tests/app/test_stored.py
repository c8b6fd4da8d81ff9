"""Files that version 0.1.0 wrote. They are never made again: each later version must open them as they are."""

import dataclasses
import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import sympy as sp
from matplotlib import pyplot

import feasym as fs
from feasym._storage.kinds import KINDS, kind_name, resolve
from feasym._summaries.displayed import summary
from feasym.symbolic.model_file import loads

STORED = Path(__file__).with_name("stored")
NAMES = sorted(path.stem.removeprefix("format1-") for path in STORED.glob("format1-*.npz"))
# Most samples are of x' = 2 x + u or of dx/dt = x³ + u, with |u| <= 1 and |x| <= 1.9. Both can be held in |x| <= 1.
X = np.linspace(-2, 2, 20)
RICCATI = np.sqrt(2) - 1  # of dx/dt = -x + u under x² + u²

# The attributes that hold format 1's keys, where those differ. None is for what is no longer kept.
ATTRIBUTES = {
    ("GridSet", "fenced"): "pessimistic",
    ("GridSet", "hopeful"): "optimistic",
    ("GridSet", "patience"): "max_steps",
    ("GridSet", "core"): None,
    ("GridSet", "core_level"): None,
    ("GoalGrid", "hopeful"): "optimistic",
    ("ConstrainedLaw", "arrival"): None,
    ("Setup", "true_problem"): "true",
}


@cache
def stored(name):
    return fs.load_result(STORED / f"format1-{name}.npz")


def assert_holds(value, written, arrays):
    """That `value` holds all that the file does, by a reading of the file that is not feasym's."""
    match written:
        case list():
            for item, entry in zip(value, written, strict=True):
                assert_holds(item, entry, arrays)
        case {"array": name}:
            np.testing.assert_array_equal(value, arrays[name], strict=True)
        case {"model": name}:
            assert value == loads(str(arrays[name]))
        case {"expression": text, "symbols": names}:
            assert sp.expand(value - sp.sympify(text, {name: sp.Symbol(name) for name in names}, rational=True)) == 0
        case {"mapping": items}:
            assert_holds([value[key] for key in items], list(items.values()), arrays)
        case {"kind": kind, "fields": fields}:
            assert kind_name(value) == kind
            for key, entry in fields.items():
                if attribute := ATTRIBUTES.get((kind, key), key):
                    assert_holds(getattr(value, attribute), entry, arrays)
        case _:
            np.testing.assert_equal(value, written)


@pytest.mark.parametrize("name", NAMES)
def test_each_opens_whole_and_survives_another_save(name, tmp_path):
    again = fs.load_result(fs.save(stored(name), tmp_path / "again.npz"))
    with np.load(STORED / f"format1-{name}.npz") as arrays:
        for result in (stored(name), again):
            assert_holds(result, json.loads(str(arrays["meta"]))["result"], arrays)
    assert str(again) == str(stored(name))


def test_every_kind_has_a_sample():
    def inside(value):
        if dataclasses.is_dataclass(value) and kind_name(value):
            return {kind_name(value)} | inside(tuple(vars(value).values()))
        return set().union(*map(inside, value)) if isinstance(value, tuple) else set()

    assert set(KINDS) == inside((*map(stored, NAMES), *map(fs.load_result, STORED.glob("format2-*.npz"))))


@pytest.mark.parametrize("name", KINDS)
def test_the_schema_declares_every_field(name):
    kind = KINDS[name]
    fields = [field.name for field in dataclasses.fields(resolve(kind.home)) if field.init]
    assert sorted(kind.attributes.values()) == sorted(key for key in fields if ATTRIBUTES.get((name, key), key))
    assert all(hasattr(resolve(kind.home), attribute) for attribute in kind.derived.split())


def test_format_2_has_the_keys_of_the_schema_and_opens_with_numpy_alone(tmp_path):
    with np.load(fs.save(stored("map"), tmp_path / "map.npz")) as saved:
        meta = json.loads(str(saved["meta"]))
        assert np.array_equal(saved["labels"], stored("map").labels) and len(saved["grid.nodes.0"]) == 101
        assert loads(str(saved["model"])) == stored("map").problem
    assert meta["format"] == 2
    assert {"true_problem", "true"} & meta["result"]["fields"]["setup"]["fields"].keys() == {"true_problem"}
    with np.load(fs.save(stored("constrained-indirect"), tmp_path / "law.npz")) as saved:
        assert "arrival" not in str(saved["meta"])


@pytest.mark.parametrize("name", NAMES)
def test_old_maps_say_that_they_predate_invariant_sets(name, tmp_path):
    result = stored(name)
    region = result.region if name.startswith(("constrained", "tuning")) else result
    if not isinstance(region, fs.FeasibilityMap):
        return
    old = name not in ("largest-polytope", "largest-polytope-goal", "certified-hull")
    assert region.by_trend == fs.load_result(fs.save(region, tmp_path / "again.npz")).by_trend == old
    legends = [text.get_text() for legend in fs.plot(result).legends for text in legend.get_texts()]
    pyplot.close("all")
    for shown in (summary(result), " ".join(legends), str(fs.to_xarray(region).attrs)):
        assert ("make it again" in " ".join(shown.split())) == old


def test_a_new_map_does_not(tmp_path):
    assert not fs.load_result(fs.save(fs.feasibility_map(fs.load("braking"), grid=3), tmp_path / "new.npz")).by_trend


def test_each_kind_is_drawn_and_tabulated(tmp_path):
    for kind, result in {kind_name(result): result for result in map(stored, NAMES)}.items():
        if KINDS[kind].plot:
            assert any(ax.has_data() for ax in fs.plot(result).axes), kind
            pyplot.close("all")
        if KINDS[kind].table:
            assert fs.save(result, tmp_path / "table.csv").read_text().count("\n") > 4, kind


def test_maps():
    assert (stored("map").ifr.sum(), stored("map").efr.sum()) == (8499, 6322)
    assert stored("map").explain([9, 9]).lost_at == 7
    assert np.array_equal(stored("map-linear").ifr, 8 * abs(X) - 7 <= 1.9)
    reach = abs(X)
    for _ in range(3):
        reach = reach + 0.1 * (reach**3 - 1)
    assert np.array_equal(stored("map-nonlinear").ifr, reach <= 1.9)
    assert [fs.Label(k).name for k in stored("map-points").labels] == ["ENDLESS", "INFEASIBLE", "INITIAL", "VIOLATING"]
    assert np.array_equal(stored("map-function").efr, stored("map-function").states[..., 1] == 0)
    assert stored("map-formula").explain([2.5, 5]).label == fs.Label.ENDLESS


def test_largest_sets():
    for name in ("largest-grid", "certified-largest"):
        assert np.array_equal(stored(name).efr, abs(X) <= 1)
        assert stored(name).contains([[0.5], [1.1]]).tolist() == [True, False]
    assert stored("largest-grid").safest_input([0.9])[0] <= -(0.9**3)
    assert stored("largest-polytope").contains([[1, 1], [4, 2]]).tolist() == [True, False]
    assert stored("polytope").volume == stored("largest-polytope").polytope.volume == pytest.approx(37.2917, 1e-5)
    assert stored("largest-polytope-goal").contains([[0.77], [0.78]]).tolist() == [True, False]  # 4 x - 3 <= 0.1
    assert stored("largest-grid-goal").contains([[0.5], [0.9]]).tolist() == [True, False]
    assert np.array_equal(stored("tuning").region.efr, abs(X) <= 1)


def test_controllers():
    assert stored("filter-barrier").apply([0.4], [0])[0] == pytest.approx([-0.3], abs=1e-5)
    assert stored("filter").apply([[0, 0], [4.9, 0]], [[0], [0.5]])[1].tolist() == [False, True]
    for name in ("hjb", "hjb-learned"):
        assert stored(name)([0.5]) == pytest.approx([-RICCATI * 0.5], 1e-4)
    assert stored("constrained-indirect")([0.2]) == pytest.approx([-0.2 * (1 + np.sqrt(5)) / 2], 0.05)  # LQR
    assert stored("constrained-direct")([0.2]) == pytest.approx([-0.45197024])  # what it gave when it was saved
    for name in ("constrained-indirect", "constrained-direct"):
        assert stored(name).region.contains([[0.2], [1.2]]).tolist() == [True, False]


def test_runs():
    assert stored("trajectory").x[:, 1] == pytest.approx(2 - 2 * stored("trajectory").t)
    assert stored("log").x.shape == (300, 1)
    solution = stored("consensus")
    assert solution.run([[0.5], [1], [-1]]).x[-1] == pytest.approx(solution.trajectory.x[-1])


def test_proofs():
    assert 0.9 < stored("attraction").level < 1  # x² falls along dx/dt = x³ - x just where |x| < 1
    assert stored("attraction").contains([[0.9], [1.0]]).tolist() == [True, False]
    for name in ("attraction", "barrier", "certified-largest", "certified-map"):
        assert fs.check(stored(name)) > 0


def test_a_model_file_with_every_table(tmp_path):
    problem = fs.load(STORED / "format1-model.toml")
    plant = problem.plant
    at = dict(zip(plant.x + plant.u + plant.w, (2, 1, 0, 0.5, 4, 1), strict=True))
    assert [float(plant.bind(f).subs(at)) for f in plant.f] == pytest.approx([1, (4 + 1 - 1.5) / 2 - 8 / 4, 0.5, 0])
    assert plant.bind(problem.cost.stage).subs(at) == 1.5**2 + 3.5**2
    assert plant.window.tolist() == [[-4, 4], [-2, 2], [-np.pi, np.pi], [-6, 6]]
    assert (plant.dt, plant.method, plant.substeps, plant.nominal.tolist()) == (0.1, "rk4", 2, [0])
    assert [c.form for c in problem.constraints] == [None, None, "soft", "barrier", None]
    assert problem.mpc == fs.MPC(
        6, steps=4, rate=0.3, rows="last", constraints="p <= 2.5", terminal="v == 0", between=1
    )
    assert (problem.bases.critic, len(problem.bases.actor), problem.cost.saturation) == (4, 3, "tanh")
    assert fs.load(fs.save(problem, tmp_path / "again.toml")) == problem
    assert fs.load(STORED / "format1-network.toml") == stored("consensus").problem


def test_a_map_of_format_2_opens_whole():
    """Below 1 the state halves. From 1.5 it creeps upwards, and is still short of its limit after 100 steps."""
    region = fs.load_result(STORED / "format2-map-lasting.npz")
    with np.load(STORED / "format2-map-lasting.npz") as arrays:
        assert_holds(region, json.loads(str(arrays["meta"]))["result"], arrays)
    assert region.labels.tolist() == [3, 3, 3, 5, 0]
    assert (region.max_steps, region.by_trend) == (100, False)


def test_a_verified_core_opens_whole():
    """dx/dt = x³ + u + w, with |u| <= 1.2 and |w| <= 0.2, can be held in |x| <= 1."""
    region = fs.load_result(STORED / "format2-largest-core.npz")
    with np.load(STORED / "format2-largest-core.npz") as arrays:
        assert_holds(region, json.loads(str(arrays["meta"]))["result"], arrays)
    assert np.array_equal(region.contains(X[:, None]), abs(X) <= 1)
    assert region.safest_input([0.9])[0] <= -(0.9**3) - 0.2
