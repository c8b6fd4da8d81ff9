"""A kernel's expressions. One that needs statements, such as a call that writes, puts them before its own."""

import ast
import builtins
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

from feasym.codegen.jit import call
from feasym.codegen.program import Program
from feasym.codegen.transpile import scalars
from feasym.codegen.transpile.scalars import BOOL, INT, TYPES, Kind, Scalar, binary, cast, constant, require
from feasym.codegen.transpile.values import NONE, RESERVED, Array, Known, Storage, fresh

type Value = Any  # a Scalar, an Array, a Known, or a plain tuple of values

_TRUTH = Kind(BOOL, signed=False)


class Callee(Protocol):
    """`result` is None, a scalar, or a tuple, which C returns through pointers."""

    name: str
    result: Value
    writes: set[Storage]
    uses_stack: bool


class Scope(Protocol):
    def value(self, content: Any, name: str) -> Value: ...
    def function(self, kernel: Any, arguments: tuple[Value, ...]) -> Callee: ...
    def graph(self, known: Known) -> str: ...


def leaves(value: Value) -> list[Value]:
    return [leaf for part in value for leaf in leaves(part)] if type(value) is tuple else [value]


def mapped(change: Callable[..., Value], *values: Value) -> Value:
    """Apply a function to the leaves of tuples of one form."""
    require(len({len(v) if type(v) is tuple else None for v in values}) == 1, "a mix of tuples of different lengths")
    if type(values[0]) is tuple:
        return tuple(mapped(change, *parts) for parts in zip(*values, strict=True))
    return change(*values)


def passed(callee: Callee, arguments: tuple[Value, ...]) -> list[str]:
    given = [a.bare if isinstance(a, Scalar) else a.text for a in leaves(arguments) if not isinstance(a, Known)]
    return ["stack"] * callee.uses_stack + given


def scalar(value: Value) -> Scalar:
    require(isinstance(value, Scalar), "anything but a scalar in this place")
    return value


