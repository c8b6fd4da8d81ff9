"""Stand-alone source files, with their verification report and a self-test.

A kind's `export` gives either a problem and formulas, for every target, or a `Library` of its own C.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from feasym._export import files
from feasym._export.functions import of_problem, of_result
from feasym._export.library import NOT_COMPILED, Library, library_files
from feasym._files import atomic
from feasym._storage.kinds import handler
from feasym.codegen.targets import c, casadi, numpy
from feasym.codegen.verification.check import Verifier
from feasym.solvers.loop.setup import Configured
from feasym.symbolic.errors import ModelError, choice, located
from feasym.symbolic.plant import Plant
from feasym.symbolic.problem import Problem


def export(subject: Any, folder: str | Path, *, target: str | None = None) -> list[Path]:
    """Write a problem's functions, a controller or a result. Nothing is written if a check fails.

    target: "numpy", "casadi" or "c"; by default the first of these that the subject has.
    Without a C compiler, C is written uncompiled, and `verification.txt` says what was checked.
    """
    with located("target"):
        target = None if target is None else choice(target, ("numpy", "casadi", "c"))
    contents = _contents(subject, target)
    for name, content in contents.items():
        with atomic(Path(folder, name)) as file:
            file.write(content.encode() if isinstance(content, str) else content)
    return [Path(folder, name) for name in contents]


def verdict(folder: Path) -> list[str]:
    """The opening lines of an export's verification report."""
    return (folder / "verification.txt").read_text(encoding="utf-8").partition("\n\n")[0].splitlines()


def _contents(subject: Any, target: str | None) -> Mapping[str, str | bytes]:
    if isinstance(subject, Plant | Problem):
        return _formula_files(Problem(subject) if isinstance(subject, Plant) else subject, None, target or "numpy")
    if isinstance(subject, Configured):
        from feasym._export import mpc  # it imports SciPy, which is slow

        if target == "numpy":
            raise ModelError('target: an MPC is exported as "casadi" or as "c", not as "numpy"; give one of those.')
        if target != "c":
            return mpc.function_files(subject.setup, *_names(subject.setup.problem, "mpc"))
        found = mpc.explicit_library(subject.setup)
    else:
        found = handler(subject, "export")(subject)
    if not isinstance(found, Library):
        return _formula_files(found[0], found[1], target or "numpy")
    if target not in (None, "c"):
        raise ModelError(f'target: this result is exported only as C, not as "{target}"; give "c".')
    return library_files(found, *_names(found.problem, found.job))


def _names(problem: Problem, job: str) -> tuple[str, str]:
    """The stem of the files and functions, and the title."""
    stem = "_".join([job, *re.findall(r"[a-z0-9]+", problem.name.lower()[:40])])
    return stem, f"{problem.name or 'A model'}, exported by feasym."


def _formula_files(problem: Problem, more: Mapping[str, Any] | None, target: str) -> dict[str, str]:
    stem, title = _names(problem, "model")
    prefix = f"{stem}_" if target == "c" else ""
    wanted = list(of_problem(problem, prefix) if more is None else of_result(problem, more, prefix))
    routines = [specification.routine for specification in wanted]
    opening = "Every function is verified against high-precision values."
    if target == "c":
        header = (f"{stem}.h", files.header(stem, title, routines))
        texts = dict([header, (f"{stem}.c", c.source(routines, title, header[0]))])
        if c.compiler():
            checked, loaded = target, c.load(texts[f"{stem}.c"], routines, header)
        else:
            checked, loaded = "numpy", numpy.load(numpy.source(routines, title, readable=True), routines)
            opening = f"{NOT_COMPILED}\nThe instructions that the C is printed from are verified, run with NumPy."
    elif target == "numpy":
        texts = {f"{stem}.py": numpy.source(routines, title, readable=True)}
        checked, loaded = target, numpy.load(texts[f"{stem}.py"], routines)
    else:
        texts = {f"{stem}.py": casadi.source(routines, title)}
        checked, loaded = target, [*casadi.load(texts[f"{stem}.py"], routines)]
    reports = [Verifier(s).check(rows, checked) for s, rows in zip(wanted, loaded, strict=True)]
    texts["verification.txt"] = "\n\n".join([opening, *(report.text() for report in reports)]) + "\n"
    test = files.c_test if target == "c" else files.python_test
    texts["selftest.c" if target == "c" else "selftest.py"] = test(stem, wanted, reports)
    return texts
