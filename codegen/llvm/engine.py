"""IR to machine code for this processor."""

import threading
from collections.abc import Callable, Iterable
from functools import cache as memoised
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from feasym.codegen import cache

_HERE = Path(__file__).parent
_PRINTERS = cache.digest_of([*_HERE.glob("*.py"), _HERE.with_name("program.py"), _HERE.with_name("operations.py")])
_LOCK = threading.Lock()
_ENGINES: dict[str, Any] = {}  # never emptied, since callers keep bare addresses


def address_of(source: str, name: str) -> int:
    """Where a function of this IR module lies. It stays there for the life of the process."""
    return address_of_keyed((source,), lambda: source, name)


def address_of_keyed(parts: Iterable[object], source: Callable[[], str], name: str) -> int:
    """The same for IR that is printed from `parts` alone, and only if its machine code is not at hand."""
    key = cache.key_of(llvmlite.__version__, *host(), _PRINTERS, *parts)
    with _LOCK:
        if key not in _ENGINES:
            _ENGINES[key] = _load(source, key)
        return _ENGINES[key].get_function_address(name)


def vector_width() -> int:
    """How many doubles a vector register holds."""
    features = host()[2].split(",")
    return 8 if "+avx512f" in features else 4 if "+avx" in features else 2


@memoised
def host() -> tuple[str, str, str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def target_machine(effort: int) -> Any:
    triple, cpu, features = host()
    return llvm.Target.from_triple(triple).create_target_machine(cpu, features, opt=effort, jit=True)


def _load(source: Callable[[], str], key: str) -> Any:
    triple, machine = host()[0], target_machine(1)
    if (code := cache.read(key)) is None:
        # The graph has no repeated or dead instruction, so the optimiser's passes would find nothing to do.
        with llvm.create_context() as context, llvm.parse_assembly(source(), context) as module:
            module.triple, module.data_layout = triple, str(machine.target_data)
            module.verify()
            code = machine.emit_object(module)
        cache.write(key, code)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine
