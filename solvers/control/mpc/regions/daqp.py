"""CasADi's DAQP on a batch of programs that share their matrix."""

import casadi as ca
import numpy as np

from feasym.codegen.cores import usable_cores
from feasym.solvers.core.arrays import Floats, Mask

_BATCHES = (256, 32, 4, 1)
_ENTRIES_WORTH_A_THREAD = 50_000


class Daqp:
    """Minimise ½|z|² + c·z subject to lower <= G z <= upper, for G with unit rows.

    Among the `one_sided` rows, whose lower limit is always -inf, opposite rows reach DAQP as one.
    """

    def __init__(self, G: Floats, one_sided: Mask) -> None:
        seen: dict[bytes, int] = {}
        pairs = []
        for index in np.flatnonzero(one_sided).tolist():
            partner = seen.pop((0.0 - G[index]).tobytes(), None)
            if partner is None:
                seen[(G[index] + 0.0).tobytes()] = index
            else:
                pairs.append((partner, index))
        firsts, self.seconds = np.array(pairs, int).reshape(-1, 2).T
        self.kept = np.delete(np.arange(len(G)), self.seconds)
        self.firsts = np.searchsorted(self.kept, firsts)
        self.rows, self.size = G.shape

        matrix = ca.sparsify(ca.DM(G[self.kept]))
        solver = ca.conic(
            "qp",
            "daqp",
            {"h": ca.Sparsity.diag(self.size), "a": matrix.sparsity()},
            {"error_on_fail": False, "daqp": {"primal_tol": 1e-12, "iter_limit": 1000 + 10 * self.size}},
        )
        c, lower, upper = ca.MX.sym("c", self.size), *(ca.MX.sym(name, len(self.kept)) for name in ("lower", "upper"))
        found = solver(h=ca.DM.eye(self.size), g=c, a=matrix, lba=lower, uba=upper)
        self.one = ca.Function("one", [c, lower, upper], [found["x"], found["lam_a"]])
        self.mapped: dict[int, ca.Function] = {}

    def solve(self, c: Floats, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
        """Points and multipliers, one a column, none of them checked.

        Where a program has no solution, DAQP leaves a Farkas ray in the multipliers.
        """
        merged = lower[self.kept]
        top = upper[self.kept]
        merged[self.firsts] = np.minimum(-upper[self.seconds], top[self.firsts])
        given = [np.ascontiguousarray(array.T) for array in (c, merged, top)]
        count = c.shape[1]
        found = [np.zeros((count, self.size)), np.zeros((count, len(self.kept)))]
        start = 0
        for batch in _BATCHES:
            while count - start >= batch:
                buffer, run = self._function(batch).buffer()
                for index, array in enumerate(given):
                    buffer.set_arg(index, array[start : start + batch].data)
                for index, array in enumerate(found):
                    buffer.set_res(index, array[start : start + batch].data)
                run()
                start += batch
        multipliers = np.empty((self.rows, count))
        multipliers[self.kept] = found[1].T
        paired = found[1].T[self.firsts]
        multipliers[self.kept[self.firsts]], multipliers[self.seconds] = np.maximum(paired, 0), np.maximum(-paired, 0)
        return found[0].T, multipliers

    def _function(self, batch: int) -> ca.Function:
        if batch not in self.mapped:
            threads = min(usable_cores(), batch * self.size * len(self.kept) // _ENTRIES_WORTH_A_THREAD, batch)
            self.mapped[batch] = self.one.map(batch, "thread", threads) if threads > 1 else self.one.map(batch)
        return self.mapped[batch]
