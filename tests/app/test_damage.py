"""Saved results that are cut off, changed, foreign or from a later version."""

import io
import json
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import sympy as sp

import feasym as fs

SAMPLE = Path(__file__).with_name("stored") / "format1-polytope.npz"


def test_every_cut_is_refused(tmp_path):
    whole, path = SAMPLE.read_bytes(), tmp_path / "cut.npz"
    for length in range(0, len(whole), 7):
        path.write_bytes(whole[:length])
        with pytest.raises(fs.ModelError, match=r"cut\.npz: it is cut off"):
            fs.load_result(path)


def test_a_changed_byte_is_refused_or_harmless(tmp_path):
    whole, path, right = SAMPLE.read_bytes(), tmp_path / "changed.npz", vars(fs.load_result(SAMPLE))
    for place, byte in list(enumerate(whole))[::5]:
        path.write_bytes(whole[:place] + bytes([byte ^ 1 << place % 8]) + whole[place + 1 :])
        with suppress(fs.ModelError):
            np.testing.assert_equal(vars(fs.load_result(path)), right)


@pytest.mark.parametrize(
    ("meta", "message"),
    [
        ({"format": 99}, "format 99.*upgrade"),
        ({"format": 1, "result": {"kind": "Novel", "fields": {}}}, '"Novel".*upgrade'),
        ({"format": 1, "result": {"kind": "MPC", "fields": {"horizon": 3, "novel": 1}}}, '"novel".*upgrade'),
        ({"format": 1, "result": {"kind": "MPC", "fields": {}}}, "not a result"),
        ({"format": 1, "result": {"array": "absent"}}, "not a result"),
        ({"format": 2, "result": {"kind": "GridSet", "fields": {"fenced": 1}}}, '"fenced".*upgrade'),
        ({"format": 0, "result": {"kind": "MPC", "fields": {"horizon": 3}}}, "not a result"),
        ({"format": 1, "result": 5}, "not a result"),
        ([], "not a result"),
    ],
)
def test_other_contents_are_refused(tmp_path, meta, message):
    np.savez(tmp_path / "other.npz", meta=json.dumps(meta))
    with pytest.raises(fs.ModelError, match=message):
        fs.load_result(tmp_path / "other.npz")


@pytest.mark.parametrize("directory_agrees", [False, True])
def test_sizes_are_checked_before_memory_is_taken(tmp_path, monkeypatch, directory_agrees):
    header, path = io.BytesIO(), tmp_path / "huge.npz"
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (2**29,)})
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("meta.npy", header.getvalue())
        archive.infolist()[0].file_size += 2**32 * directory_agrees
    monkeypatch.setattr(np.lib.format, "read_array", lambda *_, **__: pytest.fail("the array was read"))
    for read in (fs.load_result, lambda path: fs.read_log(path, fs.load("braking"))):
        with pytest.raises(fs.ModelError, match="damaged"):
            read(path)


def test_a_folder_is_not_replaced(tmp_path):
    with pytest.raises(fs.ModelError, match="is a folder"):
        fs.save(fs.load("braking"), tmp_path)


def test_a_law_that_calls_a_table_is_saved(tmp_path):
    plant = fs.Plant({"x": (-2, 2)}, {"u": (-9, 9)}, {"x": "x + u"}, step=0.1, tables={"k": {"x": [0, 1], "y": [0, 3]}})
    x = sp.Symbol("x")
    region = fs.feasibility_map(fs.Problem(plant, constraints=[abs(x) <= 2]), -sp.Function("k")(x), grid=4, duration=9)
    again = fs.load_result(fs.save(region, tmp_path / "map.npz"))
    assert [again.explain([start]).label for start in (-1, 1)] == [fs.Label.INITIAL, fs.Label.ENDLESS]
