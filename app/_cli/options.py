"""The options that commands share, and how their text is read."""

import inspect
import re
from collections.abc import Callable, Iterable
from functools import wraps
from itertools import accumulate, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from feasym._cli.completion import model_names
from feasym.symbolic.errors import ModelError, choice, located, shorten
from feasym.symbolic.mpc_options import OPTIONS

if TYPE_CHECKING:
    from feasym.symbolic.mpc import MPC
    from feasym.symbolic.problem import Problem


def text_option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, show_default=False)


Model = Annotated[
    str,
    typer.Argument(metavar="MODEL", help="A built-in name or the path of a model file.", autocompletion=model_names),
]
Settings = Annotated[list[str] | None, text_option("NAME=VALUE", "Give a parameter another value.", "--set")]
Out = Annotated[Path, typer.Option(metavar="FOLDER", help="Where to write the files.")]
Format = Annotated[str, typer.Option("--format", metavar="png|svg|pdf", help="The picture's format.")]
Json = Annotated[bool, typer.Option("--json", help="Print the summary as one JSON object.")]
Csv = Annotated[bool, typer.Option("--csv", help="Write a CSV table too.")]
Certify = Annotated[bool, typer.Option("--certify", help="Prove what interval arithmetic can, with a certificate.")]
Seed = Annotated[int, typer.Option(metavar="N", help="The seed of whatever is drawn at random.")]
Resolution = Annotated[str | None, text_option("N[,N...]", "Nodes for each state of a nonlinear plant's margin.")]
Explain = Annotated[list[str] | None, text_option("X1,X2,...", "Say why this state has its label.")]
GridCounts = Annotated[str | None, text_option("N[,N...]", "Nodes for each free state.  [default: 101]", "--grid")]
At = Annotated[list[str] | None, text_option("STATE=VALUE", "Fix a state, for a slice, or set a signal.", "--at")]

Target = Annotated[list[str] | None, text_option("RELATION", "Map where this set is reached safely.")]
Duration = Annotated[str | None, text_option("TIME", "Map what is safe for this long, or reaches the target in time.")]
Policy = Annotated[list[str] | None, text_option("EXPRESSION", "A feedback law in place of the MPC, one an input.")]
Fallback = Annotated[list[str] | None, text_option("EXPRESSION", "The law to apply where the MPC has no solution.")]
TruePlant = Annotated[
    list[str] | None, text_option("MODEL|NAME=VALUE", "The true plant, or a parameter of it.", "--plant")
]
Disturbance = Annotated[list[str] | None, text_option("nominal|NAME=VALUE", "The disturbance that acts.")]

DEFAULT_OUT = Path("results")


def flag(key: str) -> str:
    return f"--{key.replace('_', '-')}"


def mpc_option(key: str) -> Any:
    option = OPTIONS[key]
    return text_option("|".join(option.choices) or str(option.takes), option.help)


def with_mpc_options(command: Callable[..., None]) -> Callable[..., None]:
    """Typer sees each option of an MPC in place of the keyword `mpc`, which receives those that were given."""

    @wraps(command)
    def run(**given: Any) -> None:
        command(mpc={key: value for key in OPTIONS if (value := given.pop(key)) is not None}, **given)

    parameters = list(inspect.signature(command).parameters.values())
    place = [parameter.name for parameter in parameters].index("mpc")
    kinds: dict[str, Any] = {key: list[str] if option.repeats else str for key, option in OPTIONS.items()}
    parameters[place : place + 1] = [
        parameters[place].replace(name=key, default=None, annotation=Annotated[kind | None, mpc_option(key)])
        for key, kind in kinds.items()
    ]
    vars(run)["__signature__"] = inspect.Signature(parameters)
    return run


