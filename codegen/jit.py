"""Numba for the solvers' loops. A loop takes its model as an address, so it is compiled once for all models."""

import inspect
import pickle
import sys
from collections.abc import Callable
from functools import cache as memoised
from pathlib import Path
from typing import Any, TypeVar

import numba
from llvmlite import ir
from numba.core import caching, compiler, serialize, types
from numba.extending import intrinsic, is_jitted

from feasym.codegen import cache
from feasym.codegen.unbuilt import Unbuilt

F = TypeVar("F", bound=Callable[..., Any])


def jit(function: F) -> F:
    """Compile on first use, with IEEE arithmetic and without the GIL, and keep the code on disk."""
    dispatcher = numba.njit(nogil=True, error_model="numpy")(function)
    if function.__closure__ is None and Path(inspect.getfile(function)).is_file():
        dispatcher._cache = _Cache(function)
    return dispatcher


def kernel(function: F) -> F:
    """`jit` for a function that allocates nothing. Counting references can cost more than a small function does."""
    dispatcher: Any = jit(function)
    dispatcher.targetoptions.update(_nrt=False, no_cfunc_wrapper=True)
    return dispatcher


def inner(function: F) -> F:
    """`kernel` for a function that only compiled code calls, and whose sums may be taken in any order.

    It becomes machine code, and is cached, only as a part of its callers.
    """
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "fastmath": {"reassoc", "contract"}}
    return numba.njit(_nrt=False, error_model="numpy", pipeline_class=Unbuilt, **options)(function)


def lean(function: F) -> F:
    """`kernel`, inlined into its callers."""
    dispatcher: Any = kernel(function)
    dispatcher.targetoptions["forceinline"] = True
    return dispatcher


def _call(_: Any, address: Any, inputs: Any, outputs: Any) -> Any:
    """call(address, inputs, outputs) runs a `point_function` on contiguous float64 arrays, in jitted code."""
    contiguous = (
        isinstance(a, types.Array) and a.dtype == types.float64 and a.layout == "C" for a in (inputs, outputs)
    )
    if not (isinstance(address, types.Integer) and all(contiguous)):
        return None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = [context.make_array(signature.args[i])(context, builder, values[i]).data for i in (1, 2)]
        kind = ir.FunctionType(ir.VoidType(), [pointer.type for pointer in data])
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), data)
        return context.get_dummy_value()

    return types.void(types.intp, inputs, outputs), emit


call: Callable[[int, Any, Any], None] = intrinsic(_call)


class _Cache(caching.NullCache):  # type: ignore[misc]
    """Numba's own cache fails with no writable folder or a cut-off file, and misses changes in other modules."""

    def __init__(self, function: Any) -> None:
        self._function = function

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        if (stored := cache.read(self._key(signature, context))) is None:
            return None
        return compiler.CompileResult._rebuild(context, *pickle.loads(stored))  # noqa: S301 (our own machine code)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if not (compiled.lifted or compiled.library.has_dynamic_globals):
            cache.write(self._key(signature, compiled.target_context), serialize.dumps(compiled._reduce()))

    def _key(self, signature: Any, context: Any) -> str:
        function = self._function
        machine = (numba.__version__, sys.version, context.codegen().magic_tuple(), numba.config.BOUNDSCHECK)
        name = (function.__module__, function.__qualname__, function.__code__.co_firstlineno)
        return cache.key_of(
            machine, name, signature, _digest(__file__), _digest(inspect.getfile(Unbuilt)), _ingredients(function)
        )


def _ingredients(function: Any) -> list[str]:
    """The source files and constants that the function, and those it calls, are compiled from."""
    found, reached = set(), [function]
    for current in reached:
        found.add(_digest(inspect.getfile(current)))
        names = current.__code__.co_names
        scopes = [current.__globals__]
        scopes += [vars(module) for name in names if inspect.ismodule(module := scopes[0].get(name))]
        for name, value in ((name, scope.get(name)) for scope in scopes for name in names):
            if is_jitted(value) and value.py_func not in reached:
                reached.append(value.py_func)
            elif isinstance(value, int | float | tuple):
                found.add(f"{name}={value!r}")
    return sorted(found)


@memoised
def _digest(path: str) -> str:
    return cache.key_of(Path(path).read_bytes())
