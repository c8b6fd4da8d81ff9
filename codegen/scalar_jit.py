"""Numba for loops that allocate nothing."""

from typing import Any

from feasym.codegen.jit import F, jit


def kernel(function: F) -> F:
    """`jit` without reference counting, which costs more than a small function that is handed many arrays."""
    dispatcher: Any = jit(function)
    dispatcher.targetoptions["_nrt"] = False
    return dispatcher
