"""The operations of a lowered graph, and how each target spells them."""

from dataclasses import dataclass

import casadi as ca


@dataclass(frozen=True)
class Operation:
    name: str
    numpy: str


OPERATIONS: dict[int, Operation] = {
    getattr(ca, f"OP_{operation.name.upper()}"): operation
    for operation in (
        Operation("add", "{0} + {1}"),
        Operation("sub", "{0} - {1}"),
        Operation("mul", "{0} * {1}"),
        Operation("div", "np.divide({0}, {1})"),
        Operation("neg", "-{0}"),
        Operation("sq", "{0} * {0}"),
        Operation("twice", "2.0 * {0}"),
        Operation("inv", "np.divide(1.0, {0})"),
        Operation("pow", "np.power({0}, {1})"),
        Operation("constpow", "np.power({0}, {1})"),
        *(Operation(name, f"np.{name}({{0}})") for name in ("sqrt", "exp", "log", "log1p", "expm1", "fabs", "sign")),
        *(Operation(name, f"np.{name}({{0}})") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")),
        *(Operation(name, f"np.{name}({{0}})") for name in ("floor", "ceil")),
        *(Operation(f"a{name}", f"np.arc{name}({{0}})") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")),
        Operation("atan2", "np.arctan2({0}, {1})"),
        Operation("erf", "np.vectorize(math.erf, otypes=[float])({0})"),
        Operation("lt", "1.0 * ({0} < {1})"),
        Operation("le", "1.0 * ({0} <= {1})"),
        Operation("eq", "1.0 * ({0} == {1})"),
        Operation("ne", "1.0 * ({0} != {1})"),
        Operation("not", "1.0 * ({0} == 0)"),
        Operation("and", "1.0 * np.logical_and({0}, {1})"),
        Operation("or", "1.0 * np.logical_or({0}, {1})"),
        Operation("if_else_zero", "np.where({0}, {1}, 0.0)"),
    )
}
