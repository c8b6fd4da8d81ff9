"""A graph as machine code, compiled in this process."""

import ctypes
import os
import sys
from array import array
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from typing import Any

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from feasym.codegen.cache import key_of
from feasym.codegen.cores import usable_cores
from feasym.codegen.llvm.body import Body
from feasym.codegen.llvm.engine import address_of, vector_width
from feasym.codegen.llvm.lanes import Lanes
from feasym.codegen.llvm.libm import LibmBody
from feasym.codegen.llvm.runtime import Call, Job, Kernel, runtime
from feasym.codegen.program import Program
from feasym.codegen.routine import Floats
from feasym.codegen.targets.memory import LINE, aligned

_POINT = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)
_RUN = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_NEW_FUNCTION = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
_METH_FASTCALL = 0x80
_WORK_FOR_A_THREAD = 1_500_000  # operations on points that repay waking a thread
_LARGE = 2**20  # results of so many numbers would not stay in the processor's caches


@dataclass(frozen=True)
class PointFunction:
    """`address` is a `void(const double *in, double *out)` that any thread may call until the process ends.

    `in` holds all the inputs end to end, and `out` all the outputs' non-zeros, column by column. They must not overlap.
    """

    address: int
    inputs: int
    outputs: int

    def __call__(self, inputs: ArrayLike) -> Floats:
        given, out = np.ascontiguousarray(inputs, float).reshape(self.inputs), np.empty(self.outputs)
        _POINT(self.address)(given.ctypes.data, out.ctypes.data)
        return out


_POINT_FUNCTIONS: dict[tuple[str, bool], PointFunction] = {}
_PROGRAMS: dict[int, Program] = {}


def point_function(function: ca.Function, libm: bool = False) -> PointFunction:
    """With `libm` it is slower, but rounds as its C does: a search can turn one bit into another answer."""
    key = key_of(function.serialize()), libm
    if key not in _POINT_FUNCTIONS:
        program = Program.of(function)
        address = address_of((LibmBody if libm else Body)(program, Lanes(1)).source, "body")
        _POINT_FUNCTIONS[key] = PointFunction(address, sum(program.sizes), len(program.results))
        _PROGRAMS[address] = program
    return _POINT_FUNCTIONS[key]


def program_at(address: int) -> Program | None:
    """What `point_function` has compiled there."""
    return _PROGRAMS.get(address)


def column_kernel(function: ca.Function) -> Callable[..., Floats]:
    """As the NumPy target's `column_kernel`, for batches large enough to repay a compile."""
    return Vectorised(Program.of(function)).columns


class Vectorised:
    """A program run on several points at once in vector registers, and on several cores.

    One point goes through the same machine code as a batch, so it gives the same bits.
    """

    def __init__(self, program: Program, width: int | None = None) -> None:
        self._lanes = Lanes(width or vector_width())
        body = Body(program, self._lanes)
        self.source = body.source
        self._kernel = Kernel(address_of(body.source, "body"), sum(program.sizes), len(program.results), body.spare)
        self._run = _RUN(address_of(runtime(self._lanes), "run"))
        self._sizes = program.sizes
        self._work = len(program.instructions) + 4 * (self._kernel.inputs + self._kernel.outputs) + 20

    def __call__(self, arrays: list[Floats]) -> Floats:
        """With a row a point. The arrays are read where they lie, and the result lies one output after another."""
        count = len(arrays[0])
        large = count * self._kernel.outputs >= _LARGE
        return self._fill(count, count + -count % LINE * large, arrays).T

    def columns(self, *arguments: Floats) -> Floats:
        count = arguments[0].shape[1]
        return self._fill(count, count, [np.asarray(given, float).T for given in arguments])

    def entry(self, sizes: Sequence[int | None], shape: tuple[int, ...]) -> Callable[..., Any]:
        """A built-in function for one point. It returns the class `np.ndarray` for any other arguments."""
        make, recipe = (np.empty, id(_RECIPES.setdefault(shape, (shape,)))) if shape else (np.float64, 0)
        objects = (np.ndarray, np.dtype(float), float, np.float64, int, list, tuple, make)
        call = Call._make([len(sizes), *map(id, objects), recipe])
        table = array("q", [*self._kernel, *call, *(-1 if size is None else size for size in sizes)]).tobytes()
        new_function = _NEW_FUNCTION(("PyCFunction_NewEx", ctypes.pythonapi))
        method = _Method(b"point", address_of(runtime(self._lanes), "entry"), _METH_FASTCALL, None)
        return new_function(ctypes.addressof(_METHODS.setdefault(self._lanes, method)), table, None)

    def _fill(self, count: int, pitch: int, arrays: list[Floats]) -> Floats:
        """The results with a column a point, in rows that start `pitch` numbers apart."""
        size = self._kernel.outputs * pitch
        out = (aligned if size >= _LARGE else np.empty)(size).reshape(self._kernel.outputs, pitch)
        # A store that fills a whole cache line need not read it first. Narrower ones would leave lines half written.
        stream = size >= _LARGE and self._lanes.width == LINE and pitch % LINE == 0
        threads = min(usable_cores(), wanted) if (wanted := count * self._work // _WORK_FOR_A_THREAD) > 1 else 1
        # Several chunks a thread even out a late start.
        job = Job(0, count, (count // (threads * 16 * 64) + 1) * 64, out.ctypes.data, 8 * pitch, stream)
        table = array("q", [*self._kernel, *job])
        for given, size in zip(arrays, self._sizes, strict=True):
            if given.shape not in ((count, size), (1, size), (size,)):
                raise ValueError(f"an argument has the shape {given.shape}, not {(count, size)}")
            start, step = given.ctypes.data if size else 0, given.strides[-1]
            stride = given.strides[0] if given.shape == (count, size) else 0  # else all points share it
            for index in range(size):
                table.extend((start + index * step, stride))

        def work(*_: object) -> None:  # its arguments stay alive, even if the caller is interrupted
            self._run(table.buffer_info()[0])

        helpers = [_pool(os.getpid()).submit(work, out, arrays) for _ in range(threads - 1)]
        work()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
        if table[len(self._kernel)] < count:
            raise MemoryError("there is no memory for a kernel's workspace")
        return out[:, :count]


@cache
def knows_objects() -> bool:
    """Whether Python's and NumPy's objects lie in memory as `entry` reads them. If not, a point is a batch of one."""
    if sys.implementation.name != "cpython" or ctypes.sizeof(ctypes.c_void_p) != 8:
        return False
    probe = np.zeros(3)
    kind, data, rank, _, _, _, dtype = (ctypes.c_uint64 * 7).from_address(id(probe) + object.__basicsize__ - 8)
    return (kind, data, rank % 2**32, dtype) == (id(np.ndarray), probe.ctypes.data, 1, id(probe.dtype))


class _Method(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


# Machine code and built-in functions hold the bare addresses of these.
_METHODS: dict[Lanes, _Method] = {}
_RECIPES: dict[tuple[int, ...], tuple[tuple[int, ...]]] = {}


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """A forked process inherits no threads, so it gets a pool of its own."""
    return ThreadPoolExecutor(usable_cores() - 1, f"feasym-{process}")
