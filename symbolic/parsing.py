"""Text to SymPy, through a short list of syntax nodes. No text is ever evaluated."""

import ast
import itertools
import math
import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import sympy as sp

from feasym.symbolic.algebra import bits, exact, nodes, normalise, power, product
from feasym.symbolic.errors import ModelError, shorten, suggestion
from feasym.symbolic.sizes import require_floats
from feasym.symbolic.typos import bad_expression

MAX_CHARACTERS = 1_000_000
MAX_NESTING = 100
MAX_EXPONENT = 400
MAX_DIGITS = 1000
_PRINTABLE_BITS = 14_000  # Python refuses to print a much longer integer

NAME = r"[^\W\d]\w*"
KEYWORDS = frozenset({"and", "or", "not", "if", "else"})
CONSTANTS = {"pi": sp.pi, "π": sp.pi, "E": sp.E, "inf": sp.oo, "Inf": sp.oo, "∞": sp.oo}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    name.lower(): getattr(sp, name)
    for name in (
        *("sin", "cos", "tan", "cot", "sec", "csc", "sinh", "cosh", "tanh", "coth", "sech", "csch"),
        *("asin", "acos", "atan", "acot", "asec", "acsc", "asinh", "acosh", "atanh", "atan2"),
        *("exp", "log", "erf", "erfc", "Abs", "sign", "Min", "Max", "Heaviside", "floor", "ceiling", "Mod", "sinc"),
    )
}
FUNCTIONS |= {f"arc{name}": FUNCTIONS[f"a{name}"] for name in ("sin", "cos", "tan", "tan2")}
FUNCTIONS |= {
    "ln": sp.log,
    "ceil": sp.ceiling,
    "log10": lambda x: sp.log(x, 10),
    "sqrt": lambda x: sp.sqrt(x),
    "cbrt": lambda x: sp.sign(x) * sp.Abs(x) ** sp.Rational(1, 3),
    "hypot": lambda x, y: sp.sqrt(x**2 + y**2),
    "wrap": lambda x: x - 2 * sp.pi * sp.floor(x / (2 * sp.pi) + sp.S.Half),
}

_SPELLINGS = {"-": "−–‐‑", "*": "×·⋅∗", "/": "÷∕", "<=": "≤⩽≦", ">=": "≥⩾≧", "**": "^"}
_TYPOGRAPHY = str.maketrans({sign: plain for plain, signs in _SPELLINGS.items() for sign in signs})
_SUPERSCRIPTS = "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"
_TOKEN = re.compile(
    r"`(?P<quoted>[^`]+)`"
    rf"|(?P<raised>⁻?[{_SUPERSCRIPTS[1:]}]+)"
    r"|(?P<number>(?:[0-9]+(?:_[0-9]+)*\.?[0-9]*|\.[0-9]+)(?:[eE][-+−]?(?P<exponent>[0-9]+))?)"
    rf"|(?P<name>∞|(?![{_SUPERSCRIPTS}])[^\W\d](?:(?![{_SUPERSCRIPTS}])\w)*)"
    r"|(?P<space>\s+)|(?P<other>.)"
)
_RELATIONS = {ast.LtE: "<=", ast.GtE: ">=", ast.Eq: "==", ast.Lt: "<", ast.Gt: ">", ast.NotEq: "!="}


def fold(name: str) -> str:
    """One spelling for look-alike letters, as in Python's own names."""
    return unicodedata.normalize("NFKC", name)


@dataclass(frozen=True)
class Scope:
    """The declared symbols by name, and a sentence that lists them for error messages."""

    symbols: dict[str, sp.Symbol]
    listing: str = ""
    tables: frozenset[str] = frozenset()

    @classmethod
    def of(cls, symbols: Iterable[sp.Symbol], listing: str = "", tables: Iterable[str] = ()) -> Scope:
        return cls({fold(symbol.name): symbol for symbol in symbols}, listing, frozenset(tables))

    def find(self, name: str) -> sp.Symbol:
        if fold(name) not in self.symbols:
            raise ModelError(f'unknown name "{shorten(name)}"{suggestion(name, self.symbols)}. {self.listing}'.strip())
        return self.symbols[fold(name)]


