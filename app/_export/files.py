"""The C header and the self-tests."""

from collections.abc import Iterator
from typing import Any

from feasym.codegen.routine import Routine, harmless
from feasym.codegen.specification import Specification
from feasym.codegen.targets.c import C99, prototype
from feasym.codegen.verification.report import Report

_POINTS = 8


def header(stem: str, title: str, routines: list[Routine]) -> str:
    lines = [f"/* {harmless(title)}", " * Results are row by row, and must not overlap an argument. Link with -lm."]
    arguments = {a.name: a for routine in routines for a in routine.arguments}.values()
    lines += [f" *   {a.name}[{i}]  {entry}" for a in arguments for i, entry in enumerate(a.captions)]
    lines += [" */", f"#ifndef {stem.upper()}_H", f"#define {stem.upper()}_H", "", "#include <math.h>", ""]
    lines += [f"#define {stem.upper()}_{a.name.upper()} {_braces(a.default)}\n" for a in arguments if a.default]
    lines += ["#ifdef __cplusplus", 'extern "C" {', "#endif", ""]
    lines += [f"/* {harmless(r.summary)} Shape: {r.shape}. */\n{prototype(r)};\n" for r in routines]
    return "\n".join([*lines, "#ifdef __cplusplus", "}", "#endif", "#endif", ""])


def c_test(stem: str, wanted: list[Specification], reports: list[Report]) -> str:
    lines = [
        f"/* cc -std=c99 selftest.c {stem}.c -lm -o selftest && ./selftest */",
        f'#include <stdio.h>\n#include "{stem}.h"\n\nstatic int failures;\n',
        "static void compare(const char *name, int n, const double *out, const double *right, const double *allowed)",
        "{",
        "    for (int i = 0; i < n; ++i)",
        "        if (!isinf(allowed[i]) && !(fabs(out[i] - right[i]) <= allowed[i])) {",
        '            printf("%s[%d] is %.17g, not %.17g\\n", name, i, out[i], right[i]);',
        "            ++failures;\n        }\n}\n\nint main(void)\n{",
        f"    static double out[{max(len(s.kept) for s in wanted)}];",
    ]
    for name, given, right, allowed in _cases(wanted, reports):
        listed = ", ".join(f"(const double[]){_braces(a)}" if isinstance(a, list) else repr(a) for a in given)
        tables = ", ".join(f"(const double[]){_braces(table)}" for table in (right, allowed))
        lines += [f"    {name}({listed}, out);", f'    compare("{name}", {len(right)}, out, {tables});']
    return "\n".join([*lines, '    puts(failures ? "FAILED" : "passed");', "    return failures != 0;\n}\n"])


def python_test(stem: str, wanted: list[Specification], reports: list[Report]) -> str:
    cases = "".join(f"    {case!r},\n" for case in _cases(wanted, reports))
    return f'''"""Compares {stem}.py with high-precision values. Run it with: python selftest.py"""

from math import inf

import numpy as np

import {stem}

# The function, its arguments, the right values and their tolerances.
CASES = [
{cases}]

for name, arguments, right, allowed in CASES:
    values = np.array(getattr({stem}, name)(*arguments)).ravel()
    if not np.all((abs(values - right) <= allowed) | np.equal(allowed, inf)):
        raise SystemExit(f"FAILED: {{name}} at {{arguments}} is {{values}}, not {{right}}")
print("passed")
'''


def _cases(wanted: list[Specification], reports: list[Report]) -> Iterator[tuple[str, list[Any], Any, Any]]:
    for s, report in zip(wanted, reports, strict=True):
        samples, arrays = report.samples, s.split(report.samples.points)
        for i in range(0, len(samples.points), len(samples.points) // _POINTS):
            given = [(v[i, 0] if a.scalar else v[i]).tolist() for a, v in zip(s.arguments, arrays, strict=True)]
            yield s.name, given, samples.references[i].tolist(), samples.tolerances[i].tolist()


def _braces(values: Any) -> str:
    return "{" + ", ".join(map(C99.number, values)) + "}"
