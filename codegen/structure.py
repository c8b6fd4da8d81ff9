"""What is affine in a graph, and where it switches. Each function here has one column as argument and one as result."""

from collections.abc import Callable, Iterator

import casadi as ca

from feasym.codegen.program import CONSTANT, INPUT, Instruction, Program

_SUMS = (ca.OP_ADD, ca.OP_SUB, ca.OP_NEG, ca.OP_TWICE)
_COMPARISONS = (ca.OP_LT, ca.OP_LE, ca.OP_EQ, ca.OP_NE)
_SWITCHES = (*_COMPARISONS, ca.OP_FMAX, ca.OP_FMIN, ca.OP_FABS, ca.OP_SIGN)
_LOGIC = (ca.OP_NOT, ca.OP_AND, ca.OP_OR, ca.OP_IF_ELSE_ZERO)

Rule = Callable[[int, Instruction, list[ca.SX]], ca.SX]


def _applied(code: int, operands: list[ca.SX]) -> ca.SX:
    return (ca.SX.unary if len(operands) == 1 else ca.SX.binary)(code, *operands)


def _rebuilt(program: Program, argument: ca.SX, rule: Rule) -> list[ca.SX]:
    """Every instruction's value, where `rule` gives that of an operation from its place and its operands."""
    values: list[ca.SX] = []
    for place, instruction in enumerate(program.instructions):
        if instruction.code in (INPUT, CONSTANT):
            values.append(argument[instruction.value[1]] if instruction.code == INPUT else ca.SX(instruction.value))
        else:
            values.append(rule(place, instruction, [values[operand] for operand in instruction.operands]))
    return values


def _column(parts: Iterator[ca.SX] | list[ca.SX]) -> ca.SX:
    return ca.densify(ca.vertcat(ca.SX(0, 1), *parts))


def _degrees(program: Program) -> list[int]:
    """0 for a constant, 1 for what is affine as written, and 2 for the rest."""
    found: list[int] = []
    for code, operands, _ in program.instructions:
        inner = [found[operand] for operand in operands]
        if code == ca.OP_MUL or (code == ca.OP_DIV and not inner[1]):
            found.append(min(sum(inner), 2))
        else:
            found.append(max(inner) if code in _SUMS else 2 * any(inner) + (code == INPUT))
    return found


def is_affine(function: ca.Function) -> bool:
    program = Program.of(function)
    degrees = _degrees(program)
    return all(degrees[place] <= 1 for place in program.results)


def affine_parts(function: ca.Function) -> tuple[ca.Function, ca.Function | None]:
    """The function as outer(inner(z)), with `inner` its largest affine parts. If that is all of it, `outer` is None."""
    program, z = Program.of(function), function.sx_in(0)
    degrees = _degrees(program)
    if all(degrees[place] <= 1 for place in program.results):
        return function, None
    used = [o for place, each in enumerate(program.instructions) if degrees[place] > 1 for o in each.operands]
    places = sorted({place for place in (*used, *program.results) if degrees[place] == 1})
    parts = ca.SX.sym("parts", len(places))
    named = dict(zip(places, parts.elements(), strict=True))

    def rule(place: int, instruction: Instruction, operands: list[ca.SX]) -> ca.SX:
        own = [named.get(at, value) for at, value in zip(instruction.operands, operands, strict=True)]
        return _applied(instruction.code, own if degrees[place] > 1 else operands)

    values = _rebuilt(program, z, rule)
    outer = _column(named.get(place, values[place]) for place in program.results)
    return ca.Function("inner", [z], [_column(values[place] for place in places)]), ca.Function(
        "outer", [parts], [outer]
    )


def may_be_piecewise_affine(function: ca.Function) -> bool:
    known = {INPUT, CONSTANT, ca.OP_MUL, ca.OP_DIV, *_SUMS, *_SWITCHES, *_LOGIC}
    return all(instruction.code in known for instruction in Program.of(function).instructions)


def branch(function: ca.Function, above: list[bool] | None = None) -> tuple[ca.Function, ca.Function]:
    """The function, and the values whose signs decide its comparisons, kinks and jumps.

    With `above`, each decision is taken as if its value were above zero, or below.
    """
    program, z, switching = Program.of(function), function.sx_in(0), list[ca.SX]()

    def rule(_: int, instruction: Instruction, operands: list[ca.SX]) -> ca.SX:
        code, a, b = instruction.code, operands[0], operands[-1]
        if code == ca.OP_IF_ELSE_ZERO and a.is_constant():
            return b if float(a) else ca.SX(0.0)
        if code in _SWITCHES:
            switching.append(a - b if len(operands) == 2 else a)
        if code not in _SWITCHES or above is None:
            return _applied(code, operands)
        side = 1.0 if above[len(switching) - 1] else -1.0
        if code in (ca.OP_FMAX, ca.OP_FMIN):
            return a if (side > 0) == (code == ca.OP_FMAX) else b
        if code in _COMPARISONS:
            return _applied(code, [ca.SX(side), ca.SX(0.0)])
        return side * a if code == ca.OP_FABS else ca.SX(side)

    values = _rebuilt(program, z, rule)
    results = _column(values[place] for place in program.results)
    return ca.Function("branch", [z], [results]), ca.Function("switching", [z], [_column(switching)])