def parse(text: str, scope: Scope) -> Any:
    """An expression, or a relation with its sides as written."""
    if len(text) > MAX_CHARACTERS:
        raise ModelError(f"the expression has more than {MAX_CHARACTERS:,} characters; split it with [definitions].")
    source, leaves = _stand_ins(text)
    try:
        result = _Builder(leaves, scope).build(ast.parse(source, mode="eval").body, 0)
    except SyntaxError as error:
        if "nested" in error.msg:
            raise _too_deep() from None
        raise bad_expression(text) from None
    except RecursionError, MemoryError:
        raise _too_deep() from None
    except _UnsupportedError:
        raise bad_expression(text) from None
    if any(node in (sp.nan, sp.zoo, sp.I) for node in nodes([result])):
        raise ModelError(f'"{shorten(text)}" has no real value; look for a division by zero or a negative root.')
    require_floats(result, _PRINTABLE_BITS)
    return result


class _UnsupportedError(Exception):
    """Valid Python that is not mathematics."""


def _too_deep() -> ModelError:
    return ModelError(f"the expression is too long or nested over {MAX_NESTING} deep; split it with [definitions].")


def _power(base: sp.Expr, exponent: sp.Expr) -> sp.Expr:
    """A power of numbers such as 0.999**5000 is an ordinary float, with too many digits to keep."""
    is_long = base.is_Rational and base > 0 and exponent.is_Rational and bits([base]) * abs(exponent) > _PRINTABLE_BITS
    if is_long and math.isfinite(rounded := float(sp.Float(base, 40) ** sp.Float(exponent, 40))):
        return exact(rounded)
    return power(base, exponent)


def _stand_ins(text: str) -> tuple[str, list[str | sp.Rational]]:
    """Python source in which every name and number is `_k`, and what each stands for."""
    source: list[str] = []
    leaves: list[str | sp.Rational] = []

    def leaf(value: str | sp.Rational) -> str:
        leaves.append(value)
        return f" _{len(leaves) - 1} "

    for token in _TOKEN.finditer(text):
        word = token.group().translate(_TYPOGRAPHY)
        if token["quoted"]:
            source.append(leaf(token["quoted"]))
        elif token["name"]:
            source.append(f" {word} " if word in KEYWORDS else leaf(word))
        elif token["number"] or token["raised"]:
            if len(word) > MAX_DIGITS or int(token["exponent"] or 0) > MAX_EXPONENT:
                raise ModelError(f"the number {shorten(word)} is out of range; use one that fits a 64-bit float.")
            number = sp.Rational(fold(word).translate(_TYPOGRAPHY).replace("_", ""))
            source.append(("**" if token["raised"] else "") + leaf(number))
        elif token["space"]:
            source.append(" ")
        elif set(word) <= set("+-*/%()[]<>=!,"):
            source.append(word)
        else:
            raise bad_expression(text, word)
    return "".join(source).strip(), leaves


