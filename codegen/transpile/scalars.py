"""C expressions with the meaning that Numba gives to Python's operators and functions on scalars."""

import ast
import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from feasym.codegen.targets.c import C99

BOOL, INT, FLOAT = range(3)
TYPES = "bool", "int64_t", "double"

HELPERS = {
    "fs_at": "int64_t fs_at(int64_t i, int64_t size) { return i < 0 ? i + size : i; }",
    "fs_min": "double fs_min(double a, double b) { return b < a ? b : a; }",
    "fs_max": "double fs_max(double a, double b) { return b > a ? b : a; }",
    "fs_imin": "int64_t fs_imin(int64_t a, int64_t b) { return b < a ? b : a; }",
    "fs_imax": "int64_t fs_imax(int64_t a, int64_t b) { return b > a ? b : a; }",
    "fs_idiv": "int64_t fs_idiv(int64_t a, int64_t b) { return b ? a / b - (a % b && (a < 0) != (b < 0)) : 0; }",
    "fs_imod": "int64_t fs_imod(int64_t a, int64_t b) { return b ? a % b + (a % b && (a < 0) != (b < 0)) * b : 0; }",
    "fs_mod": "double fs_mod(double a, double b)\n"
    "{ a = fmod(a, b); return a == 0 ? copysign(0, b) : (a < 0) != (b < 0) ? a + b : a; }",
}
LIBM = "sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh atan2 sqrt exp expm1 log log1p erf erfc".split()  # noqa: SIM905
LIBM += ["hypot", "copysign", "fabs"]
COMPARISONS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}
_OPERATORS: dict[type, tuple[str, Callable[[Any, Any], Any]]] = {
    ast.Add: ("+", operator.add),
    ast.Sub: ("-", operator.sub),
    ast.Mult: ("*", operator.mul),
    ast.Div: ("/", operator.truediv),
    ast.FloorDiv: ("//", operator.floordiv),
    ast.Mod: ("%", operator.mod),
    ast.Pow: ("**", operator.pow),
    ast.LShift: ("<<", operator.lshift),
    ast.RShift: (">>", operator.rshift),
    ast.BitAnd: ("&", operator.and_),
    ast.BitOr: ("|", operator.or_),
    ast.BitXor: ("^", operator.xor),
}


class Kind(NamedTuple):
    """narrow: Numba may hold it in fewer than 64 bits. signed: it may be negative, and so index from the end."""

    rank: int
    narrow: bool = False
    signed: bool = True

    def join(self, other: Kind) -> Kind:
        return Kind(max(self.rank, other.rank), self.narrow or other.narrow, self.signed or other.signed)


class Scalar(NamedTuple):
    """`text` starts with a parenthesis only if that encloses all of it. `value` is known for a constant."""

    text: str
    kind: Kind
    value: Any = None

    @property
    def bare(self) -> str:
        return self.text[1:-1] if self.text[0] == "(" else self.text


def require(condition: object, subject: str) -> None:
    if not condition:
        raise NotImplementedError(f"{subject} cannot be printed as C")


def constant(value: Any) -> Scalar:
    if isinstance(value, bool | np.bool_):
        return Scalar(str(value).lower(), Kind(BOOL, signed=False), bool(value))
    if isinstance(value, float):
        text, kind, value = C99.number(value), Kind(FLOAT), float(value)
    else:
        require(isinstance(value, int | np.int64) and abs(int(value)) < 2**63, f"the value {value!r}")
        text, kind, value = str(int(value)), Kind(INT, signed=bool(value < 0)), int(value)
    return Scalar(f"({text})" if text[0] == "-" else text, kind, value)


def cast(rank: int, a: Scalar) -> Scalar:
    if a.value is not None:
        return constant((bool, int, float)[rank](a.value))
    if rank == BOOL and a.kind.rank != BOOL:
        return Scalar(f"({a.text} != 0)", Kind(BOOL, signed=False))
    text = a.text if rank == a.kind.rank else f"(({TYPES[rank]}){a.text})"
    return Scalar(text, Kind(rank, signed=a.kind.signed))


def _applied(name: str, kind: Kind, *arguments: Scalar) -> Scalar:
    return Scalar(f"{name}({', '.join(a.bare for a in arguments)})", kind)


