"""The highest level that sums of squares prove. Their work grows as a power of the states, not exponentially."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import clarabel
import numpy as np
from scipy import sparse

from feasym.solvers.core.arrays import Floats
from feasym.solvers.proofs.checker.cells import RejectedError
from feasym.solvers.proofs.checker.claims import LevelCertificate
from feasym.solvers.proofs.checker.intervals import exactly
from feasym.solvers.proofs.checker.squares import Identity, holds, identities

_PRECISION = 1.005  # of the radius
_LEAST_RADIUS = 1e-4


def highest_level(claim: LevelCertificate, value: Callable[[Floats], Floats]) -> LevelCertificate | None:
    """One above the claim's own, by bisection on the set's radius. `value` is V at columns of z, where it is round."""
    n, best = len(claim.centre), None
    directions = np.random.default_rng(0).normal(size=(n, 4096))
    directions /= np.linalg.norm(directions, axis=0)
    low, high = _LEAST_RADIUS, 1.0
    while high > _PRECISION * low:
        radius = np.sqrt(low * high)
        level = float(value(radius * directions).min())
        if 0 < level <= claim.level:
            low = radius
        elif level > 0 and (found := _proven(replace(claim, level=level), radius)):
            low, best = radius, found
        else:
            high = radius
    return best


def _proven(claim: LevelCertificate, radius: float) -> LevelCertificate | None:
    n, reaches, grams = len(claim.centre), list[float](), list[Floats]()

    def sizes(exponents: Any) -> Floats:
        """Of monomials in the set, where each sector's variable is within 1."""
        return radius ** exponents[:, :n].sum(1)

    def reach(d: Any) -> float:
        exponents, coefficients = _terms(d)
        terms = np.abs(coefficients) * sizes(exponents)
        linear = (exponents.sum(1) == 1) & exponents[:, :n].any(1)
        reaches.append(_PRECISION * float(np.linalg.norm(terms[linear]) + terms[~linear].sum()))
        return reaches[-1]

    with exactly():
        try:
            needed = identities(claim, reach)
        except RejectedError:  # the loop is too large, or not one of polynomials and sectors out to this radius
            return None
        for identity in needed:
            if (found := _gram_matrices(identity, sizes)) is None or not holds(identity, found):
                return None
            grams += found
    return replace(claim, core=0.0, cells=claim.cells[:0], squares=tuple(grams), reaches=tuple(reaches))


def _terms(polynomial: Any) -> tuple[Any, Floats]:
    exponents = np.array(polynomial.monoms(), int).reshape(-1, polynomial.context().nvars())
    return exponents, np.array([float(coefficient) for coefficient in polynomial.coeffs()])


def _gram_matrices(identity: Identity, sizes: Callable[[Any], Floats]) -> list[Floats] | None:
    """Maximise t <= 1 such that the identity holds and each Q - t I is semidefinite, with the monomials scaled to 1."""

    def scaled(polynomial: Any) -> tuple[Any, Floats, float]:
        exponents, coefficients = _terms(polynomial)
        scale = np.abs(coefficients * sizes(exponents)).max(initial=0) or 1.0
        return exponents, coefficients * sizes(exponents) / scale, scale

    # The unknowns are each Q's lower triangle by rows, and then t.
    wanted, target, unit = scaled(identity.target)
    products, columns, entries, triangles, count = [wanted], [], [], [], 0
    for factor, monomials in identity.terms:
        (exponents, coefficients, scale), (i, j) = scaled(factor), np.tril_indices(len(monomials))
        products.append(((monomials[i] + monomials[j])[:, None] + exponents).reshape(-1, exponents.shape[1]))
        columns.append(np.repeat(count + np.arange(len(i)), len(exponents)))
        entries.append(np.outer(2 - (i == j), coefficients).ravel())
        triangles.append((i, j, count, unit / scale / np.outer(sizes(monomials), sizes(monomials))))
        count += len(i)
    rows = np.unique(np.vstack(products), axis=0, return_inverse=True)[1].ravel()
    matching = sparse.coo_array((np.concatenate(entries), (rows[len(wanted) :], np.concatenate(columns))),
                                (rows.max() + 1, count))  # fmt: skip
    diagonal = np.concatenate([i == j for i, j, *_ in triangles])
    weights = sparse.diags_array(np.where(diagonal, 1, np.sqrt(2)))
    A = sparse.block_array(
        [[matching, None], [None, np.ones((1, 1))], [-weights, 1.0 * diagonal[:, None]]], format="csc"
    )
    b = np.concatenate([np.bincount(rows[: len(wanted)], target, rows.max() + 1), [1.0], np.zeros(count)])
    cones = [clarabel.ZeroConeT(rows.max() + 1), clarabel.NonnegativeConeT(1)]
    cones += [clarabel.PSDTriangleConeT(len(monomials)) for _, monomials in identity.terms]
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    cost = np.append(np.zeros(count), -1.0)
    x = np.array(
        clarabel.DefaultSolver(sparse.csc_array((count + 1, count + 1)), cost, A, b, cones, settings).solve().x
    )
    if not (x[-1] > 0 and np.isfinite(x).all()):
        return None
    grams = [np.empty(units.shape) for *_, units in triangles]
    for gram, (i, j, start, units) in zip(grams, triangles, strict=True):
        gram[i, j] = gram[j, i] = x[start : start + len(i)] * units[i, j]
    return grams
