"""One kernel as a C function, for arguments of given types and shapes."""

import ast
from collections import Counter
from itertools import count
from typing import Any

from feasym.codegen.transpile.expressions import Expressions, Scope, Value, leaves, mapped, scalar
from feasym.codegen.transpile.scalars import INT, TYPES, Kind, Scalar, binary, constant, require
from feasym.codegen.transpile.values import Array, fresh, words


class Function(Expressions):
    """A variable takes the widest kind that it is ever given. `kinds` has those found so far, and is added to."""

    def __init__(
        self,
        scope: Scope,
        namespace: dict[str, Any],
        tree: ast.FunctionDef,
        arguments: tuple[Value, ...],
        kinds: dict[tuple[str, int], Kind],
    ) -> None:
        super().__init__(scope, namespace)
        self.name, self.kinds = tree.name, kinds
        self.result: Value = None
        for node in ast.walk(tree):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                self.namespace.pop(node.id, None)
        require(len(tree.args.args) == len(arguments), f"a call of {tree.name} that leaves out an argument")
        for parameter, argument in zip(tree.args.args, arguments, strict=True):
            self._variable(parameter.arg, argument)
        self._parameters = list(self.declared)
        self.lines = self._body(tree.body)
        self.uses_stack = "stack" in words("\n".join(self.lines))

    def definition(self, name: str) -> str:
        outputs = leaves(self.result) if type(self.result) is tuple else []
        listed = ["struct fs_stack *stack"] * self.uses_stack + [self._declaration(p) for p in self._parameters]
        listed += [f"{TYPES[r.kind.rank]} *{r.text}" for r in outputs]
        returned = TYPES[self.result.kind.rank] if isinstance(self.result, Scalar) else "void"
        own = [n for n in self.declared if n not in self._parameters and self.declared[n] not in leaves(self.result)]
        reads = Counter(words("\n".join(self.lines)))
        reads.subtract(line.split()[0] for line in self.lines if line.split()[1:2] == ["="])
        lines = [f"{self._declaration(n)} = 0;" for n in own]
        lines += [f"(void){n};" for n in [*self._parameters, *own] if not reads[n]]
        body = "".join(f"    {line}\n" for line in lines + self.lines)
        return f"static {returned} {name}({', '.join(listed) or 'void'})\n{{\n{body}}}\n"

    def _declaration(self, name: str) -> str:
        value = self.declared[name]
        if isinstance(value, Array):
            return f"{'' if value.storage in self.writes else 'const '}{value.storage.element} *{name}"
        return f"{TYPES[value.kind.rank]} {name}"

    def _variable(self, name: str, value: Value) -> Value:
        places = count()

        def widened(leaf: Value) -> Value:
            place = next(places)
            if isinstance(leaf, Scalar):
                self.kinds[name, place] = kind = leaf.kind.join(self.kinds.get((name, place), leaf.kind))
                leaf = Scalar("", kind)
            label = name.replace("return", "result") + f"_{place}" * (type(value) is tuple)
            return leaf if name in self.variables else self.declare(leaf, label)

        variable = self.variables.setdefault(name, mapped(widened, value))
        same = mapped(lambda a, b: type(a) is type(b) and (isinstance(a, Scalar) or a == b), variable, value)
        require(all(leaves(same)), f"the name {name} for two different things")
        return variable

    def _body(self, statements: list[ast.stmt]) -> list[str]:
        with self.aside(lines := list[str]()):
            for statement in statements:
                try:
                    self._statement(statement)
                except NotImplementedError as error:
                    error.add_note(f"in {self.name}: {ast.unparse(statement).splitlines()[0]}")
                    raise
        return lines

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Pass() | ast.Expr(ast.Constant()):
                pass
            case ast.Expr(value):
                self.expression(value)
            case ast.Assign(targets, value):
                given = self.expression(value)
                given = self.hold(given) if len(targets) > 1 else given
                for target in targets:
                    self._assign(target, given)
            case ast.AugAssign(target, operation, value):
                effects = self.effects
                result = binary(type(operation), *map(scalar, self.in_order([target, value])))
                require(isinstance(target, ast.Name) or effects == self.effects, "an update by a call that writes")
                self._assign(target, result)
            case ast.If(test, body, otherwise):
                self._branch(self.condition(test), body, otherwise)
            case ast.While(test, body, []):
                with self.aside(lines := list[str]()):
                    going = self.condition(test)
                lines += [f"if (!{going.text}) break;"] * bool(lines)
                self.block("for (;;)" if lines else f"while ({going.bare})", lines + self._body(body))
            case ast.For(ast.Name() as target, ast.Call(ast.Name("range"), limits, []), body, []):
                self._loop(target, self.in_order(limits), body)
            case ast.Break() | ast.Continue():
                self.lines.append(f"{ast.unparse(node)};")
            case ast.Return(None):
                self.lines.append("return;")
            case ast.Return(ast.expr() as value):
                self._return(mapped(scalar, self.expression(value)))
            case _:
                require(False, "this statement")

    def _branch(self, test: Scalar, body: list[ast.stmt], otherwise: list[ast.stmt]) -> None:
        """A branch that the arguments rule out is not printed, so it may use one that is None."""
        if test.value is not None:
            self.lines += self._body(body if test.value else otherwise)
            return
        self.block(f"if ({test.bare})", self._body(body))
        if not (lines := self._body(otherwise)):
            return
        self.lines.pop()
        if lines[0].startswith("if (") and all(line[0] in " }" for line in lines[1:]):
            self.lines += [f"}} else {lines[0]}", *lines[1:]]
        else:
            self.block("} else", lines)

    def _return(self, value: Value) -> None:
        self.result = self._variable("return", value)
        if isinstance(value, Scalar):
            self.lines.append(f"return {value.bare};")
        else:
            self.lines += [f"*{r.text} = {v.bare};" for r, v in zip(leaves(self.result), leaves(value), strict=True)]
            self.lines.append("return;")

    def _loop(self, target: ast.Name, limits: tuple[Value, ...], body: list[ast.stmt]) -> None:
        """The counter is apart from the variable, which the body may change and which keeps its last value."""
        require(all(scalar(limit).kind.rank == INT for limit in limits), "a range of anything but integers")
        start, stop, step = (*[constant(0)] * (len(limits) == 1), *limits, constant(1))[:3]
        counter, stop, step = fresh(f"{target.id}_", self.taken), self.hold(stop), self.hold(step)
        up, down = f"{counter} < {stop.text}", f"{counter} > {stop.text}"
        test = f"{step.text} > 0 ? {up} : {step.text} < 0 && {down}" if not step.value else (down, up)[step.value > 0]
        with self.aside(lines := list[str]()):
            self._assign(target, Scalar(counter, Kind(INT, signed=start.kind.signed or step.kind.signed)))
        self.block(
            f"for (int64_t {counter} = {start.bare}; {test}; {counter} += {step.bare})", lines + self._body(body)
        )

    def _assign(self, target: ast.expr, value: Value) -> None:
        """Python has all the values before it stores one, so those that an earlier store could change are held."""
        nodes = list(ast.walk(target))
        names = [n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]
        changed = {getattr(leaf, "text", "") for name in names for leaf in leaves(self.variables.get(name))}
        memory = any(isinstance(n, ast.Subscript) for n in nodes)
        first = iter([True])

        def safe(leaf: Value) -> Value:
            text = getattr(leaf, "text", "")
            exposed = changed.intersection(words(text)) or (memory and not text.isidentifier())
            return leaf if next(first, False) or not exposed else self.hold(leaf)

        self._store(target, mapped(safe, value))

    def _store(self, target: ast.expr, value: Value) -> None:
        match target:
            case ast.Name(name):
                mapped(self.copy, self._variable(name, value), value)
            case ast.Tuple(parts) if type(value) is tuple and len(value) == len(parts):
                for part, item in zip(parts, value, strict=True):
                    self._store(part, item)
            case ast.Subscript(owner, index):
                value, array, place = self.in_order([owner, index], scalar(value))
                self.copy(self.item(array, place, stored=True), value)
            case _:
                require(False, "this assignment")
