"""No state that a map calls endless is lost by a plain loop of 100,000 steps. `make test-forever` draws more loops."""

import os

import pytest
from loop_families import FAMILIES, mapped

LOOPS = int(os.environ.get("FEASYM_LOOPS", len(FAMILIES)))


@pytest.mark.parametrize("seed", range(LOOPS))
def test_no_endless_state_is_lost(seed):
    name, values, region = mapped(seed)
    losses = [FAMILIES[name].first_loss(values, start, 100_000) for start in region.states[region.efr]]
    assert set(losses) <= {-1}, (name, values)
    for start, lost_at in zip(region.states, region.lost_at, strict=True):  # the two loops are the same loop
        assert (
            not 0 < lost_at < 20
            or FAMILIES[name].first_loss(values, start, 1000) in (lost_at, -1)
            or region.between.any()
        )