@dataclass
class _Builder:
    leaves: list[str | sp.Rational]
    scope: Scope

    def build(self, node: ast.expr, depth: int) -> Any:
        if depth > MAX_NESTING:
            raise _too_deep()
        depth += 1
        match node:
            case ast.Name():
                return self.leaf(node)
            case ast.UnaryOp(op=ast.USub()):
                return -self.value(node.operand, depth)
            case ast.UnaryOp(op=ast.UAdd()):
                return self.value(node.operand, depth)
            case ast.UnaryOp(op=ast.Not()):
                return sp.Not(self.condition(node.operand, depth))
            case ast.BinOp(op=ast.Add() | ast.Sub()):
                return self.sum(node, depth)
            case ast.BinOp(op=ast.Mult() | ast.Div()):
                return self.product(node, depth)
            case ast.BinOp(op=ast.Pow()):
                return _power(self.value(node.left, depth), self.value(node.right, depth))
            case ast.BinOp(op=ast.Mod()):
                return self.call("mod", [node.left, node.right], depth)
            case ast.Subscript():
                return self.scope.find(self.element(node))
            case ast.Call(func=ast.Name(id=stand_in), keywords=[]):
                return self.call(self.leaves[int(stand_in[1:])], node.args, depth)
            case ast.Compare():
                return self.comparison(node, depth)
            case ast.BoolOp():
                join = sp.And if isinstance(node.op, ast.And) else sp.Or
                return join(*(self.condition(part, depth) for part in node.values), evaluate=False)
            case ast.IfExp():
                chosen = (self.value(node.body, depth), self.condition(node.test, depth))
                return sp.Piecewise(chosen, (self.value(node.orelse, depth), True))
        raise _UnsupportedError

    def leaf(self, node: ast.Name) -> sp.Expr:
        leaf = self.leaves[int(node.id[1:])]
        if not isinstance(leaf, str):
            return leaf
        if fold(leaf) not in self.scope.symbols and leaf in CONSTANTS:
            return CONSTANTS[leaf]
        if fold(leaf) not in self.scope.symbols and (leaf in FUNCTIONS or fold(leaf) in self.scope.tables):
            raise ModelError(f'"{leaf}" is a function; write {leaf}(x), and its square as {leaf}(x)**2.')
        if leaf == "e" and not self.scope.symbols.keys() & {"e", "E"}:
            raise ModelError('unknown name "e"; declare it, or write exp(x) for a power of Euler\'s number.')
        return self.scope.find(leaf)

    def element(self, node: ast.expr) -> str:
        """The name that `k` or `k[2]` spells."""
        match node:
            case ast.Name(id=stand_in) if isinstance(name := self.leaves[int(stand_in[1:])], str):
                return name
            case ast.Subscript(slice=ast.Name(id=stand_in)):
                return f"{self.element(node.value)}[{self.leaves[int(stand_in[1:])]}]"
        raise _UnsupportedError

    def value(self, node: ast.expr, depth: int) -> sp.Expr:
        result = self.build(node, depth)
        if not isinstance(result, sp.Expr):
            raise ModelError('a comparison stands where a number should; write "1 if x > 0 else 0".')
        return result

    def condition(self, node: ast.expr, depth: int) -> Any:
        result = self.build(node, depth)
        if isinstance(result, sp.Expr):
            raise ModelError(f'"{shorten(result)}" stands where a comparison should; write one such as "x >= 0".')
        return result

    def sum(self, node: ast.expr, depth: int) -> sp.Expr:
        terms = []
        while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
            term = self.value(node.right, depth)
            terms.append(-term if isinstance(node.op, ast.Sub) else term)
            node = node.left
        return sp.Add(self.value(node, depth), *reversed(terms))

    def product(self, node: ast.expr, depth: int) -> sp.Expr:
        # Built whole: pair by pair, SymPy would turn 2*(x + 1)*y into y*(2*x + 2).
        factors = []
        while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult | ast.Div):
            factor = self.value(node.right, depth)
            factors.append(1 / factor if isinstance(node.op, ast.Div) else factor)
            node = node.left
        while isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
            factors.append(sp.S.NegativeOne)
            node = node.operand
        return product([self.value(node, depth), *reversed(factors)])

    def call(self, name: str | sp.Rational, arguments: list[ast.expr], depth: int) -> sp.Expr:
        if not isinstance(name, str):
            raise _UnsupportedError
        if fold(name) in self.scope.tables:
            if len(arguments) != 1:
                raise ModelError(f"the table {name} takes one argument; write {name}(s).")
            return sp.Function(fold(name))(self.value(arguments[0], depth))
        if name == "prev" and len(arguments) == 1:
            if fold(previous := f"prev({self.element(arguments[0])})") not in self.scope.symbols:
                raise ModelError(
                    f"{shorten(previous)} cannot stand here; it takes an input, in a cost or a constraint."
                )
            return self.scope.find(previous)
        if name.lower() not in FUNCTIONS:
            if fold(name) in self.scope.symbols:
                raise ModelError(f'"{name}" is not a function; for a product write {name}*(...).')
            raise ModelError(f'unknown function "{shorten(name)}"{suggestion(name, [*FUNCTIONS, *self.scope.tables])}.')
        values = [self.value(argument, depth) for argument in arguments]
        for value in values:
            if value.is_number:
                require_floats(value)
        try:
            return normalise(FUNCTIONS[name.lower()](*values))
        except TypeError, ValueError, ZeroDivisionError:
            raise ModelError(f"{name} cannot take ({shorten(', '.join(map(str, values)))}); check them.") from None

    def comparison(self, node: ast.Compare, depth: int) -> Any:
        sides = [self.value(side, depth) for side in (node.left, *node.comparators)]
        links = [
            sp.Rel(left, right, _RELATIONS[type(operator)], evaluate=False)
            for operator, (left, right) in zip(node.ops, itertools.pairwise(sides), strict=True)
        ]
        return links[0] if len(links) == 1 else sp.And(*links, evaluate=False)
