"""The nearest point of a polyhedron, by the dual active-set method of Goldfarb and Idnani."""

import math
from typing import NamedTuple

import numpy as np

from feasym.codegen.jit import kernel, part, whole
from feasym.solvers.core.arrays import Floats, Ints

_KEPT = 1e-14  # the relative distance beyond a row that counts as on it
_DEPENDENT = 1e-10  # the sine below which a normal lies in the span of the active ones


class Projection(NamedTuple):
    """A row is a unit normal and an offset. The active normals are Q R, and the entering one comes after them."""

    rows: Floats
    v: Floats
    active: Ints
    multipliers: Floats
    shares: Floats
    Q: Floats
    R: Floats

    @classmethod
    def of(cls, rows: int, m: int) -> Projection:
        factors = np.zeros(m + 1), np.zeros(m + 1), np.zeros((m + 1, m)), np.zeros((m + 1, m + 1))
        return cls(np.zeros((rows, m + 1)), np.zeros(m), np.zeros(m + 1, np.int64), *factors)


@part
def dot(a: Floats, b: Floats, size: int) -> float:
    total = 0.0
    for j in range(size):
        total += a[j] * b[j]
    return total


@part
def _split(p: Projection, count: int) -> None:
    """The entering normal as `shares` of the active ones and a rest Q[count] across them, by Gram-Schmidt."""
    m, Q, R = len(p.v), p.Q, p.R
    for k in range(count + 1):
        for j in range(m):
            Q[k, j] = p.rows[p.active[k], j]
        for i in range(k):
            R[i, k] = dot(Q[i], Q[k], m) / dot(Q[i], Q[i], m)
            for j in range(m):
                Q[k, j] -= R[i, k] * Q[i, j]
    for i in range(count - 1, -1, -1):
        p.shares[i] = R[i, count]
        for k in range(i + 1, count):
            p.shares[i] -= R[i, k] * p.shares[k]


@kernel
def project(p: Projection) -> bool:
    """Move v to the nearest point at which no row is above 0. False if none is found."""
    m, v, rows, count, entering = len(p.v), p.v, p.rows, whole(0), False
    for _ in range(50 * (m + 1)):
        worst = _KEPT * (1 + math.sqrt(dot(v, v, m)))
        for r in range(0 if entering else len(rows)):
            value = dot(rows[r], v, m) + rows[r, m]
            if value > worst:
                worst, p.active[count], p.multipliers[count], entering = value, r, 0.0, True
        if not entering:
            return True
        _split(p, count)
        row, rest, step, leaving = rows[p.active[count]], p.Q[count], np.inf, -1
        moves = count < m and dot(rest, rest, m) > _DEPENDENT**2
        if moves:
            step = (dot(row, v, m) + row[m]) / dot(rest, rest, m)
        for k in range(count):
            if p.shares[k] > _DEPENDENT and p.multipliers[k] / p.shares[k] < step:
                step, leaving = p.multipliers[k] / p.shares[k], k
        if not math.isfinite(step):
            return False
        for j in range(m if moves else 0):
            v[j] -= step * rest[j]
        for k in range(count):
            p.multipliers[k] -= step * p.shares[k]
        p.multipliers[count] += step
        entering = leaving >= 0
        for k in range(leaving if entering else count, count):
            p.active[k], p.multipliers[k] = p.active[k + 1], p.multipliers[k + 1]
        count += -1 if entering else 1
    return False
