"""A Numba loop kept as plain machine code. Once it is cached, running it needs no Numba, which is slow to start."""

import ctypes
import struct
import threading
from array import array
from collections.abc import Callable, Iterable
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numpy as np

from feasym.codegen import cache
from feasym.codegen.llvm.engine import address_of, host, target_machine

_ENTRY = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)


class Standalone:
    """`name` is "module:function", a plain function that calls `inner` kernels and returns nothing.

    It is compiled for the types of the first call. `sources` are the files that its code and constants come from.
    """

    def __init__(self, name: str, sources: Iterable[Path]) -> None:
        compiler = (Path(__file__).with_name(f"{module}.py") for module in ("jit", "standalone", "unbuilt"))
        self._name, self._sources = name, sorted([*sources, *compiler])
        self._entry: Any = None
        self._lock = threading.Lock()

    def bind(self, *first: Any) -> Callable[..., None]:
        """The function with its first arguments given. Their arrays may change, but only in place."""
        fixed = _slots(first)

        def run(*rest: Any) -> None:
            table = array("q", fixed + _slots(rest))
            if (self._entry or self._load(first + rest, len(table)))(table.buffer_info()[0]):
                raise RuntimeError(f"{self._name} failed")

        return run

    def _load(self, arguments: tuple[Any, ...], slots: int) -> Any:
        with self._lock:
            if self._entry is None:
                texts = [path.read_bytes() for path in self._sources]
                key = cache.key_of(self._name, slots, llvmlite.__version__, *host(), *texts)
                if (source := cache.read(key)) is None:
                    cache.write(key, source := _compile(resolve_name(self._name), arguments, slots).encode())
                self._entry = _ENTRY(address_of(source.decode(), "entry"))
            return self._entry


def _slots(values: Iterable[Any]) -> list[int]:
    """The values as Numba passes them between compiled functions, 64 bits each."""
    slots: list[int] = []
    for value in values:
        if isinstance(value, np.ndarray):
            if not value.flags.c_contiguous:
                raise ValueError("compiled loops take contiguous arrays")
            slots += [0, 0, value.size, value.itemsize, value.ctypes.data, *value.shape, *value.strides]
        elif isinstance(value, tuple):
            slots += _slots(value)
        else:
            slots.append(struct.unpack("q", struct.pack("d", value))[0] if isinstance(value, float) else int(value))
    return slots


def _compile(function: Callable[..., None], arguments: tuple[Any, ...], slots: int) -> str:
    """The function's optimised IR, with an `entry` that reads its arguments from a table."""
    import numba

    from feasym.codegen.jit import inner

    dispatcher: Any = inner(function)
    dispatcher.compile(tuple(map(numba.typeof, arguments)))
    (compiled,) = dispatcher.overloads.values()
    source, name = compiled.library.get_llvm_str(), compiled.fndesc.mangled_name
    with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
        kinds = [str(argument.type) for argument in module.get_function(name).arguments][2:]  # after result and error
    if len(kinds) != slots:
        raise RuntimeError(f"Numba {numba.__version__} passes arguments in a way that feasym does not know")
    loads = "".join(
        f"  %at{i} = getelementptr i64, ptr %table, i64 {i}\n  %v{i} = load {kind}, ptr %at{i}\n"
        for i, kind in enumerate(kinds)
    )
    passed = ", ".join(f"{kind} %v{i}" for i, kind in enumerate(kinds))
    return _optimised(
        f"{source}\ndefine i32 @entry(ptr %table) {{\n  %result = alloca ptr\n  %error = alloca ptr\n{loads}"
        f'  %status = call i32 @"{name}"(ptr %result, ptr %error, {passed})\n'
        "  %failed = icmp sgt i32 %status, 0\n  %code = zext i1 %failed to i32\n  ret i32 %code\n}\n"
    )


def _optimised(source: str) -> str:
    """As one program. With all but `entry` private, the hundreds of arguments that a function never reads can go."""
    with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
        for function in module.functions:
            if not function.is_declaration and function.name != "entry":
                function.linkage = "internal"
        # The loops are so short that unrolling or vectorising them costs time, both here and when they run.
        tuning = llvm.create_pipeline_tuning_options(speed_level=3)
        tuning.loop_unrolling = tuning.loop_vectorization = False
        passes = llvm.create_pass_builder(target_machine(3), tuning)
        passes.getModulePassManager().run(module, passes)
        return str(module)
