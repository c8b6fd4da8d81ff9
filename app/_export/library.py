"""A result as a small C library: its header, its source, a check of the compiled code, and a self-test."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from textwrap import indent, wrap
from typing import TYPE_CHECKING

import numpy as np

from feasym._export.printers import braces
from feasym.codegen.program import Program
from feasym.codegen.routine import Argument, Routine, harmless
from feasym.codegen.targets import c
from feasym.solvers.core.arrays import Floats, Ints, describe
from feasym.solvers.core.model import Model
from feasym.symbolic.errors import SolverError
from feasym.symbolic.problem import Problem

if TYPE_CHECKING:
    from feasym.codegen.transpile import Invocation

NOT_COMPILED = (
    "The C was not compiled or run, because no C compiler was found. Build and run selftest.c before you use it."
)
_CASES, _UNCOMPILED_CASES = 16, 200  # in a self-test, for each returned value


@dataclass(frozen=True)
class Cases:
    """What Python gives, one row a case: an array for each argument, the returned value, and the output.

    An output of NaN is not compared. `tolerance` is absolute, and broadcasts against `outputs`.
    """

    given: tuple[Floats, ...]
    returned: Ints
    outputs: Floats
    tolerance: Floats | float = 0.0


@dataclass(frozen=True)
class Entry:
    """The public function `int <stem>_<name>(const double <argument>[]..., double <output>[])`, with this body.

    With no compiler, `emulate()` reads the code's tables in Python: a row a case, the returned value and the output.
    """

    name: str
    summary: str
    arguments: tuple[Argument, ...]
    output: Argument | None
    body: str | Invocation
    cases: Cases
    emulate: Callable[[], Floats] | None = None


@dataclass(frozen=True)
class Library:
    """What a kind's `export` returns to supply its own C. `job` starts the files' names; `code` is all static."""

    problem: Problem
    job: str
    description: str
    code: str
    entries: tuple[Entry, ...]


def sample_states(model: Model, count: int, beyond: bool = True) -> Floats:
    """Columns to check at: over the window; a quarter on its round numbers, where limits lie; a quarter around it."""
    unit = np.random.default_rng(1).uniform(0, 1, (len(model.window), count))
    unit[:, 1::4] = np.round(unit[:, 1::4] * 20) / 20
    if beyond:
        unit[:, 3::4] = 3 * unit[:, 3::4] - 1
    return np.asarray(model.window[:, :1] + np.diff(model.window) * unit)


def fixed_values(problem: Problem, signals: bool = True) -> str:
    """A sentence that lists the numbers built into the code."""
    plant = problem.plant
    values = {name: float(value) for name, value in plant.values.items() if signals or name in plant.parameters}
    return f"Built in: {describe(values, values.values())}." if values else ""


def library_files(library: Library, stem: str, title: str) -> dict[str, str]:
    """The files' texts. Where the code can be compiled, it has first given Python's answer in every case."""
    header = _header(library, stem, title)
    code, bodies = _code(library)
    source = f'/* {harmless(title)} */\n\n#include "{stem}.h"\n\n{code}'
    for entry, body in zip(library.entries, bodies, strict=True):
        source += f"\n{_prototype(entry, stem)}\n{{\n{indent(body.strip(), '    ')}\n}}\n"
    if c.compiler():
        runs = zip(library.entries, _compiled(library, stem, header, source), strict=True)
        reports = [_checked(entry, stem, found, "compiled") for entry, found in runs]
    else:
        reports = [NOT_COMPILED, *(_uncompiled(entry, stem) for entry in library.entries)]
    test = _test(library.entries, stem, _CASES if c.compiler() else _UNCOMPILED_CASES)
    return {f"{stem}.h": header, f"{stem}.c": source, "verification.txt": "\n".join(reports) + "\n", "selftest.c": test}


def _code(library: Library) -> tuple[str, list[str]]:
    """The static code and the entries' bodies. Either all of them are kernels, or none is."""
    if kernels := [entry.body for entry in library.entries if not isinstance(entry.body, str)]:
        from feasym.codegen.transpile import transpile  # it imports Numba, which is slow

        return transpile(*kernels)
    return f"#include <math.h>\n\n{library.code}", [str(entry.body) for entry in library.entries]


def _prototype(entry: Entry, stem: str) -> str:
    listed = [f"const double {a.name}[{a.size}]" for a in entry.arguments]
    listed += [f"double {entry.output.name}[{entry.output.size}]"] if entry.output else []
    return f"int {stem}_{entry.name}({', '.join(listed)})"