def binary(operation: type, a: Scalar, b: Scalar) -> Scalar:
    require(operation in _OPERATORS, "this operator")
    (sign, fold), kind = _OPERATORS[operation], a.kind.join(b.kind)
    if a.value is not None and b.value is not None and (b.value or sign not in "//%"):
        require(sign != "**" or kind.rank == FLOAT or b.value >= 0, "a negative power of an integer")
        return constant(fold(a.value, b.value))
    wide = any(not k.narrow and k.rank != BOOL for k in (a.kind, b.kind))
    require(wide or not kind.narrow, "arithmetic in fewer than 64 bits")
    if sign in "&|^" and kind.rank == BOOL:
        return Scalar(f"({a.text} {sign} {b.text})", kind)
    if kind.rank == FLOAT or sign == "/":
        if sign == "**" and b.value == 2:
            return binary(ast.Mult, a, a)
        if sign == "%":
            return _applied("fs_mod", Kind(FLOAT), a, b)
        require(sign in ("+", "-", "*", "/"), f"{sign} on floats")
        return Scalar(f"({a.text} {sign} {(cast(FLOAT, b) if sign == '/' else b).text})", Kind(FLOAT))
    require(sign != "**", "a power of an integer")
    kind = Kind(INT, signed=kind.signed or sign == "-")
    if sign in ("//", "%"):
        return _applied("fs_idiv" if sign == "//" else "fs_imod", kind, a, b)
    left = f"INT64_C({a.bare})" if sign in ("<<", ">>") and type(a.value) is int else cast(INT, a).text
    return Scalar(f"({left} {sign} {cast(INT, b).text})", kind)


def negative(a: Scalar) -> Scalar:
    require(a.kind.rank == FLOAT or (a.kind.rank == INT and not a.kind.narrow), "the negative of a short integer")
    return Scalar(f"(-{a.text})", a.kind._replace(signed=True)) if a.value is None else constant(-a.value)


def _extreme(name: str, first: Scalar, *others: Scalar) -> Scalar:
    def of_two(a: Scalar, b: Scalar) -> Scalar:
        kind = a.kind.join(b.kind)
        require(kind.rank != BOOL, f"{name} of truth values")
        wide = any(not k.narrow and k.rank == kind.rank for k in (a.kind, b.kind))
        return _applied(f"fs_{'i' * (kind.rank == INT)}{name}", kind._replace(narrow=not wide), a, b)

    return reduce(of_two, others, first)


def _absolute(a: Scalar) -> Scalar:
    return _applied("fabs", a.kind, a) if a.kind.rank == FLOAT else _extreme("max", a, negative(a))


def _library(name: str, *arguments: Scalar) -> Scalar:
    require(not any(a.kind.narrow for a in arguments), f"{name} in fewer than 64 bits")
    return _applied(name, Kind(FLOAT), *(cast(FLOAT, a) for a in arguments))


def _rounded(name: str, a: Scalar) -> Scalar:
    return _applied(name, a.kind, a) if a.kind.rank == FLOAT else a


def _classified(name: str, a: Scalar) -> Scalar:
    return cast(BOOL, _applied(name, Kind(INT), cast(FLOAT, a)))


def _converted(rank: int, a: Scalar) -> Scalar:
    """Numba's `int` and `float` leave a number of their own sort as narrow as it is."""
    return a if a.kind.rank == rank else cast(rank, a)


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    min: partial(_extreme, "min"),
    max: partial(_extreme, "max"),
    abs: _absolute,
    divmod: lambda a, b: (binary(ast.FloorDiv, a, b), binary(ast.Mod, a, b)),
    bool: partial(cast, BOOL),
    int: partial(_converted, INT),
    float: partial(_converted, FLOAT),
    np.int64: partial(cast, INT),
    np.float64: partial(cast, FLOAT),
    np.floor: partial(_rounded, "floor"),
    np.ceil: partial(_rounded, "ceil"),
    math.floor: lambda a: cast(INT, _rounded("floor", a)),
    math.ceil: lambda a: cast(INT, _rounded("ceil", a)),
    **{getattr(math, name): partial(_classified, name) for name in ("isnan", "isinf", "isfinite")},
    **{getattr(math, name): partial(_library, name) for name in LIBM},
}
