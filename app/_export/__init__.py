"""Stand-alone source files, with their verification report and a self-test."""

import re
from pathlib import Path
from typing import Any

from feasym._export import files
from feasym._export.functions import of_problem, of_result
from feasym._files import atomic
from feasym._kinds import handler
from feasym.codegen.targets import c, casadi, numpy
from feasym.codegen.verification.check import Verifier
from feasym.symbolic.errors import choice, located
from feasym.symbolic.problem import Problem


def export(subject: Any, folder: str | Path, *, target: str = "numpy") -> list[Path]:
    """Write a problem's or a result's functions. Nothing is written until all of them are verified."""
    with located("target"):
        target = choice(target, ("numpy", "casadi", "c"))
    problem, more = (subject, None) if isinstance(subject, Problem) else handler(subject, "export")(subject)
    title = f"{problem.name or 'A model'}, exported by feasym."
    stem = "_".join(["model", *re.findall(r"[a-z0-9]+", problem.name.lower()[:40])])
    prefix = f"{stem}_" if target == "c" else ""
    wanted = list(of_problem(problem, prefix) if more is None else of_result(problem, more, prefix))
    routines = [specification.routine for specification in wanted]
    if target == "c":
        header = (f"{stem}.h", files.header(stem, title, routines))
        texts = dict([header, (f"{stem}.c", c.source(routines, title, header[0]))])
        loaded: Any = c.load(texts[f"{stem}.c"], routines, header)
    else:
        module = numpy if target == "numpy" else casadi
        texts = {f"{stem}.py": module.source(routines, title)}
        loaded = module.load(texts[f"{stem}.py"], routines)
    reports = [Verifier(s).check(rows, target) for s, rows in zip(wanted, loaded, strict=True)]
    texts["verification.txt"] = "\n\n".join(report.text() for report in reports) + "\n"
    test = files.c_test if target == "c" else files.python_test
    texts["selftest.c" if target == "c" else "selftest.py"] = test(stem, wanted, reports)
    for name, text in texts.items():
        with atomic(Path(folder, name)) as file:
            file.write(text.encode())
    return [Path(folder, name) for name in texts]
