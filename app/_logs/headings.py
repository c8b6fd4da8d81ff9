"""Which of a log's columns are the model's variables, and whether their units agree."""

import re
from collections.abc import Sequence

from feasym.symbolic.errors import ModelError, shorten
from feasym.symbolic.parsing import fold
from feasym.symbolic.plant import Plant

_HEADING = re.compile(r"(?P<name>.*?)(?:\s*[(\[{](?P<unit>.*)[)\]}]|(?:\s*/\s*|\s+in\s+)(?P<after>.+))?", re.DOTALL)
SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "d": 86400.0}
_SPELLINGS = {
    spelling: unit
    for unit, *spellings in (
        ("us", "μs", "microsecond"),
        ("ms", "msec", "millisecond"),
        ("s", "sec", "second"),
        ("min", "minute"),
        ("h", "hr", "hour"),
        ("d", "day"),
        ("rad", "radian"),
        ("deg", "degree", "°"),
    )
    for spelling in spellings
}


def column_names(plant: Plant) -> list[str]:
    """The columns that a log must have. The time comes first."""
    names = [variable.name for variable in plant.states + plant.inputs]
    return ["time" if "t" in names else "t", *names]


def _name_and_unit(cell: str) -> tuple[str, str]:
    """A column's name and its unit."""
    parts = _HEADING.fullmatch(fold(cell).strip().lstrip("#%'").strip())
    assert parts is not None
    return parts["name"], (parts["unit"] or parts["after"] or "").strip()


def unit_of(heading: str, name: str) -> str:
    """A name such as `dx/dt` or `prev(u)` only looks as if it had a unit."""
    return "" if fold(heading).strip().lstrip("'") == fold(name) else _name_and_unit(heading)[1]


def _loose(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name.casefold())


def plain_unit(text: str) -> str:
    parts = re.sub(r"[\s*·⋅.^()\[\]]", "", fold(text).casefold()).split("/")
    return "/".join(_SPELLINGS.get(part.removesuffix("s"), _SPELLINGS.get(part, part)) for part in parts)


def candidates(headings: Sequence[str], names: Sequence[str]) -> list[list[int]]:
    """The columns that each name could be. Exact spellings come first, so that `t` and `T` stay apart."""
    found, wanted = [_name_and_unit(cell)[0] for cell in headings], [fold(name) for name in names]

    def places(name: str) -> list[int]:
        spellings = {"t", "time"} if name == wanted[0] else {_loose(name)}
        exact = [index for index, cell in enumerate(headings) if name in (found[index], fold(cell).strip().lstrip("'"))]
        return exact or [index for index, each in enumerate(found) if each not in wanted and _loose(each) in spellings]

    return [places(name) for name in wanted]


def column_places(headings: Sequence[str], plant: Plant) -> tuple[list[int], int | None]:
    """Where the needed columns are, and where `run` is."""
    names = column_names(plant)
    *needed, run = candidates(headings, [*names, "run"])
    if missing := [name for name, places in zip(names, needed, strict=True) if not places]:
        raise ModelError(
            f'there is no column {", ".join(missing)} among "{shorten(", ".join(headings))}"; '
            f"give a header with {', '.join(names)}, in UTF-8."
        )
    for name, places in zip([*names, "run"], [*needed, run], strict=True):
        if len(places) > 1:
            raise ModelError(f"columns {places[0] + 1} and {places[1] + 1} both stand for {name}; rename one.")
    if len({places[0] for places in needed}) < len(needed):
        raise ModelError(f"one column could be two of {', '.join(names)}; spell the names as the model does.")
    return [places[0] for places in needed], run[0] if run and "run" not in names else None


def time_factor(logged: str, wanted: str | None) -> float:
    unit = plain_unit(logged)
    if unit not in SECONDS or (wanted is None and unit == "s"):
        return 1.0
    if wanted is None:
        raise ModelError(f'its time is in {unit}; give the model\'s unit of time, as time_unit="s" or --time-unit s.')
    return SECONDS[unit] / SECONDS[wanted]


def require_units(units: Sequence[str], plant: Plant) -> None:
    for logged, variable in zip(units, plant.states + plant.inputs, strict=True):
        unit, declared = plain_unit(logged), plain_unit(variable.unit)
        # Formulas take angles in radians, so degrees need the model's word.
        if unit.strip("-1") and unit != declared and (declared or unit.split("/")[0] in ("deg", "rpm")):
            raise ModelError(
                f'column {variable.name} is in "{shorten(logged)}", and the model has '
                + (f'"{variable.unit}"' if declared else "no unit for it")
                + "; convert the column, or give the model that unit."
            )
