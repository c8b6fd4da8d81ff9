"""What a notebook shows, and what a shell completes."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from traitlets.config import Config

import feasym as fs
from feasym._notebook import register

STORED = Path(__file__).parent / "stored"


@pytest.fixture
def shown(tmp_path, monkeypatch):
    """The forms of each output that displaying a value gives."""
    from IPython.display import display

    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # the shell puts its own there
    config = Config({"HistoryManager": {"enabled": False}})
    register(InteractiveShell.instance(config=config, ipython_dir=str(tmp_path)))

    def show(value):
        with capture_output() as captured:
            display(value)
        assert not captured.stdout and not captured.stderr
        return [output.data for output in captured.outputs]

    yield show
    InteractiveShell.clear_instance()


def test_a_problem_is_words_and_equations_and_its_name_is_never_markup(shown):
    words, equations = shown(fs.load("braking").replace(name="<b>$5 or $6</b>"))
    assert words.keys() == {"text/plain"} and words["text/plain"].startswith("<b>$5 or $6</b>: continuous, step 0.1")
    assert r"\frac{d}{dt} v &= a" in equations["text/latex"] and "<b>" not in equations["text/latex"]


def test_an_mpc_is_its_program(shown):
    assert r"h(x_{3}) \le (1 - 0.2)^{3}" in shown(fs.MPC(5, steps=3, rate=0.2, rows="last"))[1]["text/latex"]


def test_a_result_is_its_summary_and_its_picture(shown):
    words, picture = shown(fs.load_result(STORED / "format1-map-function.npz"))
    assert "25 (100.0%)   5 (20.0%)" in words["text/plain"] and picture["image/png"].startswith(b"\x89PNG")


def test_the_parts_of_a_result_give_their_arrays_by_shape(shown):
    (words,) = shown(fs.load_result(STORED / "format1-constrained-direct.npz").history)
    assert "  cost: array of shape (15,)" in words["text/plain"].splitlines()


def test_the_shell_completes_models_without_loading_any_mathematics(tmp_path):
    (tmp_path / "brake.toml").touch()
    (tmp_path / "brake.npz").touch()
    (tmp_path / "bridge").mkdir()
    asked = {"_FEASYM_COMPLETE": "complete_bash", "COMP_WORDS": "feasym map br", "COMP_CWORD": "2"}
    command = [sys.executable, "-X", "importtime", "-m", "feasym"]
    done = subprocess.run(command, env=os.environ | asked, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["brake.toml", "braking", "bridge/"]
    assert not {line.split()[-1] for line in done.stderr.splitlines()} & {"casadi", "numpy", "scipy", "sympy"}
