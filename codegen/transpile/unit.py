"""Some kernels with all that they call and read, as one piece of C."""

import ast
import inspect
import math
from collections.abc import Callable
from functools import cache
from textwrap import dedent
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from feasym.codegen.program import INPUT, Program
from feasym.codegen.routine import Argument, Routine
from feasym.codegen.targets import c
from feasym.codegen.targets.native import program_at
from feasym.codegen.transpile.expressions import Value, mapped, passed
from feasym.codegen.transpile.scalars import HELPERS, Kind, Scalar, constant, require
from feasym.codegen.transpile.statements import Function
from feasym.codegen.transpile.values import Array, Known, Storage, fresh, words


class Parameter(NamedTuple):
    """An array that the C caller supplies under this name."""

    name: str
    shape: tuple[int, ...]
    dtype: Any = float


class Invocation(NamedTuple):
    kernel: Callable[..., Any]
    arguments: tuple[Any, ...]


def transpile(*invocations: Invocation) -> tuple[str, list[str]]:
    """The static code, and for each invocation the body of a function that makes it and returns its scalar result."""
    survey = _Unit(set())  # where an array lies depends on whether anything writes to it
    for invocation in invocations:
        survey.body(invocation)
    unit = _Unit({id(s.contents) for function in survey.functions.values() for s in function.writes})
    bodies = [unit.body(invocation) for invocation in invocations]
    return unit.code(bodies), bodies


class _Unit:
    def __init__(self, written: set[int]) -> None:
        self.written, self.taken = written, {"fs_stack", *HELPERS}
        self.functions: dict[Any, Function] = {}
        self.storages: dict[int, Storage] = {}
        self.names: dict[Any, str] = {}  # of each graph, and of each function's text
        self.definitions = {name: f"static {text}\n" for name, text in HELPERS.items()}  # callees come first

    def value(self, content: Any, name: str) -> Value:
        require(not isinstance(content, Parameter), "a parameter inside a tuple")
        if isinstance(content, np.ndarray):
            if id(content) not in self.storages:
                self.storages[id(content)] = Storage(fresh(f"fs_{name}", self.taken), content.dtype, content)
            storage = self.storages[id(content)]
            return Array(storage, content.shape, "stack->" * (id(content) in self.written) + storage.name)
        if type(content) is tuple:
            return tuple(self.value(part, name) for part in content)
        if isinstance(content, int | np.int64) and (program := program_at(int(content))):
            return Known(program, id(program), name)
        if isinstance(content, tuple | ModuleType | None) or callable(content):
            return Known(content, id(content), name)
        return constant(content)

    def function(self, kernel: Any, arguments: tuple[Value, ...]) -> Function:
        source = inspect.unwrap(kernel)
        require(isinstance(source, FunctionType) and not source.__closure__, f"a call of {kernel!r}")
        arguments = mapped(lambda a: Scalar("", a.kind._replace(signed=True)) if type(a) is Scalar else a, arguments)
        if (key := (source, arguments)) not in self.functions:
            kinds: dict[tuple[str, int], Kind] = {}
            while True:
                before = dict(kinds)
                function = Function(self, source.__globals__, _tree(source), arguments, kinds)
                if kinds == before:
                    break
            if (text := (source, function.definition(""))) not in self.names:
                self.names[text] = name = fresh(f"fs_{source.__name__.lstrip('_')}", self.taken)
                self.definitions[name] = function.definition(name)
            function.name, self.functions[key] = self.names[text], function
        return self.functions[key]

    def graph(self, known: Known) -> str:
        if known not in self.names:
            self.names[known] = name = fresh(f"fs_{known.name}", self.taken)
            program = _with_one_argument(known.content)
            given = Argument("in", ("",) * program.sizes[0])
            routine = Routine(name, "", (given,), (len(program.results),), program)
            self.definitions[name] = f"static {c.definition(routine)}"
        return self.names[known]

    def body(self, invocation: Invocation) -> str:
        names = inspect.signature(invocation.kernel).parameters
        arguments = tuple(
            Array(Storage(a.name, np.dtype(a.dtype)), a.shape, a.name) if type(a) is Parameter else self.value(a, name)
            for a, name in zip(invocation.arguments, names, strict=True)
        )
        function = self.function(invocation.kernel, arguments)
        require(type(function.result) is not tuple, "a tuple as the last result")
        text = f"{'return ' * bool(function.result)}{function.name}({', '.join(passed(function, arguments))});"
        if "stack" not in words(text):
            return text
        filled = [f".{s.name} = {_braces(s) if any(s.contents.tobytes()) else '{0}'}" for s in self._work()]
        return "struct fs_stack stack[1] = {{\n    " + ",\n    ".join(filled) + f"\n}}}};\n{text}"

    def code(self, bodies: list[str]) -> str:
        needed, parts = set(words("\n".join(bodies))), list[str]()
        for name, text in reversed(self.definitions.items()):
            if name in needed:
                needed.update(words(text))
                parts.insert(0, text)
        work = self._work()
        for a in work:
            shared = any(a is not b and np.shares_memory(a.contents, b.contents) for b in self.storages.values())
            require(not shared, f"{a.name}, which is written and overlaps another array,")
        tables = [s for s in self.storages.values() if s.name in needed and s not in work]
        head = ["#include <math.h>\n#include <stdbool.h>\n#include <stdint.h>\n"]
        head += [f"static const {_declaration(s)} = {_braces(s)};\n" for s in tables]
        if work:
            head.append("struct fs_stack {\n" + "".join(f"    {_declaration(s)};\n" for s in work) + "};\n")
        return "\n".join(head + parts)

    def _work(self) -> list[Storage]:
        return [storage for key, storage in self.storages.items() if key in self.written]


def _with_one_argument(program: Program) -> Program:
    starts = np.cumsum([0, *program.sizes]).tolist()
    moved = (
        step._replace(value=(0, starts[step.value[0]] + step.value[1])) if step.code == INPUT else step
        for step in program.instructions
    )
    return Program((starts[-1],), tuple(moved), program.results)


@cache
def _tree(function: FunctionType) -> Any:
    return ast.parse(dedent(inspect.getsource(function))).body[0]


def _declaration(storage: Storage) -> str:
    """C has no empty array, so that has one entry."""
    return f"{storage.element} {storage.name}[{storage.contents.size or 1}]"


def _braces(storage: Storage) -> str:
    values = storage.contents.ravel().tolist() or [0]
    if storage.element == "float":
        texts = [f"{v:.8e}f" if math.isfinite(v) else c.C99.number(v) for v in values]
    else:
        texts = [c.C99.number(v) if type(v) is float else str(int(v)) for v in values]
    width = 5 if storage.dtype.kind == "f" else 15
    return "{\n    " + ",\n    ".join(", ".join(texts[i : i + width]) for i in range(0, len(texts), width)) + "\n}"
