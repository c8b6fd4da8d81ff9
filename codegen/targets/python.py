"""What the two targets that print Python share."""

import keyword
import math
import re
from collections import Counter
from typing import Any

from feasym.codegen.listing import Language, statements
from feasym.codegen.routine import Routine, harmless

_OURS = ("np", "ca", "math", "out", "float")


def run(source: str) -> dict[str, Any]:
    namespace: dict[str, Any] = {}
    exec(source, namespace)  # noqa: S102 (users' text reaches the source only through `harmless` and `_usable`)
    return namespace


def body(routine: Routine, language: Language) -> list[str]:
    """Statements that fill `out`, with each input under the user's name where that is safe."""
    arguments = routine.arguments
    counts = Counter([*(entry for a in arguments for entry in a.entries), *_OURS])
    taken = {argument.name for argument in arguments}
    named: dict[str, str] = {}

    def entry(argument: int, index: int) -> str:
        name, source = arguments[argument].entries[index], f"{arguments[argument].name}[{index}]"
        name += "_" * (name in taken or keyword.iskeyword(name))
        if not _usable(name) or counts[name] != (name == arguments[argument].entries[index]) or name in named:
            return source
        named[name] = source
        return name

    lines = list(statements(routine.program, language, entry))
    return [f"{name} = {source}" for name, source in sorted(named.items(), key=lambda item: item[1])] + lines


def docstring(routine: Routine) -> list[str]:
    listed = (f"{a.name}: {', '.join(a.captions)}" for a in routine.arguments)
    return [f'"""{harmless(routine.summary)}', "", *listed, f"The result has the shape {routine.shape}.", '"""']


def function(head: str, lines: list[str]) -> str:
    return "\n".join([f"def {head}:", *(f"    {line}".rstrip() for line in lines or ["pass"])]) + "\n"


def defaults(routines: list[Routine]) -> list[str]:
    """A constant for each argument that has default values, named like it in capitals."""
    found = {a.name: a for routine in routines for a in routine.arguments if a.default is not None}
    return [
        f"{name.upper()} = (\n"
        + "".join(f"    {_literal(v)},  # {e}\n" for e, v in zip(a.captions, a.default or (), strict=True))
        + ")\n"
        for name, a in found.items()
    ]


def _literal(value: float) -> str:
    return repr(value) if math.isfinite(value) else f'float("{value}")'


def _usable(name: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name)) and not re.fullmatch(r"t\d+", name)
