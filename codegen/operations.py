"""The operations of a lowered graph, and how each target spells them.

Truth values are the floats 1 and 0, and anything but 0 counts as true.
"""

from dataclasses import dataclass

import casadi as ca


@dataclass(frozen=True)
class Operation:
    """Templates in the operands {0} and {1}.

    `llvm` is lines of IR, the last of which gives the result. In them {r} prefixes temporaries, {T} is the type of
    the values, {M} that of comparisons, and {V} the suffix of intrinsics. With no `llvm`, the operation is the
    function `name` of the C library.
    """

    name: str
    numpy: str
    c: str
    llvm: str = ""

    @property
    def casadi(self) -> str:
        if self.name in ARITHMETIC:
            return self.c
        if self.name == "if_else_zero":
            return "ca.if_else({0}, {1}, 0)"
        name = {"pow": "power"}.get(self.name, f"logic_{self.name}" if self.name in LOGIC else self.name)
        return f"ca.{name}({'{0}, {1}' if '{1}' in self.c else '{0}'})"


ARITHMETIC = ("add", "sub", "mul", "div", "neg", "sq", "twice", "inv")
COMPARISONS = ("lt", "le", "eq", "ne")
LOGIC = ("not", "and", "or")

_AS_FLOAT = "select {M} {r}c, {T} {one}, {T} {zero}"
_TRUTHS = "{r}a = fcmp une {T} {0}, {zero}\n{r}b = fcmp une {T} {1}, {zero}\n"


def _library(name: str, numpy: str = "", operands: str = "{0}") -> Operation:
    return Operation(name, f"np.{numpy or name}({operands})", f"{name}({operands})")


def _intrinsic(name: str) -> Operation:
    return Operation(name, f"np.{name}({{0}})", f"{name}({{0}})", f"call {{T}} @llvm.{name}.{{V}}({{T}} {{0}})")


def _comparison(name: str, sign: str, test: str) -> Operation:
    llvm = f"{{r}}c = fcmp {test} {{T}} {{0}}, {{1}}\n{_AS_FLOAT}"
    return Operation(name, f"1.0 * ({{0}} {sign} {{1}})", f"{{0}} {sign} {{1}}", llvm)


def _logic(name: str, sign: str) -> Operation:
    llvm = f"{_TRUTHS}{{r}}c = {name} {{M}} {{r}}a, {{r}}b\n{_AS_FLOAT}"
    return Operation(name, f"1.0 * np.logical_{name}({{0}}, {{1}})", f"{{0}} != 0 {sign} {{1}} != 0", llvm)


def _binary_intrinsic(name: str, intrinsic: str) -> Operation:
    llvm = f"call {{T}} @llvm.{intrinsic}.{{V}}({{T}} {{0}}, {{T}} {{1}})"
    return Operation(name, f"np.{name}({{0}}, {{1}})", f"{name}({{0}}, {{1}})", llvm)


CIRCULAR = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
OPERATIONS: dict[int, Operation] = {
    getattr(ca, f"OP_{operation.name.upper()}"): operation
    for operation in (
        Operation("add", "{0} + {1}", "{0} + {1}", "fadd {T} {0}, {1}"),
        Operation("sub", "{0} - {1}", "{0} - {1}", "fsub {T} {0}, {1}"),
        Operation("mul", "{0} * {1}", "{0} * {1}", "fmul {T} {0}, {1}"),
        Operation("div", "{0} / {1}", "{0} / {1}", "fdiv {T} {0}, {1}"),
        Operation("neg", "-{0}", "-{0}", "fneg {T} {0}"),
        Operation("sq", "{0} * {0}", "{0} * {0}", "fmul {T} {0}, {0}"),
        Operation("twice", "2.0 * {0}", "2.0 * {0}", "fadd {T} {0}, {0}"),
        Operation("inv", "1.0 / {0}", "1.0 / {0}", "fdiv {T} {one}, {0}"),
        *map(_intrinsic, ("sqrt", "fabs", "floor", "ceil")),
        *map(_library, ("exp", "log", "log1p", "expm1", *CIRCULAR)),
        *(_library(f"a{name}", f"arc{name}") for name in CIRCULAR),
        _library("pow", "power", "{0}, {1}"),
        _library("atan2", "arctan2", "{0}, {1}"),
        _library("hypot", "hypot", "{0}, {1}"),
        _library("fmod", "fmod", "{0}, {1}"),
        Operation("remainder", "{0} - {1} * np.rint({0} / {1})", "remainder({0}, {1})"),
        Operation("erf", "np.vectorize(math.erf, otypes=[float])({0})", "erf({0})"),
        _binary_intrinsic("fmin", "minnum"),
        _binary_intrinsic("fmax", "maxnum"),
        _binary_intrinsic("copysign", "copysign"),
        Operation(
            "sign",
            "np.sign({0})",
            "{0} > 0 ? 1.0 : {0} < 0 ? -1.0 : {0}",
            "{r}c = fcmp one {T} {0}, {zero}\n{r}s = call {T} @llvm.copysign.{V}({T} {one}, {T} {0})\n"
            "select {M} {r}c, {T} {r}s, {T} {0}",
        ),
        _comparison("lt", "<", "olt"),
        _comparison("le", "<=", "ole"),
        _comparison("eq", "==", "oeq"),
        _comparison("ne", "!=", "une"),
        Operation("not", "1.0 * ({0} == 0)", "{0} == 0", "{r}c = fcmp oeq {T} {0}, {zero}\n" + _AS_FLOAT),
        _logic("and", "&&"),
        _logic("or", "||"),
        Operation(
            "if_else_zero",
            "np.where({0}, {1}, 0.0)",
            "{0} != 0 ? {1} : 0.0",
            "{r}c = fcmp une {T} {0}, {zero}\nselect {M} {r}c, {T} {1}, {T} {zero}",
        ),
    )
}
OPERATIONS[ca.OP_CONSTPOW] = OPERATIONS[ca.OP_POW]
