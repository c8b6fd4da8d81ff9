"""The JSON Schema, judged by another library."""

import json
import tomllib
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

import feasym as fs
from feasym.models import built_in
from feasym.symbolic.model_file import loads
from feasym.symbolic.schema import json_schema

SCHEMA = json_schema()
BRAKING = built_in()["braking"].read_text(encoding="utf-8")


def is_valid(text):
    return Draft202012Validator(SCHEMA).is_valid(tomllib.loads(text))


def test_it_takes_every_good_model(feasym):
    Draft202012Validator.check_schema(SCHEMA)
    feasym("new", "starter.toml")
    stored = (Path(__file__).parents[1] / "app" / "stored").glob("*.toml")
    for path in [*built_in().values(), *stored, Path("starter.toml")]:
        assert is_valid(path.read_text(encoding="utf-8")), path.name


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("horizon", "horizn"),
        ("[constraints]", "[constraint]"),
        ("horizon = 5", "horizon = true"),
        ("horizon = 5", "steps = 5"),
        ('"euler"', '"heun"'),
        ('["a_brake", 0]', "[-10, 0, 1]"),
        ('["a_brake", 0]', "{ range = [-10, 0], periodic = true }"),
        ('"d >= d_safe"', "5"),
    ],
)
def test_it_refuses_what_feasym_does(old, new):
    assert not is_valid(BRAKING.replace(old, new))
    with pytest.raises(fs.ModelError):
        loads(BRAKING.replace(old, new))


def test_every_key_is_described():
    for table in [SCHEMA, *SCHEMA["$defs"].values()]:
        assert all(key["description"] for key in table.get("anyOf", [table])[-1]["properties"].values())


def test_the_command_prints_or_writes_it(feasym):
    assert "#:schema" in feasym("schema", "schema.json").stdout
    assert json.loads(feasym("schema").stdout) == json.loads(Path("schema.json").read_text()) == SCHEMA
