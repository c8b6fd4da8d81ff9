"""The practical models through the commands, as a new user would run them."""

import json

import pytest

MODELS = ["reactor", "lane_keeping", "quadrotor", "building", "robot"]


@pytest.mark.parametrize("model", MODELS)
def test_a_model_maps_and_simulates(feasym, model):
    (facts,) = json.loads(feasym("map", model, "--samples", "12", "--json").stdout)["maps"]
    assert facts["ifr"] >= facts["efr"] > 0
    assert facts["unknown"] == 0
    run = json.loads(feasym("simulate", model, "--json").stdout)
    assert (run["stopped_at"], run["violated_at"]) == (-1, -1)