def _comment(*paragraphs: str, table: tuple[str, ...] = ()) -> str:
    lines = [line for text in paragraphs for line in wrap(harmless(text), 110)] + [harmless(row) for row in table]
    return "/* " + "\n * ".join(lines) + "\n */"


def _header(library: Library, stem: str, title: str) -> str:
    usage = "C99. It allocates nothing and keeps nothing between calls. Link with -lm, and do not use -ffast-math."
    lines = [_comment(title, library.description, usage), f"#ifndef {stem.upper()}_H", f"#define {stem.upper()}_H", ""]
    lines += ["#ifdef __cplusplus", 'extern "C" {', "#endif", ""]
    for entry in library.entries:
        arrays = filter(None, [*entry.arguments, entry.output])
        table = tuple(f"  {a.name}[{i}]  {name}" for a in arrays for i, name in enumerate(a.captions))
        lines += [_comment(entry.summary, table=table), f"{_prototype(entry, stem)};\n"]
    return "\n".join([*lines, "#ifdef __cplusplus", "}", "#endif", "#endif", ""])


def _compiled(library: Library, stem: str, header: str, source: str) -> list[Floats]:
    """For each entry, a row a case: the returned value, and then the output."""
    routines = []
    for entry in library.entries:
        width = 1 + entry.cases.outputs.shape[1]
        routines.append(Routine(f"checked_{entry.name}", "", entry.arguments, (width,), Program((), (), ())))
        given = ", ".join([a.name for a in entry.arguments] + ["out + 1"] * bool(entry.output))
        source += f"{c.prototype(routines[-1])} {{ out[0] = {stem}_{entry.name}({given}); }}\n"
    runs = c.load(source, routines, (f"{stem}.h", header))
    return [run(list(entry.cases.given)) for entry, run in zip(library.entries, runs, strict=True)]


def _uncompiled(entry: Entry, stem: str) -> str:
    if entry.emulate:
        return _checked(entry, stem, entry.emulate(), "its tables were read in Python")
    return f"{stem}_{entry.name}: not verified. The self-test holds Python's answers to compare it with."


def _checked(entry: Entry, stem: str, found: Floats, how: str) -> str:
    """The entry's report, if it equals Python in every case."""
    cases = entry.cases
    error = np.where(np.isnan(cases.outputs), 0.0, np.abs(found[:, 1:] - cases.outputs))
    wrong = (found[:, 0] != cases.returned) | ~(error <= cases.tolerance).all(1)
    if wrong.any():
        first = int(wrong.argmax())
        raise SolverError(
            f"The C function {stem}_{entry.name} differs from Python in {wrong.sum()} of {len(wrong)} cases, "
            f"such as {', '.join(str(a[first].tolist()) for a in cases.given)}; nothing was written.",
            found[first],
        )
    values, counts = np.unique(cases.returned.astype(int), return_counts=True)
    returned = ", ".join(f"{value} in {count}" for value, count in zip(values, counts, strict=True))
    report = f"{stem}_{entry.name}: {how}, and equal to Python in {len(wrong)} cases (it returned {returned})."
    if entry.output:
        report += f" The largest difference in an output is {error.max(initial=0.0):.3g}."
    return report


def _test(entries: Sequence[Entry], stem: str, most: int) -> str:
    lines = [f"/* cc -std=c99 selftest.c {stem}.c -lm -o selftest && ./selftest */"]
    lines += [f'#include <math.h>\n#include <stdio.h>\n#include "{stem}.h"', _TEST_START]
    if sizes := [len(entry.output.entries) for entry in entries if entry.output]:
        lines.append(f"    double out[{max(sizes)}];")
    for entry in entries:
        cases = entry.cases
        allowed = np.broadcast_to(cases.tolerance, cases.outputs.shape)
        for value in np.unique(cases.returned):
            those = np.flatnonzero(cases.returned == value)
            for k in those[:: -(-len(those) // most)]:
                given = [f"(const double[]){braces(a[k])}" for a in cases.given] + ["out"] * bool(entry.output)
                tests = [f"{stem}_{entry.name}({', '.join(given)}) == {int(value)}"]
                tests += [
                    f"fabs(out[{i}] - {c.C99.number(right)}) <= {c.C99.number(allowed[k, i])}"
                    for i, right in enumerate(cases.outputs[k])
                    if not np.isnan(right)
                ]
                lines.append(f"    check({' && '.join(tests)}, __LINE__);")
    return "\n".join([*lines, _TEST_END])


_TEST_START = r"""
static int failed;

static void check(int right, int line)
{
    failed |= !right;
    if (!right) printf("the case on line %d fails\n", line);
}

int main(void)
{"""
_TEST_END = r"""    puts(failed ? "FAILED" : "passed");
    return failed;
}
"""
