"""A program as statements of Python or C. Values used once are written in place, in the program's order of rounding."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from feasym.codegen.operations import ARITHMETIC, OPERATIONS, Operation
from feasym.codegen.program import CONSTANT, INPUT, Program

_OTHER, _SUM, _PRODUCT, _ATOM = range(4)
_LONGEST_IN_PLACE = 48


@dataclass(frozen=True)
class Language:
    """`assign` has the fields {name} and {value}, and `result` has {entry} and {value}."""

    spell: Callable[[Operation], str]
    assign: str
    result: str
    infinity: str
    nan: str
    reuses_names: bool = False  # so that arrays are freed as soon as they are dead

    def number(self, value: float) -> str:
        if math.isfinite(value):
            return repr(float(value))
        return self.nan if math.isnan(value) else "-" * (value < 0) + self.infinity


def statements(program: Program, language: Language, entry: Callable[[int, int], str]) -> Iterator[str]:
    """`entry(argument, index)` spells an input. Temporaries are t0, t1 and so on."""
    templates = {code: language.spell(operation) for code, operation in OPERATIONS.items()}
    levels = {code: _level(OPERATIONS[code], template) for code, template in templates.items()}
    repeats = {code: (template.count("{0}"), template.count("{1}")) for code, template in templates.items()}
    uses = Counter(program.results)
    for code, operands, _ in program.instructions:
        for side, operand in enumerate(operands):
            uses[operand] += repeats[code][side]
    destinations, unread = program.destinations(), Counter(uses)
    texts: list[tuple[str, int]] = []
    holds: dict[int, list[int]] = {}  # the temporaries that a value written in place reads
    names: dict[int, str] = {}
    free: list[str] = []

    def release(places: list[int]) -> None:
        for place in places:
            unread[place] -= 1
            if not unread[place] and language.reuses_names:
                free.append(names[place])

    for place, (code, operands, value) in enumerate(program.instructions):
        if code == INPUT:
            text, level = entry(*value), _ATOM
        elif code == CONSTANT:
            text, level = language.number(value), _SUM if value < 0 else _ATOM
        else:
            level = levels[code]
            needs = {_OTHER: (_ATOM, _ATOM), _ATOM: (_OTHER, _OTHER)}.get(level, (level, level + 1))
            needs = needs if len(operands) == 2 or level == _ATOM else (_ATOM, _ATOM)
            parts = [texts[o][0] if texts[o][1] >= needs[s] else f"({texts[o][0]})" for s, o in enumerate(operands)]
            text = templates[code].format(*parts)
            holds[place] = [h for s, o in enumerate(operands) for h in holds.get(o, []) * repeats[code][s]]
            if uses[place] > 1 or level == _OTHER or (len(text) > _LONGEST_IN_PLACE and place not in destinations):
                release(holds[place])
                names[place] = free.pop() if free else f"t{len(names)}"
                yield language.assign.format(name=names[place], value=text)
                text, level, holds[place] = names[place], _ATOM, [place]
        texts.append((text, level))
        for index in destinations.get(place, ()):
            yield language.result.format(entry=index, value=text)
            release(holds.get(place, []))


def _level(operation: Operation, template: str) -> int:
    if operation.name in ARITHMETIC:
        return _SUM if operation.name in ("add", "sub") else _PRODUCT
    return _ATOM if template[0].isalpha() else _OTHER
