"""The private parts of Numba that repay their use. Where a release has changed them, `jit` does without."""

import inspect
import pickle
import sys
from contextlib import suppress
from functools import cache as memoised
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numba
from numba.core import caching, codegen, compiler, cpu, serialize
from numba.extending import is_jitted

from feasym.codegen import cache

# Counting references can cost more than a small function does.
NO_ALLOCATION = {name: value for name, value in [("_nrt", False)] if hasattr(cpu.CPUTargetOptions, name)}


class _LinkedOnly(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Numba optimises each function with all that it calls, and makes machine code of it. A part needs neither."""

    @property
    def codegen(self) -> Any:
        return SimpleNamespace(set_env=lambda *_: None) if self._finalized else self._codegen

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, _: str) -> int:
        self._ensure_finalized()
        return 0


class _PartCompiler(compiler.Compiler):  # type: ignore[misc]
    def define_pipelines(self) -> Any:
        self.state.library = _LinkedOnly(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
        return super().define_pipelines()


PART = {"pipeline_class": _PartCompiler, "no_cpython_wrapper": True}


def keep_on_disk(dispatcher: Any) -> None:
    if not isinstance(dispatcher._cache, caching.NullCache):
        raise AttributeError("Numba keeps its cache elsewhere")
    dispatcher._cache = _Cache(dispatcher.py_func)


class _Cache(caching.NullCache):  # type: ignore[misc]
    """Numba's own cache fails with no writable folder or a cut-off file, and misses changes in other modules."""

    def __init__(self, function: Any) -> None:
        self._function = function

    def load_overload(self, signature: Any, context: Any, *_: Any) -> Any:
        with suppress(Exception):  # then it is compiled afresh
            context.refresh()
            if (stored := cache.read(self._key(signature, context))) is not None:
                return compiler.CompileResult._rebuild(context, *pickle.loads(stored))  # noqa: S301 (our machine code)
        return None

    def save_overload(self, signature: Any, compiled: Any, *_: Any) -> None:
        with suppress(Exception):
            if not (compiled.lifted or compiled.library.has_dynamic_globals):
                cache.write(self._key(signature, compiled.target_context), serialize.dumps(compiled._reduce()))

    def _key(self, signature: Any, context: Any) -> str:
        function = self._function
        machine = (numba.__version__, sys.version, context.codegen().magic_tuple(), numba.config.BOUNDSCHECK)
        name = (function.__module__, function.__qualname__, function.__code__.co_firstlineno)
        return cache.key_of(machine, name, signature, _OWN_DIGEST, _ingredients(function))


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


_OWN_DIGEST = cache.digest_of([Path(__file__), Path(__file__).with_name("jit.py")])
