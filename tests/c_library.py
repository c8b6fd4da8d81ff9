"""Exported C, built as a user would and called on batches."""

import ctypes
import subprocess

import numpy as np

import feasym as fs

STRICT = ["cc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-O1"]


def built(subject, folder, name):
    """An exported C function on batches, once its self-test has passed. It gives the status and the output."""
    source = fs.export(subject, folder, target="c")[1]
    subprocess.run([*STRICT, "-fPIC", "-shared", source.name, "-lm", "-o", "code.so"], cwd=folder, check=True)
    subprocess.run([*STRICT, "selftest.c", "./code.so", "-lm", "-o", "selftest"], cwd=folder, check=True)
    assert subprocess.run(["./selftest"], cwd=folder, capture_output=True, check=True).stdout == b"passed\n"
    function = ctypes.CDLL(str(folder / "code.so"))[f"{source.stem}_{name}"]

    def call(*arrays, outputs=0):
        arrays = [np.array(array, float, order="C") for array in arrays]
        out = np.full((len(arrays[0]), outputs), np.nan)
        rows = zip(*arrays, *[out] * bool(outputs), strict=True)
        return np.array([function(*(ctypes.c_void_p(a.ctypes.data) for a in row)) for row in rows]), out

    return call
