"""Cubes of a grid's cells, each verified with one input."""

from typing import Any, NamedTuple

import numpy as np

from feasym.codegen.jit import kernel, lean, whole
from feasym.solvers.core.arrays import Floats, Ints, Mask
from feasym.solvers.core.interpolation import Mesh
from feasym.solvers.viability.bounds import GIVEN, LEVEL, REACH, ROUND_OFF, BoundWork, Step, holds_out, lowest_failure
from feasym.solvers.viability.kernels import NEAREST, Game, Scratch, safest_input
from feasym.solvers.viability.patches import HIGH, LOW, Patch, gather

LONGEST_HOLD = 64
NEAR = 0.05  # of the floor: the highest proposed margin on the way back to the core


class Blocks(NamedTuple):
    """A row a block: its lowest node, its side in cells, its input, if that is held, and the ends of its image.

    levels: the lowest V at which it fails; infinite if it passes, -infinite if it is to be halved, NaN if outside.
    """

    corners: Ints
    sides: Ints
    inputs: Floats
    held: Mask
    images: Floats
    levels: Floats

    @classmethod
    def of(cls, corners: Ints, sides: Ints, m: int) -> Blocks:
        count, n = corners.shape
        return cls(
            corners, sides, np.zeros((count, m)), np.zeros(count, bool), np.zeros((count, 2, n)), np.zeros(count)
        )

    @classmethod
    def joined(cls, parts: list[Blocks]) -> Blocks:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def pick(self, chosen: Mask | slice) -> Blocks:
        return Blocks._make(part[chosen] for part in self)

    def halved(self, cells: Ints) -> Blocks:
        corners, sides = self.corners, self.sides // 2
        for axis, end in enumerate(cells):
            long = corners[:, axis] + sides < end
            upper = corners[long]
            upper[:, axis] += sides[long]
            corners, sides = np.vstack([corners, upper]), np.append(sides, sides[long])
        return Blocks.of(corners, sides, self.inputs.shape[1])


@lean
def z_order(mesh: Mesh, node: int) -> int:
    """A flat node's place on the Z-order curve, along which each block's cells are one stretch."""
    key, weight, bit = 0, 1, 1
    while bit < mesh.nodes.shape[1]:
        for axis in range(len(mesh.counts)):
            if bit < mesh.counts[axis]:
                key += weight if node // mesh.strides[axis] % mesh.counts[axis] & bit else 0
                weight *= 2
        bit *= 2
    return key


@kernel
def z_orders(mesh: Mesh, nodes: Ints) -> None:
    for index in range(len(nodes)):
        nodes[index] = z_order(mesh, nodes[index])


@kernel
def verify(game: Game, step: Step, mesh: Mesh, V: Any, guide: Any, s: Scratch, work: BoundWork, blocks: Blocks) -> None:
    """Try the input that is safest at each block's middle. In one cell, then try the one for the part that failed.

    Either may also be held for several steps. A table cannot show a sharp ridge, so no single step leads off one.
    The last of the game's disturbances is set to the one that failed, since the samples may have missed it.
    """
    n, m, q, aim, ends = len(mesh.counts), len(game.bounds), len(step.ranges), -ROUND_OFF * game.floor, work.ends
    samples = game.disturbances
    for b in range(len(blocks.sides)):
        cell = blocks.sides[b] == 1
        for i in range(n):
            last = min(blocks.corners[b, i] + blocks.sides[b], mesh.counts[i] - (mesh.periods[i] == 0))
            low, high = mesh.nodes[i, blocks.corners[b, i]], mesh.nodes[i, last]
            if (low + high) / 2 in (low, high):  # no number lies between, and the next cell has the upper one
                high = low
            ends[GIVEN, i], ends[GIVEN + 1, i], work.patch.box[LOW, i], work.patch.box[HIGH, i] = low, high, low, high
            s.given[i] = (low + high) / 2
        for j in range(samples.shape[1]):
            samples[len(samples) - 1, j] = samples[0, j]
        least, most, _ = gather(mesh, V, work.patch)
        blocks.levels[b] = np.nan if least > -aim else -np.inf
        for attempt in range(0 if least > -aim else 2 if cell else 1 if most <= 0 else 0):
            row, same = safest_input(game, mesh, V, s, NEAREST, game.rounds)[1], attempt > 0
            for j in range(m):
                same &= ends[GIVEN, n + j] == s.best[j]
                ends[GIVEN, n + j] = s.best[j]
            if same:
                break
            worst = work.parts[lowest_failure(step, mesh, V, work, aim, cell, len(work.parts) if cell else 1)]
            level, held = np.inf if worst[LEVEL, 0] > -aim else worst[LEVEL, 0], False
            if cell and level < np.inf:
                for j in range(m):
                    ends[GIVEN, n + j] = game.inputs[row, j]
                held = holds_out(step, mesh, V, guide, work, aim, NEAR * game.floor, whole(LONGEST_HOLD))
            if held or level > blocks.levels[b]:
                blocks.levels[b], blocks.held[b] = np.inf if held else level, held
                for j in range(m):
                    blocks.inputs[b, j] = ends[GIVEN, n + j]
                for i in range(n):
                    blocks.images[b, LOW, i], blocks.images[b, HIGH, i] = ends[REACH, i], ends[REACH + 1, i]
            if blocks.levels[b] == np.inf:
                break
            for j in range(m):
                ends[GIVEN, n + j] = s.best[j]
            for i in range(n):
                s.given[i] = (worst[LOW, q + i] + worst[HIGH, q + i]) / 2
            for j in range(samples.shape[1]):
                samples[len(samples) - 1, j] = (worst[LOW, j] + worst[HIGH, j]) / 2


@kernel
def find_stale(mesh: Mesh, V: Any, rise: Any, patch: Patch, aim: float, images: Floats, stale: Mask) -> None:
    """A block's own rise only takes states out of the set, so nothing but its image can undo it."""
    for b in range(len(images)):
        stale[b] = True
        for i in range(len(mesh.counts)):
            patch.box[LOW, i], patch.box[HIGH, i] = images[b, LOW, i], images[b, HIGH, i]
            stale[b] &= images[b, LOW, i] <= images[b, HIGH, i]
        stale[b] = stale[b] and gather(mesh, rise, patch)[1] > 0 and gather(mesh, V, patch)[1] > aim
