"""A Numba loop kept as plain machine code. Once it is cached, running it needs no Numba, which is slow to start."""

import ctypes
import math
import threading
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numpy as np

from feasym.codegen import cache
from feasym.codegen.llvm.engine import address_of, host, target_machine

_FIRST_BYTE = ctypes.c_char.from_buffer  # several times quicker than `array.ctypes`


class Standalone:
    """`name` is "module:function", a plain function of pointers to these `dtypes`, which calls `inner` kernels.

    `sources` are the files that its code and constants come from.
    """

    def __init__(self, name: str, dtypes: Sequence[Any], sources: Iterable[Path]) -> None:
        self._name, self._dtypes = name, [np.dtype(each) for each in dtypes]
        digest = cache.digest_of([*sources, Path(__file__), Path(__file__).with_name("jit.py")])
        self.key = cache.key_of(name, digest, llvmlite.__version__, *host())
        self._entry: Callable[..., None] | None = None
        self._lock = threading.Lock()

    def bind(self, *first: Any) -> Callable[..., None]:
        """The function with its first arrays given. The others are contiguous, writable and not empty."""
        with self._lock:
            entry = self._entry = self._entry or self._load()
        if isinstance(entry, partial):
            return partial(entry, *first)
        addresses = [array.ctypes.data for array in first]
        return lambda *rest, alive=first: entry(*addresses, *map(ctypes.addressof, map(_FIRST_BYTE, rest)))

    def _load(self) -> Callable[..., None]:
        kind = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(self._dtypes))
        if (stored := cache.read(self.key)) is not None:
            return kind(address_of(stored.decode(), "entry"))
        import numba

        function = resolve_name(self._name)
        if numba.config.DISABLE_JIT:
            return partial(_interpreted, function)
        signature = numba.void(*(numba.types.CPointer(numba.from_dtype(each)) for each in self._dtypes))
        self._compiled = compiled = numba.cfunc(signature, error_model="numpy")(function)
        if source := _self_contained(compiled.inspect_llvm(), compiled.native_name):
            cache.write(self.key, source.encode())
        return kind(compiled.address)


def _interpreted(function: Callable[..., None], *arrays: Any) -> None:
    with np.errstate(all="ignore"):
        function(*(array.view(np.recarray) if array.dtype.names else array.reshape(-1) for array in arrays))


def _self_contained(source: str, name: str) -> str:
    """The IR with only the function `name` left public, as `entry`; or "" if it needs Numba's own routines."""
    with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
        for function in module.functions:
            if function.name == name:
                function.name = "entry"
            elif not function.is_declaration:
                function.linkage = "internal"
        passes = llvm.create_pass_builder(target_machine(2), llvm.create_pipeline_tuning_options(speed_level=2))
        passes.getModulePassManager().run(module, passes)
        needs = [function.name for function in module.functions if function.is_declaration]
        return str(module) if all(need.startswith("llvm.") or hasattr(math, need) for need in needs) else ""
