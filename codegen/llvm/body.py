"""A program as IR: `@body(in, out, used)` on arrays that hold one vector of lanes an entry."""

from itertools import accumulate

import casadi as ca

from feasym.codegen.llvm.elementary import definition
from feasym.codegen.llvm.lanes import Lanes
from feasym.codegen.operations import OPERATIONS
from feasym.codegen.program import CONSTANT, INPUT, Program

_PART = 400  # LLVM's time grows faster than a function's length, so long programs are cut into parts
_HALVES = {ca.OP_SIN: 0, ca.OP_COS: 1}
_INTRINSICS = {"sqrt": 1, "fabs": 1, "floor": 1, "ceil": 1, "minnum": 2, "maxnum": 2, "copysign": 2, "fmuladd": 3}


class Body:
    """`source` is the module. `spare` counts the vectors in which one part leaves values for later ones.

    With one lane they lie on the stack. With more, the caller provides them after the outputs.
    """

    def __init__(self, program: Program, lanes: Lanes) -> None:
        self._program, self._lanes, self._type = program, lanes, lanes.words["T"]
        self._offsets = [0, *accumulate(program.sizes)]
        self._destinations = program.destinations()
        self._waves = {(i.code, i.operands): p for p, i in enumerate(program.instructions) if i.code in _HALVES}
        self._last = program.last_uses()
        self._slots: dict[int, int] = {}
        self._free: list[int] = []
        self._library: dict[str, int] = {}
        self._lines: list[str] = []
        self._known: set[int] = set()
        self.spare = 0
        starts = range(0, len(program.instructions), _PART)
        for start in starts:
            self._part(start, min(start + _PART, len(program.instructions)))
        self.source = "\n".join([*self._entry(starts), *self._lines, *self._declarations()]) + "\n"

    def _entry(self, starts: range) -> list[str]:
        if self._lanes.width == 1:
            head = ["define void @body(ptr %in, ptr %out) {", f"%spare = alloca double, i64 {self.spare}"]
            head.append("%used = add i64 0, 1")
        else:
            head = ["define void @body(ptr %in, ptr %out, i64 %used) {"]
            head.append(f"%spare = getelementptr {self._type}, ptr %out, i64 {len(self._program.results)}")
        calls = (f"call void @part{start}(ptr %in, ptr %out, ptr %spare, i64 %used)" for start in starts)
        return [*head, *calls, "ret void", "}"]

    def _declarations(self) -> list[str]:
        lines = [line for name, count in self._library.items() for line in definition(name, count, self._lanes)]
        for name, count in _INTRINSICS.items():
            lines.append(
                f"declare {self._type} @llvm.{name}.{self._lanes.words['V']}({', '.join([self._type] * count)})"
            )
        return lines

    def _part(self, start: int, end: int) -> None:
        self._known = set()
        self._lines.append(
            f"define internal void @part{start}(ptr noalias %in, ptr noalias %out, ptr noalias %spare, i64 %used) {{"
        )
        for place in range(start, end):
            if self._program.instructions[place].operands and place not in self._known and place not in self._slots:
                self._compute(place, end)
            for entry in self._destinations.get(place, ()):
                self._store(self._value(place), "out", entry)
        self._lines += ["ret void", "}"]
        for place in [place for place in self._slots if self._last[place] < end]:
            self._free.append(self._slots.pop(place))

    def _compute(self, place: int, end: int) -> None:
        code, operands, _ = self._program.instructions[place]
        operation, kind, name = OPERATIONS[code], self._type, f"%v{place}"
        values = [self._value(operand) for operand in operands]
        listed = "".join(f"{kind} {value}, " for value in values) + "i64 %used"
        made = [place]
        if code in _HALVES:
            self._library["sincos"] = 1
            self._lines.append(f"{name}.both = call fastcc {{{kind}, {kind}}} @lanes.sincos({listed})")
            halves = {self._waves[c, operands]: half for c, half in _HALVES.items() if (c, operands) in self._waves}
            self._lines += [f"%v{p} = extractvalue {{{kind}, {kind}}} {name}.both, {h}" for p, h in halves.items()]
            made = list(halves)
        elif operation.llvm:
            *before, result = operation.llvm.format(*values, r=f"{name}.", **self._lanes.words).split("\n")
            self._lines += [*before, f"{name} = {result}"]
        else:
            self._library[operation.name] = len(operands)
            self._lines.append(f"{name} = call fastcc {kind} @lanes.{operation.name}({listed})")
        for new in made:
            self._known.add(new)
            if self._last[new] >= end:
                self._slots[new] = self._free.pop() if self._free else self.spare
                self.spare = max(self.spare, self._slots[new] + 1)
                self._store(f"%v{new}", "spare", self._slots[new])

    def _value(self, place: int) -> str:
        code, _, value = self._program.instructions[place]
        if code == CONSTANT:
            return self._lanes.real(value)
        if place not in self._known:
            self._known.add(place)
            at = ("in", self._offsets[value[0]] + value[1]) if code == INPUT else ("spare", self._slots[place])
            self._lines.append(f"%v{place} = load {self._type}, ptr {self._pointer(*at)}")
        return f"%v{place}"

    def _store(self, value: str, array: str, index: int) -> None:
        self._lines.append(f"store {self._type} {value}, ptr {self._pointer(array, index)}")

    def _pointer(self, array: str, index: int) -> str:
        name = f"%p{len(self._lines)}"
        self._lines.append(f"{name} = getelementptr {self._type}, ptr %{array}, i64 {index}")
        return name
