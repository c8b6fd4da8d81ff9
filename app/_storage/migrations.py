"""From each archive format to the next. A step takes one saved part's kind and fields, and gives its new fields."""

from typing import Any

_MAPS = ("FeasibilityMap", "LargestEFR", "ConstrainedRegion", "CertifiedMap", "CertifiedEFR")
_UNVERIFIED_CORE = {"core": None, "core_level": None}  # made from the pessimistic table, as the verified one is
_KEYS_OF_1: dict[str, dict[str, str | None]] = {  # None drops the key
    "Setup": {"true": "true_problem"},
    "GridSet": {"fenced": "pessimistic", "hopeful": "optimistic", "patience": "max_steps"} | _UNVERIFIED_CORE,
    "GoalGrid": {"guides": "margins", "hopeful": "optimistic"},
    "GoalPolytopes": {"sure": "inner_sets", "aims": "successor_sets", "possible": "outer_sets"},
    "ConstrainedLaw": {"fence": "margin", "arrival": None},
}


def _from_1(kind: str, fields: dict[str, Any]) -> dict[str, Any]:
    """In format 1 a run's trend could make it endless. Only labels that come from polytopes rest on no run."""
    fields = {new: value for key, value in fields.items() if (new := _KEYS_OF_1.get(kind, {}).get(key, key))}
    match fields:
        case {"setup": {"fields": {"controller": {"kind": "PolytopeSet" | "GoalPolytopes"}}}}:
            return fields
    return fields | {"by_trend": True} if kind in _MAPS else fields


STEPS = {1: _from_1}
FORMAT = max(STEPS) + 1
