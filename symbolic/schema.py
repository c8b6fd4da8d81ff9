"""The tables and keys of a model file. Their meaning is checked by `Plant`, `Problem` and `MPC`."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from feasym.symbolic.errors import ModelError, shorten, suggestion

FORMAT = 1

Value = int | float | str
Lines = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _fold_keys(cls, given: Any) -> Any:
        """Keys may be in any letter case. A misspelt one is named before the key that it leaves missing."""
        if not isinstance(given, dict):
            return given
        folded = {key.casefold(): value for key, value in given.items()}
        if len(folded) < len(given):
            raise ValueError("two keys differ only in letter case; keep one.")
        for key in given:
            if key.casefold() not in cls.model_fields:
                what = "table" if isinstance(given[key], dict) else "key"
                hint = suggestion(key, cls.model_fields)
                raise ValueError(f'unknown {what} "{shorten(key)}"{hint}. Choose from {", ".join(cls.model_fields)}.')
        return folded


class Range(Table):
    range: list[Value]

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, given: Any) -> Any:
        return given if isinstance(given, dict) else {"range": given}

    unit: str = ""


class State(Range):
    periodic: bool = False


class Input(Range):
    rate: Value | list[Value] | None = None


class LookUpTable(Table):
    x: list[Value] | str
    y: list[Value] | str
    kind: str = "linear"


class ConstraintTable(Table):
    expr: str | None = None
    polygon: list[list[Value]] | None = None
    point: list[str] | None = None
    form: str | None = None
    rate: Value | None = None
    weight: Value | None = None

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, given: Any) -> Any:
        return given if isinstance(given, dict) else {"expr": given}


class Disturbance(Range):
    nominal: Value | None = None


class Time(Table):
    kind: str = "continuous"
    order: Value | None = None
    step: Value | None = None
    method: str | None = None
    substeps: Value | None = None


class CostTable(Table):
    stage: Value = 0
    terminal: Value = 0
    saturation: str | None = None


class BasesTable(Table):
    critic: int | list[str] | None = None
    actor: int | list[str] | None = None


class MPCTable(Table):
    horizon: Value
    form: str | None = None
    steps: Value | None = None
    rate: Value | None = None
    rows: str = "each"
    constraints: Lines | None = None
    weight: Value | None = None
    terminal: Lines = []
    between: Value = 0


class TriggerTable(Table):
    relative: Value = 0
    amplitude: Value = 0
    decay: Value = 0
    floor: Value | None = None


class NetworkTable(Table):
    """The shapes of the lists are checked by `Network`, which knows how many followers there are."""

    adjacency: list[Any] | None = None
    edges: list[Any] | None = None
    pinning: list[Value]
    leader: Any
    followers: list[Any]
    duration: Value
    weights: dict[str, list[Value]] = {}
    neighbour_weight: Value = 1
    period: Value | None = None
    rest: Value = 0
    trigger: TriggerTable | None = None
    deadline: Value | None = None
    tolerance: Value | None = None


class ModelFile(Table):
    format: int = FORMAT
    name: str = ""
    parameters: dict[str, Value | list[Any]] = {}
    states: dict[str, State]
    inputs: dict[str, Input] = {}
    disturbances: dict[str, Disturbance] = {}
    signals: dict[str, Disturbance] = {}
    tables: dict[str, LookUpTable] = {}
    definitions: dict[str, Value] = {}
    dynamics: dict[str, Value] = {}
    time: Time | None = None
    cost: CostTable | None = None
    constraints: dict[str, ConstraintTable] = {}
    setpoint: dict[str, Value] = {}
    bases: BasesTable | None = None
    mpc: MPCTable | None = None
    network: NetworkTable | None = None


_EXPECTED = {
    "list_type": "a list in square brackets, such as [0, 10]",
    "string_type": "text in quotes",
    "bool_type": "true or false",
    "int_type": "a number, or an expression in quotes",
    "dict_type": "a table",
    "model_type": "a table",
}


def validated(document: dict[str, Any]) -> dict[str, Any]:
    """The document's tables with their keys in lower case, or an error about the first fault."""
    version = document.get("format", FORMAT)
    if isinstance(version, int) and version > FORMAT:
        raise ModelError(f"the file has format {version}, and this feasym reads up to {FORMAT}; upgrade feasym.")
    try:
        return ModelFile.model_validate(document).model_dump(exclude_unset=True)
    except ValidationError as error:
        fault = error.errors()[0]
    path = [part for part in fault["loc"] if isinstance(part, str)]
    if fault["type"] == "int_type" and path[-1] == "int":  # the first member of `Value`
        path.pop()
    if fault["type"] == "value_error":
        message = str(fault["ctx"]["error"])
    elif fault["type"] == "missing":
        message = "this is missing; add it."
    else:
        message = f"got {shorten(fault['input'])}, but it must be {_EXPECTED.get(fault['type'], 'of another type')}."
    place = " ".join([f"[{path[0]}]", *path[1:]]) + ": " if path else ""
    raise ModelError(place + message)
