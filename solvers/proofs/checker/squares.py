"""The check of a level set by sums of squares, in exact arithmetic.

Let the set lie within g_k >= 0. A polynomial p is negative there if  -p = Σ g_k m_k' Q_k m_k,  with g_0 = 1, columns of
monomials m_k, and positive definite Gram matrices Q_k. If p is 0 at the centre, m_0 has no constant.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from flint import arb, arb_mat

from feasym.solvers.proofs.checker import claims
from feasym.solvers.proofs.checker.cells import require
from feasym.solvers.proofs.checker.loop import Loop
from feasym.solvers.proofs.checker.polynomials import Relaxation, half_degree, rational


class Identity(NamedTuple):
    """`target` is -p. Each of `terms` is g_k, and the exponents of m_k, one row a monomial."""

    target: Any
    terms: list[tuple[Any, claims.Ints]]


def identities(claim: claims.LevelCertificate, reach: Callable[[Any], float]) -> list[Identity]:
    """One for each condition of the level set, and two that keep each sector's argument within its reach."""
    relaxation = Relaxation(n := len(claim.centre), reach)
    loop, ring = Loop(claim, relaxation.formulas), relaxation.ring
    inside = rational(claim.level) - loop.value(x := loop.state(relaxation.z))[0]
    require(not relaxation.sectors, "its function is no polynomial")
    change, negated, *rows = loop.conditions(x)

    def identity(p: Any, vanishes: bool) -> Identity:
        # A sector's argument holds only earlier sectors, so none is assumed in the proof of its own reach.
        factors, used = [ring.constant(1), inside], np.array(p.degrees()) > 0
        used[:n] = True
        for index, (d, r) in reversed(list(enumerate(relaxation.sectors))):
            if used[n + index]:
                factors.append((d / r) ** 2 - relaxation.w[index] ** 2)
                factors += [1 - relaxation.w[index] ** 2] * (d.total_degree() > 1)  # for the highest power of w
                used |= np.array(d.degrees()) > 0
        half = half_degree(max(int(each.total_degree()) for each in (p, *factors)), int(used.sum()))
        origin = (0,) * len(used)
        degrees = [range(vanishes and g[origin] != 0, half - (int(g.total_degree()) + 1) // 2 + 1) for g in factors]
        return Identity(-p, [(g, _monomials(used, each)) for g, each in zip(factors, degrees, strict=True) if each])

    rows += [sign * d - r for d, r in relaxation.sectors for sign in (1, -1)]
    return [*(identity(row, False) for row in rows), identity(negated, True), identity(change, True)]


def _monomials(used: claims.Mask, degrees: range) -> claims.Ints:
    chosen = (each for k in degrees for each in itertools.combinations_with_replacement(np.flatnonzero(used), k))
    return np.array([np.bincount(np.array(each, int), minlength=len(used)) for each in chosen])


def check_squares(claim: claims.LevelCertificate) -> None:
    require(all(reach > 0 for reach in claim.reaches), "a sector's reach is not positive")
    reaches, grams = list(claim.reaches), list(claim.squares)
    for identity in identities(claim, lambda _: reaches.pop(0)):
        require(holds(identity, [grams.pop(0) for _ in identity.terms]), "a condition is no sum of squares")


def holds(identity: Identity, grams: list[claims.Floats]) -> bool:
    """The Gram matrices are rounded, so what is left of the identity is spread over Q_0 before that is tested."""
    rest, matrices = identity.target, [[list(map(rational, row)) for row in gram.tolist()] for gram in grams]
    entries = [_entries(monomials) for _, monomials in identity.terms]
    for (factor, _), places, matrix in zip(identity.terms, entries, matrices, strict=True):
        square = {monomial: sum(matrix[i][j] for i, j in pairs) for monomial, pairs in places.items()}
        rest = rest - factor * rest.context().from_dict(square)
    for monomial, coefficient in rest.to_dict().items():
        if not (pairs := entries[0].get(tuple(map(int, monomial)))):
            return False
        for i, j in pairs:
            matrices[0][i][j] += coefficient / len(pairs)
    return all(definite(arb_mat(matrix)) for matrix in matrices)


def _entries(monomials: claims.Ints) -> dict[tuple[int, ...], list[tuple[int, int]]]:
    """The entries of m m' that hold each monomial."""
    places = defaultdict(list)
    for i, row in enumerate(monomials):
        for j, product in enumerate((row + monomials).tolist()):
            places[tuple(product)].append((i, j))
    return places


def definite(matrix: Any, floor: Any = 0) -> bool:
    """Whether z' A z > floor z'z for each A in a matrix of balls: by elimination on the midpoint, less the radii."""
    rows = ((matrix + matrix.transpose()) * arb(0.5)).tolist()
    if not all(entry.is_finite() for row in rows for entry in row):
        return False
    shift = floor + max(sum((entry.rad() for entry in row), arb(0)).upper() for row in rows)
    rows = [[entry.mid() - shift * (i == j) for j, entry in enumerate(row)] for i, row in enumerate(rows)]
    while rows and rows[0][0] > 0:
        top, *rest = rows
        rows = [
            [entry - row[0] * above / top[0] for entry, above in zip(row[1:], top[1:], strict=True)] for row in rest
        ]
    return not rows
