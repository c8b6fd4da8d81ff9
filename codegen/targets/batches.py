"""How arguments are spread over a batch. Generated Python carries a copy of these functions, so they need only NumPy."""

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
    count = int(np.prod(batch))
    return batch, [array.reshape(count, array.shape[-1]) for array in spread]


def _evaluate(body: Any, shape: tuple[int, ...], sizes: Any, *arguments: Any) -> Any:
    """Run `body` on blocks of points that are small enough for the processor's cache."""
    batch, arrays = _as_rows(arguments, sizes)
    out = np.empty((len(arrays[0]), int(np.prod(shape))))
    columns = np.zeros((out.shape[1], min(len(out), 4104)))  # rows of 2^k entries would collide in the cache
    with np.errstate(all="ignore"):  # branches that are not taken are evaluated too
        for start in range(0, len(out), 4104):
            part = slice(start, start + 4104)
            block = columns[:, : len(out[part])]
            body(block, *(array[part].T.copy() for array in arrays))
            out[part] = block.T
    return out.reshape(batch + shape)[()]
