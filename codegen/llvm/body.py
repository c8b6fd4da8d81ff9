"""A program as IR: `@body(in, out, used)` on arrays that hold one vector of lanes an entry."""

import re
from collections.abc import Sequence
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

    _arrays: tuple[str, ...] = ("in", "out", "spare")

    def __init__(self, program: Program, lanes: Lanes) -> None:
        self._program, self._lanes, self._type = program, lanes, lanes.words["T"]
        self._offsets = [0, *accumulate(program.sizes)]
        self._destinations = program.destinations()
        self._waves = {(i.code, i.operands): p for p, i in enumerate(program.instructions) if i.code in _HALVES}
        self._last = self._last_uses()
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
        return [*head, *self._calls(starts)]

    def _calls(self, starts: range) -> list[str]:
        arrays = "".join(f"ptr %{array}, " for array in self._arrays)
        return [*(f"call void @part{start}({arrays}i64 %used)" for start in starts), "ret void", "}"]

    def _last_uses(self) -> list[int]:
        return self._program.last_uses()

    def _input(self, argument: int, entry: int) -> tuple[str, int]:
        return "in", self._offsets[argument] + entry

    def _put(self, place: int) -> None:
        """Store the results that are due after an instruction."""
        for entry in self._destinations.get(place, ()):
            self._store(self._value(place), "out", entry)

    def _declarations(self) -> list[str]:
        lines = [line for name, count in self._library.items() for line in definition(name, count, self._lanes)]
        for name, count in _INTRINSICS.items():
            lines.append(
                f"declare {self._type} @llvm.{name}.{self._lanes.words['V']}({', '.join([self._type] * count)})"
            )
        return lines

    def _part(self, start: int, end: int) -> None:
        self._known = set()
        arrays = "".join(f"ptr noalias %{array}, " for array in self._arrays)
        self._lines.append(f"define internal void @part{start}({arrays}i64 %used) {{")
        for place in range(start, end):
            if self._program.instructions[place].operands and place not in self._known and place not in self._slots:
                self._compute(place, end)
            self._put(place)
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
            at = self._input(*value) if code == INPUT else ("spare", self._slots[place])
            self._lines.append(f"%v{place} = load {self._type}, ptr {self._pointer(*at)}")
        return f"%v{place}"

    def _store(self, value: str, array: str, index: int) -> None:
        self._lines.append(f"store {self._type} {value}, ptr {self._pointer(array, index)}")

    def _pointer(self, array: str, index: int) -> str:
        name = f"%p{len(self._lines)}"
        self._lines.append(f"{name} = getelementptr {self._type}, ptr %{array}, i64 {index}")
        return name


class RecordBody(Body):
    """`@body` takes a pointer for each argument, and stores each result at its `target` (argument, entry).

    Entries lie `stride` vectors apart. Products and sums may be fused, in the same way at every width.
    """

    def __init__(self, program: Program, lanes: Lanes, stride: int, targets: Sequence[tuple[int, int]]) -> None:
        self._stride, self._targets = stride, targets
        self._arrays = (*(f"record{index}" for index in range(len(program.sizes))), "spare")
        read = {value for code, _, value in program.instructions if code == INPUT}
        self._late = {entry: program.results[entry] for entry, target in enumerate(targets) if target in read}
        super().__init__(program, lanes)
        self.source = re.sub(r"(?m)^(%v\d+ = f(?:add|sub|mul))", r"\1 contract", self.source)

    def _entry(self, starts: range) -> list[str]:
        head = f"define void @body({', '.join(f'ptr %{array}' for array in self._arrays[:-1])}) {{"
        stack = [f"%spare = alloca {self._type}, i64 {self.spare}", f"%used = add i64 0, {self._lanes.width}"]
        return [head, *stack, *self._calls(starts)]

    def _last_uses(self) -> list[int]:
        last = super()._last_uses()
        for place in self._late.values():
            last[place] = len(last) - 1
        return last

    def _input(self, argument: int, entry: int) -> tuple[str, int]:
        return self._arrays[argument], entry * self._stride

    def _put(self, place: int) -> None:
        """A field that is also read is stored last of all."""
        due = {entry: place for entry in self._destinations.get(place, ()) if entry not in self._late}
        due |= self._late if place == len(self._last) - 1 else {}
        for entry, value in [(entry, self._value(source)) for entry, source in due.items()]:
            self._store(value, *self._input(*self._targets[entry]))
