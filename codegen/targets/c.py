"""A graph as C99 that allocates nothing and needs only libm."""

import ctypes
import math
import os
import shlex
import shutil
import subprocess
import tempfile
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from feasym.codegen.listing import Language, statements
from feasym.codegen.program import INPUT
from feasym.codegen.routine import Floats, Routine, Rows, harmless
from feasym.symbolic.errors import ModelError, shorten

C99 = Language(attrgetter("c"), "const double {name} = {value};", "out[{entry}] = {value};", "INFINITY", "NAN")
_FLAGS = ("-std=c99", "-ffp-contract=off", "-fno-math-errno", "-fPIC", "-shared")
_LARGEST_OPTIMISED = 20_000  # a compiler's optimiser takes minutes on longer functions


def source(routines: list[Routine], title: str, header: str = "") -> str:
    includes = f'#include "{header}"\n\n' * bool(header) + "#include <math.h>\n"
    return "\n".join([f"/* {harmless(title)} */\n\n{includes}", *map(definition, routines)])


def prototype(routine: Routine) -> str:
    listed = [f"double {a.name}" if a.scalar else _array(f"const double {a.name}", a.size) for a in routine.arguments]
    return f"void {routine.name}({', '.join([*listed, _array('double out', math.prod(routine.shape))])})"


def compiler() -> list[str] | None:
    """The command in the variable CC, or else `cc`; None where that program is not found."""
    command = shlex.split(os.environ.get("CC", "")) or ["cc"]
    return command if shutil.which(command[0]) else None


def load(text: str, routines: list[Routine], header: tuple[str, str] | None = None) -> list[Rows]:
    """Compile the source, with a loop over points around each function. `header` is a file's name and text."""
    if (program := compiler()) is None:
        raise ModelError(
            f'the "c" target needs a C compiler, and "{shorten(os.environ.get("CC") or "cc")}" was not found; '
            "install one, name it in the variable CC, or choose another target."
        )
    level = "-O2" if max(len(routine.program.instructions) for routine in routines) < _LARGEST_OPTIMISED else "-O0"
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        for name, content in [("code.c", "\n".join([text, *map(_loop, routines)])), *filter(None, [header])]:
            Path(folder, name).write_text(content, encoding="utf-8")
        command = [*program, *_FLAGS, level, "code.c", "-o", "code.so", "-lm"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        if done.returncode:
            raise ModelError(f"the C compiler failed ({shorten(done.stderr, 200)}); name a working one in CC.")
        library = ctypes.CDLL(str(Path(folder, "code.so")))
    return [_rows(library[f"rows_of_{routine.name}"], math.prod(routine.shape)) for routine in routines]


def _array(declaration: str, size: int | None) -> str:
    return f"{declaration}[{size or ''}]"


def definition(routine: Routine) -> str:
    arguments = routine.arguments
    used = {value[0] for code, _, value in routine.program.instructions if code == INPUT}
    lines = [f"(void){argument.name};" for index, argument in enumerate(arguments) if index not in used]
    lines += [] if routine.program.results else ["(void)out;"]
    lines += statements(routine.program, C99, lambda a, i: arguments[a].name + f"[{i}]" * (not arguments[a].scalar))
    return "\n".join([prototype(routine), "{", *(f"    {line}" for line in lines), "}\n"])


def _loop(routine: Routine) -> str:
    given = [f"in[{k}][i]" if a.scalar else f"in[{k}] + i * {a.size}" for k, a in enumerate(routine.arguments)]
    call = f"{routine.name}({', '.join(given)}, out + i * {math.prod(routine.shape)});"
    head = f"void rows_of_{routine.name}(long long count, const double **in, double *out)"
    return f"{head} {{ for (long long i = 0; i < count; ++i) {call} }}\n"


def _rows(loop: Any, width: int) -> Rows:
    loop.argtypes, loop.restype = (ctypes.c_longlong, ctypes.c_void_p, ctypes.c_void_p), None

    def evaluate(arrays: list[Floats]) -> Floats:
        arrays = [np.require(array, requirements=["C", "A"]) for array in arrays]
        out, pointers = np.empty((len(arrays[0]), width)), np.array([a.ctypes.data for a in arrays], np.uintp)
        loop(len(out), pointers.ctypes.data, out.ctypes.data)
        return out

    return evaluate
