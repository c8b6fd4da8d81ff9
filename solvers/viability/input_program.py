"""Small programs in one step's scaled input v, on rows `offsets + slopes v`, solved in batches by CasADi's DAQP.

`slopes` is (point, row, input), or (1, row, input) where all points share it. The answers are not checked.
"""

from functools import lru_cache

import casadi as ca
import numpy as np

from feasym.solvers.core.arrays import Floats
from feasym.solvers.core.model import Model

_BATCHES = (256, 16, 1)
_DEPTH_PRICE = 1e4  # far above the price of moving the input, so that the program is a linear one
UNMOVED = 1e-10  # the slope below which no input moves a row
_SNAP = 1e-14


class InputProgram:
    def __init__(self, model: Model) -> None:
        self.origin, self.scale = model.scales.input_origin[:, None], model.scales.input[:, None]
        self.bounds = model.bounds.T[:, :, None]
        self.low, self.high = (self.bounds - self.origin) / self.scale

    def scaled(self, inputs: Floats) -> Floats:
        return (inputs - self.origin) / self.scale

    def inputs(self, v: Floats) -> Floats:
        """In the user's units, and exactly on a bound where only round-off is left."""
        inputs = np.where(v <= self.low + _SNAP, self.bounds[0], self.origin + self.scale * v)
        return np.where(v >= self.high - _SNAP, self.bounds[1], inputs)

    def nearest(self, wanted: Floats, offsets: Floats, slopes: Floats) -> Floats:
        """The v nearest to `wanted` with every row that an input can move at most 0."""
        sizes = np.linalg.norm(slopes, axis=2)
        moved = sizes > UNMOVED
        sizes = np.where(moved, sizes, 1.0)
        limits = np.where(moved, -offsets.T / sizes, np.inf)
        return _solve(-wanted.T, slopes / sizes[:, :, None], limits, self.low[:, 0], self.high[:, 0])

    def deepest(self, offsets: Floats, slopes: Floats, hard: int = 0) -> Floats:
        """The v that makes the highest row that it can move lowest, with the last `hard` rows at most 0."""
        sizes = np.linalg.norm(slopes, axis=2)
        soft, moved = np.arange(len(offsets)) < len(offsets) - hard, sizes > UNMOVED
        steepest = np.where(soft, sizes, 0.0).max(1, initial=UNMOVED, keepdims=True)
        top = np.where(soft & moved, offsets.T, -np.inf).max(1, initial=-1e3, keepdims=True)
        # The depth is measured from the highest row at v = 0, and goes no further than one scale inside.
        limits = np.where(moved, (soft * top - offsets.T) / steepest, np.inf)
        rows = np.dstack([slopes / steepest[:, :, None], np.broadcast_to(-1.0 * soft, sizes.shape)])
        cost = np.zeros((len(limits), rows.shape[2]))
        cost[:, -1] = _DEPTH_PRICE
        low = np.column_stack([np.tile(self.low.T, (len(top), 1)), np.minimum((-1 - top) / steepest, 0.0)])
        return _solve(cost, rows, limits, low, np.append(self.high, np.inf))[:-1]


@lru_cache(maxsize=64)
def _solver(rows: int, size: int, batch: int) -> ca.Function:
    """Minimise ½|z|² + c·z subject to G z <= limits and low <= z <= high."""
    shapes = {"h": ca.Sparsity.diag(size), "a": ca.Sparsity.dense(rows, size)}
    solver = ca.conic("input", "daqp", shapes, {"error_on_fail": False, "daqp": {"primal_tol": 1e-13}})
    c, low, high = (ca.MX.sym(name, size) for name in ("c", "low", "high"))
    G, limits = ca.MX.sym("G", size, rows), ca.MX.sym("limits", rows)
    found = solver(h=ca.DM.eye(size), g=c, a=G.T, lba=-ca.inf, uba=limits, lbx=low, ubx=high)
    return ca.Function("one", [c, G, limits, low, high], [found["x"]]).map(batch)


def _solve(c: Floats, G: Floats, limits: Floats, low: Floats, high: Floats) -> Floats:
    """Arguments have one row a point; the answers, one column."""
    (count, size), rows, start = c.shape, limits.shape[1], 0
    found = np.zeros((count, size))
    if not rows or not size:
        return np.clip(-c, low, high).T
    broken = ~np.asarray(np.isfinite(G).all((1, 2)) & (limits > -np.inf).all(1) & np.isfinite(c).all(1))
    given = (np.nan_to_num(c, posinf=0.0, neginf=0.0), np.nan_to_num(G), np.where(broken[:, None], np.inf, limits))
    arrays = [np.broadcast_to(given[1], (count, rows, size)), given[2], *np.broadcast_arrays(low, high, c)[:2]]
    for batch in _BATCHES:
        while count - start >= batch:
            buffer, run = _solver(rows, size, batch).buffer()
            parts = [np.array(array[start : start + batch], order="C") for array in (given[0], *arrays)]
            for index, part in enumerate(parts):
                buffer.set_arg(index, part.data)
            buffer.set_res(0, found[start : start + batch].data)
            run()
            start += batch
    return np.clip(np.nan_to_num(found), low, high).T
