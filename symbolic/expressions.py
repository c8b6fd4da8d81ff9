"""What users give as an expression or a constraint, checked and put in the model's own symbols."""

import math
import numbers
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import sympy as sp

from feasym.symbolic.algebra import exact, normalise, rewrite, static, substitute, symbols_in, tables_in
from feasym.symbolic.errors import ModelError, choice, located, shorten
from feasym.symbolic.mpc_options import FORMS
from feasym.symbolic.parsing import Scope, parse
from feasym.symbolic.polygons import outside
from feasym.symbolic.printing import require_printable, to_text, to_value

Expression = sp.Expr | float | str
_MOST_ROWS = 4096  # that one inequality is split into


def adopt(value: object, scope: Scope) -> Any:
    """Text, a number or SymPy as SymPy. Symbols are matched to the declared ones by name."""
    if isinstance(value, str):
        result = parse(value, scope)
    elif isinstance(value, sp.Basic) and not value.is_Matrix:
        require_printable(value := normalise(static(value, scope.tables)))
        if unknown := tables_in(value) - scope.tables:
            raise ModelError(f'unknown function "{min(unknown)}"; declare it in [tables], or use a plain symbol.')
        result = substitute(value, {symbol: scope.find(symbol.name) for symbol in symbols_in(value)})
    elif isinstance(value, numbers.Rational) and not isinstance(value, bool):
        return sp.Rational(int(value.numerator), int(value.denominator))
    elif isinstance(value, numbers.Real) and not isinstance(value, bool):
        return exact(float(value))
    elif getattr(value, "shape", None) == (1, 1):
        return adopt(value[0, 0], scope)  # type: ignore[index]
    else:
        raise ModelError(f"got {shorten(repr(value))}, but it must be a number, a SymPy expression or its text.")
    return normalise(result)


def expression(value: object, scope: Scope) -> sp.Expr:
    result = adopt(value, scope)
    if not isinstance(result, sp.Expr):
        raise ModelError(f'"{shorten(value)}" is a comparison, but it must be an expression such as "x**2".')
    return result


@dataclass(frozen=True)
class Constraint:
    """A named, closed relation. With a `form` of its own, an MPC imposes it that way whatever its other rows are.

    A polygon whose vertices hold parameters is kept, since other values can turn its corners the other way.
    """

    name: str
    relation: Any
    form: str | None = None
    rate: sp.Expr | None = None
    weight: sp.Expr | None = None
    point: tuple[sp.Expr, ...] | None = None
    polygon: tuple[tuple[sp.Expr, ...], ...] | None = None

    @classmethod
    def of(cls, name: str, value: object, scope: Scope, number: Callable[[sp.Expr], float] = float) -> Constraint:
        """From a relation, or from the long form: a mapping with `expr` or a polygon, and more."""
        if isinstance(value, Constraint):
            keys = {key: getattr(value, key) for key in ("form", "rate", "weight", "point", "polygon")}
            value = keys if value.polygon else keys | {"expr": value.relation}
        if isinstance(value, Mapping):
            return cls._long_form(name, value, scope, number)
        if isinstance(value, bool) or value is sp.true or value is sp.false:
            raise ModelError(
                f"the constraint is already {value}; write an equality as sympy.Eq(a, b), "
                "and declare symbols without assumptions such as positive=True."
            )
        constraint = cls(name, rewrite(adopt(value, scope), _negated))
        _rows(constraint.relation)
        return constraint

    @classmethod
    def _long_form(
        cls, name: str, given: Mapping[Any, Any], scope: Scope, number: Callable[[sp.Expr], float]
    ) -> Constraint:
        keys = {key: value for key, value in given.items() if value is not None}
        for key in keys:
            choice(key, ("expr", "polygon", "point", "form", "rate", "weight"))
        if keys.keys() & {"expr", "polygon", "point"} not in ({"expr"}, {"polygon", "point"}):
            raise ModelError("the long form needs either expr, or a polygon and the point that keeps out of it.")
        shape: tuple[Any, ...] = ()
        if "polygon" in keys:
            if not all(
                isinstance(pair, Collection) and not isinstance(pair, str) for pair in (keys["point"], *keys["polygon"])
            ):
                raise ModelError('a polygon is a list of pairs, and its point is a pair such as ["x", "y"].')
            point, *vertices = (tuple(expression(v, scope) for v in pair) for pair in (keys["point"], *keys["polygon"]))
            keys["expr"] = outside(point, vertices, number)
            if symbols_in(*(value for vertex in vertices for value in vertex)):
                shape = point, tuple(vertices)
        rate, weight = (expression(keys[key], scope) if key in keys else None for key in ("rate", "weight"))
        form = keys.get("form", "barrier" if rate is not None else "soft" if weight is not None else None)
        return cls(name, cls.of(name, keys["expr"], scope).relation, form and choice(form, FORMS), rate, weight, *shape)

    def table(self, declared: Collection[str]) -> Any:
        """What a model file holds for it."""
        numbers = {
            key: to_value(getattr(self, key), declared) for key in ("rate", "weight") if getattr(self, key) is not None
        }
        form = {"form": self.form} | numbers if self.form else {}
        if self.point and self.polygon:
            vertices = [[to_value(value, declared) for value in vertex] for vertex in self.polygon]
            return {"polygon": vertices, "point": [to_text(value, declared) for value in self.point]} | form
        return {"expr": self.text(declared)} | form if form else self.text(declared)

    @property
    def rows(self) -> list[tuple[sp.Expr, Any]]:
        """Each h with h <= 0, and the inequality that it stands for."""
        return _rows(self.relation)

    def text(self, declared: Collection[str] = ()) -> str:
        """The relation, with two limits on one quantity as a chain."""
        if isinstance(self.relation, sp.And) and len(self.relation.args) == 2:
            for first, second in (self.relation.args, self.relation.args[::-1]):
                if first.is_Relational and type(first) is type(second) and first.rhs == second.lhs:
                    return f"{to_text(first, declared)} {second.rel_op} {to_text(second.rhs, declared)}"
        return to_text(self.relation, declared)


