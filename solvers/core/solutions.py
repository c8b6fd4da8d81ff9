"""What the solutions that act as controllers share."""

from dataclasses import fields
from typing import Any

from feasym.symbolic.errors import ModelError
from feasym.symbolic.plant import Plant


class PlainData:
    """A dataclass that goes to another process without what it has cached, which holds addresses of machine code."""

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: vars(self)[field.name] for field in fields(self)}  # type: ignore[arg-type]


def require_same_variables(solved: Plant, controlled: Plant) -> None:
    """A policy may run on any plant that has its states and inputs, in their order."""
    ours, theirs = ([[str(symbol) for symbol in part] for part in (plant.x, plant.u)] for plant in (solved, controlled))
    if ours != theirs:
        policy, model = (", ".join([*states, *inputs]) for states, inputs in (ours, theirs))
        raise ModelError(f"the policy is for {policy}, but the model has {model}; solve for it.")
