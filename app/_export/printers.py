"""Static C for tables, polytopes, grids and model functions. Print only what is used: compilers warn of the rest."""

from textwrap import fill
from typing import Any

import casadi as ca
import numpy as np

from feasym.codegen.program import Program
from feasym.codegen.routine import Argument, Routine
from feasym.codegen.targets import c
from feasym.solvers.core.grid_function import GridFunction
from feasym.solvers.core.model import Model
from feasym.solvers.core.polytope import Polytope
from feasym.symbolic.plant import VARIABLES, Plant


def named(name: str, symbols: Any, plant: Plant | None = None) -> Argument:
    """With the units that the plant gives these symbols."""
    units = {v.symbol: v.unit for table in VARIABLES for v in getattr(plant, table)} if plant else {}
    return Argument(name, tuple(map(str, symbols)), units=tuple(units.get(symbol, "") for symbol in symbols))


def braces(values: Any, kind: str = "double") -> str:
    spell: Any = {"double": c.C99.number, "float": "{:.8e}f".format, "int": str}[kind]
    return "{" + ", ".join(map(spell, np.ravel(values).astype(int if kind == "int" else float).tolist())) + "}"


def table(name: str, values: Any, kind: str = "double") -> str:
    """A flat array of "double", "float" or "int", row by row. C has no empty array, so that is one zero."""
    values = np.ravel(values) if np.size(values) else np.zeros(1)
    words, start = braces(values, kind).split(" "), f"static const {kind} {name}[{len(values)}] ="
    if len(words) < 100:
        return fill(" ".join([start, *words]), 118, subsequent_indent="    ", break_on_hyphens=False) + ";\n"
    return "\n    ".join([start, *(" ".join(words[i : i + 5]) for i in range(0, len(words), 5))]) + ";\n"


def graph(name: str, output: ca.SX, **arguments: ca.SX) -> str:
    """`static void name(const double <argument>[]..., double out[])`, for a column in these symbols."""
    function = ca.Function(name, list(arguments.values()), [ca.densify(output)])
    listed = tuple(named(key, range(symbol.numel())) for key, symbol in arguments.items())
    text = c.source([Routine(name, "", listed, (output.numel(),), Program.of(function))], "")
    return "static " + text[text.index(f"void {name}(") :]


def wrapping(name: str, model: Model) -> str:
    """`static int name(const double given[], double x[])`, as `Model.wrapped`. It returns 0 if x is not finite."""
    turns = "".join(
        f"    if (x[{i}] < {low!r} || x[{i}] >= {high!r}) {{\n"
        f"        const double rest = fmod(x[{i}] - {low!r}, {high - low!r});\n"
        f"        x[{i}] = {low!r} + (rest < 0 ? rest + {high - low!r} : rest);\n    }}\n"
        for i, (low, high) in enumerate(model.window.tolist())
        if model.plant.states[i].periodic
    )
    return f"""static int {name}(const double given[], double x[])
{{
    for (int i = 0; i < {len(model.window)}; ++i) {{
        if (!isfinite(given[i])) return 0;
        x[i] = given[i];
    }}
{turns}    return 1;
}}
"""


def polytope_excess(name: str, polytope: Polytope) -> str:
    """`static double name(const double x[])`, at most 0 inside; NaN for NaN.

    It allows half the round-off that `Polytope.excess` does, so the order of a sum never makes it the more hopeful.
    """
    count, n = polytope.A.shape
    if not count:
        return f"static double {name}(const double x[])\n{{\n    (void)x;\n    return -INFINITY;\n}}\n"
    return f"""{table(f"{name}_rows", np.column_stack([polytope.A, polytope.b]))}
static double {name}(const double x[])
{{
    double worst = -INFINITY;
    for (int r = 0; r < {count}; ++r) {{
        const double *row = {name}_rows + r * {n + 1};
        double sum = 0.0, size = 0.0;
        for (int i = 0; i < {n}; ++i) {{
            sum += row[i] * x[i];
            size += fabs(row[i] * x[i]);
        }}
        /* Far from the window, the sum's own round-off is the larger term. */
        sum += fmax({n * 2.3e-16!r} * size - {polytope.round_off / 2!r}, 0.0) - row[{n}];
        if (isnan(sum)) return NAN;
        if (sum > worst) worst = sum;
    }}
    return worst - {polytope.round_off / 2!r};
}}
"""


def grid_look_up(name: str, *functions: GridFunction) -> str:
    """`static int name(const double x[], double out[])`: each of some functions on one grid, at a finite `x`.

    It returns 1 on the grid. Off it, it returns 0 and gives the values at the nearest point on it.
    """
    axes, periods, n = functions[0].axes, functions[0].periods, len(functions[0].axes)
    counts = [len(axis) for axis in axes]
    nodes = [np.append(axis, axis[0] + period) for axis, period in zip(axes, periods, strict=True)]
    values = np.column_stack([function.values.reshape(-1) for function in functions])
    tables = [
        table(f"{name}_counts", counts, "int"),
        table(f"{name}_strides", np.append(np.cumprod(counts[:0:-1])[::-1], 1), "int"),
        table(f"{name}_periods", periods),
        table(f"{name}_nodes", np.concatenate(nodes)),
        table(
            f"{name}_values", values, "float" if values.dtype == np.float32 and np.isfinite(values).all() else "double"
        ),
    ]
    return f"""{"".join(tables)}
static int {name}(const double x[], double out[])
{{
    long corners[{2 ** sum(count > 1 for count in counts)}] = {{0}};
    double weights[{2 ** sum(count > 1 for count in counts)}] = {{1.0}};
    const double *nodes = {name}_nodes;
    int size = 1, inside = 1;
    for (int axis = 0; axis < {n}; nodes += {name}_counts[axis++] + 1) {{
        const int count = {name}_counts[axis];
        const double period = {name}_periods[axis];
        if (count == 1) continue;
        int cell = 0, end = period > 0 ? count : count - 1;
        double value = x[axis];
        if (!(value >= nodes[0] && value <= nodes[end])) {{
            if (period > 0) value -= period * floor((value - nodes[0]) / period);
            else inside = 0;
            value = fmin(fmax(value, nodes[0]), nodes[end]);
        }}
        while (end - cell > 1) {{
            const int middle = (cell + end) / 2;
            if (value < nodes[middle]) end = middle;
            else cell = middle;
        }}
        const double share = (value - nodes[cell]) / (nodes[end] - nodes[cell]);
        const long below = (long)cell * {name}_strides[axis], above = end == count ? 0 : below + {name}_strides[axis];
        for (int k = 0; k < size; ++k) {{
            corners[size + k] = corners[k] + above;
            weights[size + k] = weights[k] * share;
            corners[k] += below;
            weights[k] -= weights[size + k];
        }}
        size *= 2;
    }}
    for (int j = 0; j < {len(functions)}; ++j) {{
        out[j] = 0.0;
        for (int k = 0; k < size; ++k) out[j] += weights[k] * {name}_values[corners[k] * {len(functions)} + j];
    }}
    return inside;
}}
"""