def items(text: str) -> list[str]:
    """A list split at the commas outside brackets. The whole may stand in square brackets."""
    text = text.strip()
    depths = list(accumulate((sign in "([") - (sign in ")]") for sign in text))
    if text[:1] + text[-1:] == "[]" and all(depths[:-1]):
        text, depths = text[1:-1], [depth - 1 for depth in depths[1:-1]]
    commas = [index for index, sign in enumerate(text) if sign == "," and not depths[index]]
    parts = (text[start + 1 : end].strip() for start, end in pairwise([-1, *commas, len(text)]))
    return [part for part in parts if part]


def _nested(text: str) -> Any:
    """A value, or a list of them to any depth."""
    return [_nested(item) for item in parts] if text.startswith("[") and (parts := items(text)) != [text] else text


def assignments(given: Iterable[str] | None, option: str) -> dict[str, str]:
    pairs = [item.partition("=") for text in given or () for item in items(text)]
    for name, sign, value in pairs:
        if not (name and value):
            raise ModelError(
                f'{option}: cannot read "{shorten(name + sign + value)}"; write name=value, with a decimal point.'
            )
    return {name.strip(): value.strip() for name, _, value in pairs}


def load(model: str, settings: list[str] | None) -> Problem:
    from feasym import models

    return models.load(model, **{name: _nested(value) for name, value in assignments(settings, "--set").items()})


def numbers(text: str, problem: Problem, option: str) -> list[float]:
    with located(option):
        return [problem.plant.number(item) for item in items(text)]


def state(text: str, problem: Problem, option: str) -> Any:
    """`1,2` or `d=1,v=2`."""
    return assignments([text], option) if "=" in text else numbers(text, problem, option)


def whole_states(texts: list[str] | None, problem: Problem, fixed: Any, option: str) -> list[Any]:
    """Each may leave out the states that a slice fixes."""
    from feasym.solvers.feasibility.explain import whole_state

    return [whole_state(problem.plant, fixed, state(text, problem, option)) for text in texts or ()]


def grid_counts(text: str, problem: Problem) -> Any:
    counts = numbers(re.sub(r"(?<=\d)\s*[xX×]\s*(?=\d)", ",", text), problem, "--grid")
    return counts[0] if len(counts) == 1 else counts


def picture_format(text: str) -> str:
    with located("--format"):
        return choice(text.lstrip("."), ("png", "svg", "pdf"))


def mpc_with(problem: Problem, **changes: Any) -> MPC:
    """The model's MPC with the keys that the command line gives."""
    from feasym.symbolic.mpc import MPC

    for key in changes:
        if OPTIONS[key].is_number:
            with located(flag(key)):
                changes[key] = problem.plant.number(changes[key])
    if problem.mpc is None and "horizon" not in changes:
        raise ModelError("[mpc]: the model has none; add the table with a horizon, or give --horizon or --policy.")
    return problem.mpc.replace(**changes) if problem.mpc else MPC(**changes)


def controller_with(problem: Problem, policy: list[str] | None, fallback: list[str] | None, **keys: Any) -> Any:
    from feasym.solvers.loop.running_controller import controller

    if policy and keys:
        raise ModelError(f"{flag(next(iter(keys)))} sets the MPC, which --policy replaces; leave one of the two out.")
    chosen: Any = policy or (mpc_with(problem, **keys) if problem.plant.inputs else None)
    return controller(problem, chosen, fallback) if fallback else chosen


def surroundings(problem: Problem, plant: list[str] | None, disturbance: list[str] | None) -> dict[str, Any]:
    """The arguments `plant` and `disturbance`."""
    true = None
    if plant:
        files = [text for text in plant if "=" not in text]
        true = load(files[-1], None) if files else problem
        true = true.with_parameters(**assignments([text for text in plant if "=" in text], "--plant"))
    acting: Any = None
    if disturbance:
        acting = (
            "nominal" if disturbance[0].lower() == "nominal" else state(",".join(disturbance), problem, "--disturbance")
        )
    return {"plant": true, "disturbance": acting}