class Expressions:
    def __init__(self, scope: Scope, namespace: dict[str, Any]) -> None:
        self.scope, self.namespace = scope, vars(builtins) | namespace
        self.lines: list[str] = []
        self.variables: dict[str, Value] = {}
        self.declared: dict[str, Scalar | Array] = {}
        self.writes: set[Storage] = set()
        self.effects = 0  # the calls so far that write
        self.taken = set(RESERVED)

    def declare(self, like: Value, name: str = "t") -> Value:
        """A C variable for a scalar or an array."""
        if isinstance(like, Known):
            return like
        require(name.isascii() and not name.startswith("fs_"), f"the name {name}")
        name = fresh(name, self.taken)
        self.declared[name] = Array(like.storage, like.shape, name) if type(like) is Array else Scalar(name, like.kind)
        return self.declared[name]

    def copy(self, target: Value, value: Value) -> None:
        if not isinstance(target, Known):
            self.lines.append(f"{target.text} = {value.bare if isinstance(value, Scalar) else value.text};")

    def hold(self, value: Value) -> Value:
        """The value as it is now, whatever is written later."""
        if type(value) is tuple:
            return mapped(self.hold, value)
        if isinstance(value, Scalar) and value.value is not None:
            return value
        self.copy(held := self.declare(value), value)
        return held

    @contextmanager
    def aside(self, lines: list[str]) -> Iterator[None]:
        outer, self.lines = self.lines, lines
        yield
        self.lines = outer

    def block(self, head: str, lines: list[str]) -> None:
        self.lines += [f"{head} {{", *(f"    {line}" for line in lines), "}"]

    def in_order(self, nodes: Sequence[ast.expr], *earlier: Value) -> tuple[Value, ...]:
        """C leaves the order of operands open, so those before a call that writes are held first."""
        values = earlier
        for node in nodes:
            effects, lines = self.effects, list[str]()
            with self.aside(lines):
                value = self.expression(node)
            values = (*(self.hold(values) if self.effects > effects else values), value)
            self.lines += lines
        return values

    def expression(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant(value):
                return constant(value)
            case ast.Name(name) if name in self.variables:
                return self.variables[name]
            case ast.Name(name) if name in self.namespace:
                return self.scope.value(self.namespace[name], name)
            case ast.Tuple(parts):
                return self.in_order(parts)
            case ast.Attribute(owner, name):
                return self._attribute(self.expression(owner), name)
            case ast.Subscript(owner, index):
                return self.item(*self.in_order([owner, index]))
            case ast.BinOp(left, operation, right):
                return binary(type(operation), *map(scalar, self.in_order([left, right])))
            case ast.UnaryOp(ast.USub(), operand):
                return scalars.negative(scalar(self.expression(operand)))
            case ast.UnaryOp(ast.Not(), operand):
                truth = self.condition(operand)
                return Scalar(f"(!{truth.text})", _TRUTH) if truth.value is None else constant(not truth.value)
            case ast.Compare(left, [ast.Is() | ast.IsNot() as operation], [ast.Constant(None)]):
                return constant((self.expression(left) == NONE) == isinstance(operation, ast.Is))
            case ast.BoolOp():
                return self._logic(node, self._truth_value)
            case ast.Compare(left, operations, others):
                return self._comparison(self.expression(left), operations, others)
            case ast.IfExp(test, first, second):
                return self._choice(
                    self.condition(test), lambda: self.expression(first), lambda: self.expression(second)
                )
            case ast.Call(function, arguments, []):
                return self._call(self.expression(function), self.in_order(arguments))
        return require(False, ast.unparse(node))

    def condition(self, node: ast.expr) -> Scalar:
        if isinstance(node, ast.BoolOp):
            return self._logic(node, self.condition)
        return cast(BOOL, scalar(self.expression(node)))

    def item(self, owner: Value, index: Value, stored: bool = False) -> Value:
        if type(owner) is tuple and not stored:
            require(type(scalar(index).value) is int, "a tuple's index that is not constant")
            return owner[index.value]
        require(isinstance(owner, Array) and len(indices := leaves(index)) <= len(owner.shape), "this index")
        terms, fixed = [], 0
        for axis, at in enumerate(map(scalar, indices)):
            require(at.kind.rank == INT, "an index that is not an integer")
            size, stride = owner.shape[axis], math.prod(owner.shape[axis + 1 :])
            if at.value is not None:
                fixed += (at.value + size * (at.value < 0)) * stride
            else:
                place = f"fs_at({at.bare}, {size})" if at.kind.signed else at.text
                terms.append(place if stride == 1 else f"{place} * {stride}")
        offset, storage = " + ".join(terms + [str(fixed)] * bool(fixed or not terms)), owner.storage
        if len(indices) < len(owner.shape):
            require(not stored, "an assignment to a whole row")
            return Array(storage, owner.shape[len(indices) :], f"({owner.text} + {offset})")
        text, kind = f"{owner.text}[{offset}]", storage.kind
        if stored:
            self.writes.add(storage)
        elif kind.narrow or text[0] == "(":
            text = f"(({TYPES[kind.rank]}){text})"
        return Scalar(text, kind)

    def _attribute(self, owner: Value, name: str) -> Value:
        if isinstance(owner, Array) and name == "shape":
            return tuple(map(constant, owner.shape))
        require(isinstance(owner, Known), f"the attribute {name}")
        return self.scope.value(getattr(owner.content, name), f"{owner.name}_{name}")

    def _truth_value(self, node: ast.expr) -> Scalar:
        value = scalar(self.expression(node))
        require(value.kind.rank == BOOL, "`and` or `or` that gives a number")
        return value

    def _logic(self, node: ast.BoolOp, operand: Callable[[ast.expr], Scalar]) -> Scalar:
        value = operand(node.values[0])
        for other in node.values[1:]:
            value = self._short_circuit(value, isinstance(node.op, ast.And), lambda other=other: operand(other))  # type: ignore[misc]
        return value

    def _short_circuit(self, first: Scalar, both: bool, second: Callable[[], Scalar]) -> Scalar:
        with self.aside(lines := list[str]()):
            other = second()
        if not lines:
            return Scalar(f"({first.text} {'&&' if both else '||'} {other.text})", _TRUTH)
        self.copy(result := self.declare(first), first)
        self.block(f"if ({'' if both else '!'}{result.text})", [*lines, f"{result.text} = {other.bare};"])
        return result

    def _comparison(self, left: Value, operations: list[ast.cmpop], others: list[ast.expr]) -> Scalar:
        left, right = self.in_order(others[:1], scalar(left))
        if isinstance(operations[0], ast.In | ast.NotIn):
            require(type(right) is tuple and right, "`in` on anything but a tuple")
            text = "(" + " || ".join(f"{left.text} == {scalar(option).text}" for option in right) + ")"
            text = text if isinstance(operations[0], ast.In) else f"(!{text})"
        else:
            require(type(operations[0]) in scalars.COMPARISONS, "this comparison")
            text = f"({left.text} {scalars.COMPARISONS[type(operations[0])]} {scalar(right).text})"
        if len(others) == 1:
            return Scalar(text, _TRUTH)
        return self._short_circuit(
            Scalar(text, _TRUTH), True, lambda: self._comparison(right, operations[1:], others[1:])
        )

    def _choice(self, test: Scalar, *branches: Callable[[], Value]) -> Value:
        blocks, values = (list[str](), list[str]()), []
        for lines, branch in zip(blocks, branches, strict=True):
            with self.aside(lines):
                values.append(branch())

        def chosen(a: Value, b: Value) -> Scalar:
            kind = scalar(a).kind.join(scalar(b).kind)
            text = f"({test.text} ? {a.text} : {b.text})"
            return Scalar(f"((int64_t){text})" if kind.rank == INT else text, kind)  # C's own literals are shorter

        result = mapped(chosen, *values)
        if any(blocks):
            result = mapped(self.declare, result)
            for head, lines, value in zip((f"if ({test.bare})", "else"), blocks, values, strict=True):
                with self.aside(lines):
                    mapped(self.copy, result, value)
                self.block(head, lines)
        return result

    def _call(self, function: Value, arguments: tuple[Value, ...]) -> Value:
        require(isinstance(function, Known), "this call")
        if function.content is len:
            (sized,) = arguments
            require(type(sized) in (Array, tuple), "this length")
            return constant(len(sized) if type(sized) is tuple else sized.shape[0])
        if function.content is call:
            return self._graph(*arguments)
        if function.content in scalars.FUNCTIONS:
            return scalars.FUNCTIONS[function.content](*map(scalar, arguments))
        return self._invoke(function.content, arguments)

    def _invoke(self, kernel: Any, arguments: tuple[Value, ...]) -> Value:
        callee = self.scope.function(kernel, arguments)
        given = passed(callee, arguments)
        self.writes |= callee.writes
        self.effects += bool(callee.writes)
        if isinstance(callee.result, Scalar):
            result = Scalar(f"{callee.name}({', '.join(given)})", callee.result.kind)
            return self.hold(result) if callee.writes else result
        results = () if callee.result is None else mapped(self.declare, callee.result)
        self.lines.append(f"{callee.name}({', '.join(given + [f'&{r.text}' for r in leaves(results)])});")
        return results

    def _graph(self, address: Value, inputs: Value, outputs: Value) -> Value:
        require(isinstance(address, Known) and isinstance(address.content, Program), "a call of an unknown address")
        for array, size in (inputs, sum(address.content.sizes)), (outputs, len(address.content.results)):
            require(isinstance(array, Array) and array.storage.dtype == float, "a graph's argument of this type")
            require(math.prod(array.shape) >= size, "a graph's argument that is too short")
        self.writes.add(outputs.storage)
        self.effects += 1
        self.lines.append(f"{self.scope.graph(address)}({inputs.text}, {outputs.text});")
        return ()
