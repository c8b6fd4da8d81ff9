"""How arguments are spread over a batch. Generated Python carries a copy of these, so they need only NumPy."""

import math
from typing import Any

import numpy as np


def _as_rows(arguments: Any, sizes: Any) -> tuple[tuple[int, ...], list[Any]]:
    """The batch's shape, and each argument with one row a point. A size of None marks a scalar."""
    arrays = []
    for number, (given, size) in enumerate(zip(arguments, sizes, strict=True), 1):
        if given is None or np.iscomplexobj(given):
            raise ValueError(f"argument {number} must be real numbers")
        array = np.asarray(given, dtype=float)
        if size is None or (size == 1 and array.ndim == 0):
            array = array[..., None]
        elif array.shape[-1:] != (size,):
            raise ValueError(
                f"argument {number} has the shape {array.shape}, but its last axis must have length {size}"
            )
        arrays.append(array)
    batch = np.broadcast_shapes(*(array.shape[:-1] for array in arrays))
    spread = (a if a.shape[:-1] == batch else np.broadcast_to(a, batch + a.shape[-1:]) for a in arrays)
    count = math.prod(batch)
    return batch, [array.reshape(count, array.shape[-1]) for array in spread]


def _evaluate(body: Any, shape: tuple[int, ...], sizes: Any, *arguments: Any) -> Any:
    """Run `body` on blocks of points that fit the processor's cache. The result lies one output after another."""
    batch, arrays = _as_rows(arguments, sizes)
    out = np.empty((math.prod(shape), len(arrays[0])))
    with np.errstate(all="ignore"):  # branches that are not taken are evaluated too
        for start in range(0, out.shape[1], 8192):
            part = slice(start, start + 8192)
            body(out[:, part], *(np.ascontiguousarray(array[part].T) for array in arrays))
    return out.T.reshape(batch + shape)[()]


def _evaluate_in_place(body: Any, shape: tuple[int, ...], sizes: Any, buffers: int, *arguments: Any) -> Any:
    """Run `body` on blocks of points, with buffers that stay in the processor's cache from one block to the next."""

    def lines(rows: int, count: int) -> Any:
        """Rows that each start on a cache line, so that no vector store is split between two."""
        pitch = count + -count % 8
        if count < 256:
            return np.empty((rows, count))
        room = np.empty(rows * pitch + 8)
        return room[-room.ctypes.data % 64 // 8 :][: rows * pitch].reshape(rows, pitch)[:, :count]

    batch, arrays = _as_rows(arguments, sizes)
    count = len(arrays[0])
    out, work = lines(math.prod(shape), count), lines(buffers, min(count, 8192))
    with np.errstate(all="ignore"):  # branches that are not taken are evaluated too
        for start in range(0, count, 8192):
            part = slice(start, start + 8192)
            body(out[:, part], work[:, : count - start], *(array[part].T for array in arrays))
    return out.T.reshape(batch + shape)[()]
