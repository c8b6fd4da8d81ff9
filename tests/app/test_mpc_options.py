"""Every field of an MPC is reached from the commands, from model files and from archives."""

import dataclasses
import json

import pytest
import typer.main

import feasym as fs
from feasym._cli import app
from feasym.symbolic.schema import json_schema

FIELDS = [field.name for field in dataclasses.fields(fs.MPC)]
# For each field, keys that set it to something other than its default.
EXAMPLES = {
    "horizon": {"horizon": 3},
    "form": {"form": "barrier", "rate": 0.5},
    "steps": {"steps": 2},
    "rate": {"rate": 0.25},
    "rows": {"rate": 0.5, "rows": "last"},
    "weight": {"weight": 10},
    "terminal": {"terminal": "v <= 9"},
    "constraints": {"constraints": "d >= 1"},
    "between": {"between": 1},
    "solver": {"solver": "ipopt"},
    "iterations": {"iterations": 3},
}


@pytest.mark.parametrize("name", ["map", "simulate", "export", "report"])
def test_each_command_takes_every_field(name):
    flags = {flag for option in typer.main.get_command(app).commands[name].params for flag in option.opts}
    assert {f"--{field.replace('_', '-')}" for field in FIELDS} <= flags


@pytest.mark.parametrize("field", FIELDS)
def test_a_field_goes_from_the_command_line_to_an_archive_and_a_model_file(field, feasym):
    problem = fs.load("braking")
    wanted = problem.mpc.replace(**EXAMPLES[field])
    assert getattr(wanted, field) != getattr(problem.mpc, field)
    words = [f"--{key.replace('_', '-')}={value}" for key, value in EXAMPLES[field].items()]
    files = json.loads(feasym("map", "braking", "--grid", "2", "--no-closed-loop", "--json", *words).stdout)["files"]
    assert fs.load_result(files[-1]).setup.controller == wanted
    assert fs.load(fs.save(problem.replace(mpc=wanted), "model.toml")).mpc == wanted
    assert field in json_schema()["$defs"]["MPCTable"]["properties"]


@pytest.mark.parametrize("words", ["simulate braking --policy 0", "report braking --policy 0", "export braking"])
def test_an_option_with_no_mpc_to_set_is_refused(words, feasym):
    done = feasym(*words.split(), "--between", "1")
    assert done.returncode == 2 and "--between sets the MPC" in done.stderr
