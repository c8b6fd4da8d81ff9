"""Small operations on SymPy expressions whose symbols are all real."""

import math
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from typing import Any

import sympy as sp
from sympy.core.function import AppliedUndef

from feasym.symbolic.errors import ModelError, shorten

TIME = sp.Symbol("t")
# An exact power such as 12**(123456789/10**9) makes SymPy build enormous integers.
LARGEST_EXACT_ROOT = 100
LARGEST_EXACT_BITS = 100_000


def nodes(expressions: Iterable[sp.Basic], known: Container[sp.Basic] = ()) -> Iterator[sp.Basic]:
    """Each distinct sub-expression once, children first. Shared branches and `known` ones are not walked again."""
    seen: set[sp.Basic] = set()
    stack = [(expression, False) for expression in reversed(list(expressions))]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            yield node
        elif node not in seen and node not in known:
            seen.add(node)
            stack.append((node, True))
            stack.extend((child, False) for child in reversed(node.args))


def symbols_in(*expressions: sp.Basic) -> set[sp.Symbol]:
    return {node for node in nodes(expressions) if node.is_Symbol}


def static(expression: sp.Basic, tables: Collection[str] = ()) -> Any:
    """The expression with each dynamic symbol q(t) as q, and its derivative as q_dot."""

    def name(node: sp.Basic) -> str | None:
        if isinstance(node, sp.Derivative) and node.derivative_count == 1 and (stem := name(node.expr)):
            return f"{stem}_dot"
        timed = isinstance(node, AppliedUndef) and [str(argument) for argument in node.args] == ["t"]
        return node.name if timed and node.name not in tables else None

    names = {node: sp.Symbol(found) for node in nodes([expression]) if (found := name(node))}
    return expression.xreplace(names) if names else expression


def real_jacobian(column: Iterable[sp.Expr], variables: Iterable[sp.Symbol]) -> sp.Matrix:
    """The derivative with every symbol taken as real, and with no impulse at a jump."""
    column, variables = list(column), list(variables)
    real = {symbol: sp.Dummy(real=True) for symbol in symbols_in(*column, *variables)}
    back = {dummy: symbol for symbol, dummy in real.items()}

    def restored(node: sp.Basic) -> sp.Basic:
        return sp.S.Zero if isinstance(node, sp.DiracDelta) else back.get(node, node)

    values = [substitute(value, real) for value in column]
    entries = [rewrite(value.diff(real[variable]), restored) for value in values for variable in variables]
    return sp.Matrix(len(column), len(variables), entries)


def tables_in(*expressions: sp.Basic) -> set[str]:
    return {node.name for node in nodes(expressions) if isinstance(node, AppliedUndef)}


def prev(symbol: sp.Symbol | str) -> sp.Symbol:
    """The input of the step before, for a cost or a constraint. It becomes a state with this name."""
    return sp.Symbol(f"prev({getattr(symbol, 'name', symbol)})")


def power(base: sp.Expr, exponent: sp.Expr) -> sp.Expr:
    """`base**exponent`, bounded before it is built."""
    if not exponent.is_Rational:
        return base**exponent
    if exponent.q > LARGEST_EXACT_ROOT:
        return base ** sp.Float(float(exponent))
    if bits(factor.as_base_exp()[0] for factor in sp.Mul.make_args(base)) * abs(exponent) > LARGEST_EXACT_BITS:
        raise ModelError(f"the power with exponent {sp.Float(exponent, 6)} is too large to compute; use a smaller one.")
    return base**exponent


def product(factors: Sequence[sp.Expr]) -> sp.Expr:
    """The product, bounded before it is built."""
    if bits(factor.as_coeff_Mul()[0] for factor in factors) > LARGEST_EXACT_BITS:
        raise ModelError("the product is too large to compute; use numbers that fit a 64-bit float.")
    return sp.Mul(*factors)


def bits(values: Iterable[sp.Expr]) -> float:
    """How long the fractions among `values` are, together."""
    return sum(math.log2(max(abs(value.p), value.q)) for value in values if value.is_Rational)


def rewrite(expression: sp.Basic, rule: Callable[[sp.Basic], sp.Basic]) -> Any:
    """Apply `rule` to each node, children first, in time linear in the distinct nodes."""
    done: dict[sp.Basic, sp.Basic] = {}
    for node in nodes([expression]):
        arguments = [done[child] for child in node.args]
        if all(new == old and type(new) is type(old) for new, old in zip(arguments, node.args, strict=True)):
            done[node] = rule(node)
            continue
        try:
            done[node] = rule(_rebuilt(node, arguments))
        except ModelError:
            raise
        except RecursionError:
            raise ModelError("written out, the expression is nested too deep; simplify it.") from None
        except TypeError, ValueError, ZeroDivisionError:
            raise ModelError(f"{shorten(node)} has no real value with these numbers; change them.") from None
    return done[expression]


def _rebuilt(node: sp.Basic, arguments: list[Any]) -> Any:
    if node.is_Pow:
        return power(*arguments)
    if type(node) is sp.Mul and all(isinstance(argument, sp.Expr) for argument in arguments):
        return product(arguments)
    if node.is_Piecewise and all(case.cond not in (sp.true, sp.false) for case in arguments[:-1]):
        return sp.Piecewise(*arguments, evaluate=len(arguments) < 8)  # SymPy compares every pair of conditions
    return node.func(*arguments)


def substitute(expression: sp.Basic, values: Mapping[sp.Symbol, sp.Basic]) -> Any:
    return rewrite(expression, lambda node: values.get(node, node)) if values else expression


def exact(number: float) -> sp.Expr:
    """The shortest decimal that reads back as this float, as a fraction."""
    if math.isnan(number):
        raise ModelError("nan is not a usable number; give a finite one.")
    if math.isinf(number):
        return sp.oo if number > 0 else -sp.oo
    return sp.Rational(repr(float(number)))


def normalise(expression: sp.Basic) -> Any:
    """The form that a model file holds: exact decimals, and no complex parts."""

    def rule(node: sp.Basic) -> sp.Basic:
        if node.is_Float:
            return exact(float(node))
        if isinstance(node, sp.Indexed):
            return sp.Symbol(str(node).replace(", ", "]["))
        if isinstance(node, sp.re | sp.conjugate | sp.UnevaluatedExpr):
            return node.args[0]
        return sp.S.Zero if isinstance(node, sp.im) else node

    return rewrite(expression, rule)


def degree(expressions: Iterable[sp.Basic], variables: Collection[sp.Symbol]) -> float:
    """The highest polynomial degree as written, or infinity. Nothing is expanded."""
    expressions = list(expressions)
    found: dict[sp.Basic, float] = {}
    for node in nodes(expressions):
        inner = [found[child] for child in node.args]
        if not any(inner):
            found[node] = float(node in variables)
        elif node.is_Add:
            found[node] = max(inner)
        elif node.is_Mul:
            found[node] = sum(inner)
        elif node.is_Pow and node.exp.is_Integer and node.exp > 0:
            found[node] = inner[0] * float(node.exp)
        else:
            found[node] = math.inf
    return max((found[expression] for expression in expressions), default=0.0)
