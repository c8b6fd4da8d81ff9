"""Numba for the solvers' loops. A loop takes its model as an address, so it is compiled once for all models.

Each also runs as plain Python, as it does under NUMBA_DISABLE_JIT=1.
"""

import ctypes
import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic, overload, register_jitable

internals: Any
try:
    from feasym.codegen import numba_internals as internals
except ImportError, AttributeError:
    internals = None

whole = cast(Callable[[int], int], np.int64)  # given a literal, Numba would compile the callee once more
_TWO, _THREE = (ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * count) for count in (2, 3))


def jit[F: Callable[..., Any]](function: F, **options: Any) -> F:
    """Compile on first use, with IEEE arithmetic and without the GIL, and keep the code on disk."""
    if numba.config.DISABLE_JIT:
        return cast(F, wraps(function)(np.errstate(all="ignore")(function)))
    dispatcher = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)(function)
    if "pipeline_class" not in options and function.__closure__ is None and Path(inspect.getfile(function)).is_file():
        with suppress(AttributeError):
            internals.keep_on_disk(dispatcher)
    return dispatcher


def kernel[F: Callable[..., Any]](function: F, **options: Any) -> F:
    """`jit` for a function that allocates nothing."""
    return jit(function, **options, **(internals.NO_ALLOCATION if internals else {}))


def lean[F: Callable[..., Any]](function: F) -> F:
    """`kernel`, inlined into its callers."""
    return kernel(function, forceinline=True)


def part[F: Callable[..., Any]](function: F) -> F:
    """A `kernel` that only kernels call. It is compiled with them, and Python must never call it."""
    return kernel(function, **(internals.PART if internals else {}))


def inner[F: Callable[..., Any]](function: F) -> F:
    """A part of a `Standalone` loop."""
    return register_jitable(error_model="numpy")(function)


def call(address: int, inputs: Any, outputs: Any) -> None:
    """Run a `point_function` on contiguous float64 arrays."""
    _TWO(int(address))(inputs.ctypes.data, outputs.ctypes.data)


def call_on_records(address: int, work: Any, first: int, second: int, third: int) -> None:
    """Run an `Update` on the records that start at these places of the float64 numbers that `work` points to."""
    _THREE(int(address))(*(work.ctypes.data + 8 * int(place) for place in (first, second, third)))


def records(pointer: Any, count: int) -> Any:
    """The array of records that a `Standalone` loop has been given a pointer to."""
    return pointer


def _invoke(builder: Any, address: Any, pointers: list[Any]) -> None:
    kind = ir.FunctionType(ir.VoidType(), [pointer.type for pointer in pointers])
    builder.call(builder.inttoptr(address, kind.as_pointer()), pointers)


def _on_addresses(_: Any, address: Any, inputs: Any, outputs: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        _invoke(builder, values[0], [builder.inttoptr(value, ir.DoubleType().as_pointer()) for value in values[1:]])
        return context.get_dummy_value()

    return numba.void(numba.intp, numba.uintp, numba.uintp), emit


def _on_places(_: Any, address: Any, work: Any, first: Any, second: Any, third: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        _invoke(builder, values[0], [builder.gep(values[1], [place]) for place in values[2:]])
        return context.get_dummy_value()

    return numba.void(numba.intp, work, *[numba.intp] * 3), emit


def _compiled_call(address: Any, inputs: Any, outputs: Any) -> Any:
    if all(array.dtype == numba.float64 and array.layout == "C" for array in (inputs, outputs)):
        return lambda address, inputs, outputs: _CALL(address, inputs.ctypes.data, outputs.ctypes.data)
    return None


_CALL, _CALL_ON_PLACES = intrinsic(_on_addresses), intrinsic(_on_places)
# LLVM inlines it. Numba's own inliner would then drop stores to the arrays of nested tuples, as dead code.
overload(call, strict=False, jit_options={"forceinline": True, **(internals.NO_ALLOCATION if internals else {})})(
    _compiled_call
)
overload(call_on_records)(
    lambda address, work, first, second, third: (
        lambda address, work, first, second, third: _CALL_ON_PLACES(address, work, first, second, third)
    )
)
overload(records)(lambda pointer, count: lambda pointer, count: numba.carray(pointer, count))
