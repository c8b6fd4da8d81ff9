"""The tables and keys of a model file. Their meaning is checked by `Plant`, `Problem` and `MPC`."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, GetJsonSchemaHandler, ValidationError, create_model, model_validator
from pydantic.json_schema import GenerateJsonSchema

from feasym.symbolic.errors import ModelError, shorten, suggestion
from feasym.symbolic.mpc_options import FORMS, OPTIONS, Option
from feasym.symbolic.problem import SATURATIONS
from feasym.symbolic.timing import KINDS, METHODS

FORMAT = 1

Value = int | float | str
Pair = Annotated[list[Value], Field(json_schema_extra={"minItems": 2, "maxItems": 2})]


def _key(description: str, options: tuple[str, ...] = ()) -> Any:
    """A key that may be left out. Editors show its description, and offer its options."""
    return Field(None, description=description, json_schema_extra={"enum": list(options)} if options else None)


class FileTable(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)
    short_form: ClassVar[str] = ""  # the key whose value may stand for the whole table

    @model_validator(mode="before")
    @classmethod
    def _fold_keys(cls, given: Any) -> Any:
        """Keys may be in any letter case. A misspelt one is named before the key that it leaves missing."""
        if not isinstance(given, dict):
            return {cls.short_form: given} if cls.short_form else given
        folded = {key.casefold(): value for key, value in given.items()}
        if len(folded) < len(given):
            raise ValueError("two keys differ only in letter case; keep one.")
        for key in given:
            if key.casefold() not in cls.model_fields:
                what = "table" if isinstance(given[key], dict) else "key"
                hint = suggestion(key, cls.model_fields)
                raise ValueError(f'unknown {what} "{shorten(key)}"{hint}. Choose from {", ".join(cls.model_fields)}.')
        return folded

    @classmethod
    def __get_pydantic_json_schema__(cls, core: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        schema = handler.resolve_ref_schema(reference := handler(core))
        if cls.short_form and "properties" in schema:
            long_form = {key: schema.pop(key) for key in list(schema)}
            schema["anyOf"] = [long_form["properties"][cls.short_form], long_form]
        return reference


class Range(FileTable):
    short_form = "range"
    range: Pair = Field(description="[low, high]: a state's window, which is not a constraint, or else hard bounds.")
    unit: str = _key("Shown in pictures, and compared with a log's. Nothing is converted.")


class State(Range):
    periodic: bool = _key("Whether the two ends of the window are one point, as for an angle.")


class Input(Range):
    rate: Value | Pair = _key("Bounds on the change in one step: one number, or [down, up].")


class Disturbance(Range):
    nominal: Value = _key("The usual value; the midpoint by default.")


class LookUpTable(FileTable):
    x: list[Value] | str = Field(description="The rising arguments, or the name of a list-valued parameter.")
    y: list[Value] | str = Field(description="The values, or the name of a list-valued parameter.")
    kind: str = _key("How to interpolate; linear by default.", ("linear", "cubic"))


class ConstraintTable(FileTable):
    short_form = "expr"
    expr: str = _key('A closed relation, such as "-1 <= x <= 1" or "x <= 0 or y >= 2".')
    polygon: list[Pair] = _key("The vertices of a polygon to keep out of, in order.")
    point: Pair = _key("The two expressions that keep out of the polygon.")
    form: str = _key("How an MPC imposes this constraint, whatever its own form.", FORMS)
    rate: Value = _key("The barrier's rate, above 0 and at most 1.")
    weight: Value = _key("The price of a unit of soft violation.")


class Time(FileTable):
    kind: str = _key("What [dynamics] gives: the derivative (default), the next value or a Caputo derivative.", KINDS)
    order: Value = _key("The order of a Caputo derivative, above 0 and at most 1.")
    step: Value = _key("The sampling time. Inputs are held over a step.")
    method: str = _key("How to sample. Left out: exact if linear, else RK4 with enough substeps.", METHODS)
    substeps: Value = _key("Substeps of euler or rk4 in one step; 1 by default.")


class CostTable(FileTable):
    stage: Value = _key("Summed once a step by MPCs and constrained policies; integrated by HJB solvers and networks.")
    terminal: Value = _key("Paid once, on the last predicted state.")
    saturation: str = _key("Trade the quadratic input cost for the one with this smooth saturation.", SATURATIONS)


class BasesTable(FileTable):
    critic: Value | list[Value] = _key("The value function's features: expressions, or the monomials' degree.")
    actor: Value | list[Value] = _key("The policy's features: expressions, or the monomials' degree.")


def _mpc_key(option: Option) -> Any:
    kind = Value if option.is_number else str | list[str] if option.repeats else str
    return kind, Field(description=option.description) if option.required else _key(option.description, option.choices)


MPCTable: Any = create_model(
    "MPCTable", __base__=FileTable, **{key: _mpc_key(option) for key, option in OPTIONS.items()}
)


class TriggerTable(FileTable):
    relative: Value = _key("The part of the threshold that is proportional to the local error.")
    amplitude: Value = _key("The start of the part of the threshold that decays.")
    decay: Value = _key("The rate at which that part decays.")
    floor: Value = _key("The least threshold; a thousandth of the tolerance by default.")


class NetworkTable(FileTable):
    # The shapes of the lists are checked by `Network`, which knows how many followers there are.
    adjacency: list[Any] = _key("One row a follower: the weight with which it hears each other one.")
    edges: list[Any] = _key("The graph as a list of edges, in place of adjacency.")
    pinning: list[Value] = Field(description="The weight with which each follower hears the leader.")
    leader: Any = Field(description="The leader's starting state.")
    followers: list[Any] = Field(description="Each follower's starting state.")
    duration: Value = Field(description="How long a run lasts.")
    weights: dict[str, list[Value]] = _key("Parameters of the cost, with one value a follower.")
    neighbour_weight: Value = _key("How much each heard neighbour's input cost counts; 1 by default.")
    period: Value = _key("The period of intermittent control.")
    rest: Value = _key("The fraction of each period with no control.")
    trigger: TriggerTable = _key("When inputs are updated; at every step by default.")
    deadline: Value = _key("The time by which the followers must agree with the leader.")
    tolerance: Value = _key("The distance to the leader that counts as agreement.")


class ModelFile(FileTable):
    """A feasym model. Wherever a number stands, an expression of parameters may stand, in quotes."""

    format: int = _key("The version of this file format; 1 when absent.")
    name: str = _key("The title of pictures and reports.")
    parameters: dict[str, Value | list[Any]] = _key("Numbers, lists, or expressions of the lines above.")
    states: dict[str, State] = Field(description="In order, each with its window, which is not a constraint.")
    inputs: dict[str, Input] = _key("In order, each with hard bounds; inf and -inf are allowed.")
    disturbances: dict[str, Disturbance] = _key("Unknown inputs, with bounds.")
    signals: dict[str, Disturbance] = _key("Known inputs that vary with time, such as a reference.")
    tables: dict[str, LookUpTable] = _key("Look-up tables, called as name(s).")
    definitions: dict[str, Value] = _key("Named expressions for the other tables; each may use the lines above.")
    dynamics: dict[str, Value] = _key("One line a state: its derivative, or its next value in a discrete plant.")
    time: Time = _key("The kind of plant, and how it is sampled.")
    cost: CostTable = _key("What controllers minimise.")
    constraints: dict[str, ConstraintTable] = _key("Named, closed relations in states and inputs.")
    setpoint: dict[str, Value] = _key("States and inputs at the goal; zero when absent.")
    bases: BasesTable = _key("The features that value functions and policies are made of.")
    mpc: MPCTable = _key("The MPC that is mapped and run by default.")
    network: NetworkTable = _key("A leader and followers that all have this plant.")


class _ForEditors(GenerateJsonSchema):
    """TOML has no null to be a default, and a title would only repeat its key."""

    def default_schema(self, schema: Any) -> dict[str, Any]:
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def json_schema() -> dict[str, Any]:
    schema = ModelFile.model_json_schema(schema_generator=_ForEditors)
    return {"$schema": _ForEditors.schema_dialect} | schema | {"title": "feasym model"}


_EXPECTED = {
    "list_type": "a list in square brackets, such as [0, 10]",
    "string_type": "text in quotes",
    "bool_type": "true or false, without quotes",
    "int_type": "a number, or an expression in quotes",
    "dict_type": "a table",
    "model_type": "a table, under a heading in single square brackets",
}


def validated(document: dict[str, Any]) -> dict[str, Any]:
    """The document's tables with their keys in lower case, or an error about the first fault."""
    version = next((value for key, value in document.items() if key.casefold() == "format"), FORMAT)
    if type(version) is not int:
        raise ModelError(f"format: got {_spelt(version)}, but it must be the plain number {FORMAT}.")
    if version > FORMAT:
        raise ModelError(f"the file has format {version}, and this feasym reads up to {FORMAT}; upgrade feasym.")
    try:
        return ModelFile.model_validate(document).model_dump(exclude_unset=True)
    except ValidationError as error:
        faults = error.errors()
    # Each member of a union reports a fault. The deepest is that of the member that was meant.
    path = _keys(faults[0]["loc"], document)
    fault = max((f for f in faults[:10] if _keys(f["loc"], document) == path), key=lambda f: len(f["loc"]))
    if fault["type"] == "value_error":
        message = str(fault["ctx"]["error"])
    elif fault["type"] == "missing":
        path, message = [*path, str(fault["loc"][-1])], "this is missing; add it."
    else:
        message = f"got {_spelt(fault['input'])}, but it must be {_EXPECTED.get(fault['type'], 'of another type')}."
    raise ModelError(shorten(" ".join([f"[{path[0]}]", *path[1:]]), 120) + ": " + message if path else message)


def _keys(location: tuple[int | str, ...], table: Any) -> list[str]:
    """The parts of Pydantic's location that are keys in the file."""
    keys = []
    for part in map(str, location):
        entries = {key.casefold(): v for key, v in table.items()} | dict(table) if isinstance(table, Mapping) else {}
        if part not in entries:
            break
        keys.append(part)
        table = entries[part]
    return keys


def _spelt(value: object) -> str:
    return shorten(json.dumps(value, ensure_ascii=False, default=str))