def constraints(
    given: object, scope: Scope, place: str, stem: str, number: Callable[[sp.Expr], float] = float
) -> tuple[Constraint, ...]:
    """One relation, a list or a mapping from names. Unnamed ones are numbered after `stem`."""
    if isinstance(given, Mapping):
        named = [(str(name), value) for name, value in given.items()]
    else:
        values = list(given) if isinstance(given, list | tuple) else [given]
        named = [(v.name if isinstance(v, Constraint) else f"{stem}_{i + 1}", v) for i, v in enumerate(values)]
    result: dict[str, Constraint] = {}
    for name, value in named:
        with located(f"{place} {name}"):
            if name in result:
                raise ModelError("two constraints have this name; rename one.")
            result[name] = Constraint.of(name, value, scope, number)
    return tuple(result.values())


def _negated(node: sp.Basic) -> sp.Basic:
    """`not (a and b)` as `not a or not b`."""
    return node.to_nnf(simplify=False) if isinstance(node, sp.Not) else node


def _rows(relation: Any) -> list[tuple[sp.Expr, Any]]:
    if relation is sp.true:
        return []
    if relation is sp.false:
        return [(sp.S.One, relation)]
    if isinstance(relation, sp.And):
        return [row for part in sp.ordered(relation.args) for row in _rows(part)]
    if isinstance(relation, sp.Or):
        options = (sp.Max(*(h for h, _ in _rows(part)), evaluate=False) for part in relation.args)
        return [(sp.Min(*options, evaluate=False), relation)]
    if isinstance(relation, sp.Eq):
        return [(side - other, relation) for side, other in (relation.args, relation.args[::-1])]
    if isinstance(relation, sp.Le | sp.Ge):
        return _split(relation.lts - relation.gts, relation)
    if isinstance(relation, sp.Lt | sp.Gt | sp.Ne):
        raise ModelError(
            f'"{shorten(to_text(relation))}" is strict, but an optimum may lie on the limit; write it with <= or >=.'
        )
    raise ModelError(f'"{shorten(relation)}" is not an inequality; write one such as "x >= 0".')


def _split(h: sp.Expr, relation: Any, room: int = _MOST_ROWS) -> list[tuple[sp.Expr, Any]]:
    """h <= 0 as smooth rows where it can be: |a| + b <= 0 is a + b <= 0 and -a + b <= 0."""
    kinks = [
        (term, *term.as_coeff_Mul())
        for term in sp.Add.make_args(h)
        if term.as_coeff_Mul()[1].func in (sp.Abs, sp.Max, sp.Min)
    ]
    convex = [(term, factor, kink) for term, factor, kink in kinks if bool(factor < 0) == (kink.func is sp.Min)]
    if not convex or len(convex) > 6 or math.prod(max(len(kink.args), 2) for *_, kink in convex) > room:
        return [(h, relation)]
    term, factor, kink = convex[0]
    cases = (kink.args[0], -kink.args[0]) if kink.func is sp.Abs else kink.args
    return [row for case in cases for row in _split(h - term + factor * case, relation, room // len(cases))]
