"""A Numba pipeline that stops at LLVM's IR.

Numba optimises each function and makes machine code of it, with all that it calls, and then again inside each caller.
For a function that only compiled code calls, that is most of the time, and all wasted.
"""

from typing import Any

from numba.core import codegen, compiler


class Unbuilt(compiler.Compiler):  # type: ignore[misc]
    def __init__(self, typing: Any, target: Any, _: Any, *rest: Any) -> None:
        super().__init__(typing, target, _Library(target.codegen(), "unbuilt"), *rest)


class _Library(codegen.JITCodeLibrary):  # type: ignore[misc]
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    @property
    def codegen(self) -> Any:
        return _WithoutEnvironment(self._codegen)


class _WithoutEnvironment:
    """With no machine code, there is no place for the pointer to a function's Python objects. Kernels have none."""

    def __init__(self, wrapped: Any) -> None:
        self._wrapped = wrapped

    def __getattr__(self, name: str) -> Any:
        return getattr(self._wrapped, name)

    def set_env(self, *_: Any) -> None:
        pass
