"""What a function must compute, in SymPy, and the routine that it is lowered to."""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import casadi as ca
import numpy as np
import sympy as sp
from numpy.typing import NDArray

from feasym.codegen.lowering import lower_nodes
from feasym.codegen.program import Program
from feasym.codegen.routine import Argument, Floats, Routine
from feasym.codegen.tree import Tree, flatten
from feasym.symbolic.errors import ModelError

MOST_ENTRIES = 200_000


@dataclass(frozen=True, eq=False)
class Specification:
    """`outputs` fill `shape` row by row. Each item of `derivatives` lists symbols, and adds a last axis.

    `symbols` are the entries of all arguments, and `domain` has a row (low, high) for each. `definitions` name
    intermediate values. `graph`, given the arguments as CasADi columns, stands in for the lowering of `outputs`.
    """

    name: str
    summary: str
    arguments: tuple[Argument, ...]
    symbols: tuple[sp.Basic, ...]
    outputs: tuple[sp.Basic, ...]
    shape: tuple[int, ...]
    domain: Floats
    derivatives: tuple[tuple[sp.Basic, ...], ...] = ()
    sparse: bool = False
    definitions: Mapping[sp.Symbol, sp.Basic] = field(default_factory=dict)
    graph: Callable[..., Any] | None = None

    @cached_property
    def tree(self) -> Tree:
        return flatten(self.outputs, set(self.symbols), self.definitions)

    @cached_property
    def inputs(self) -> list[ca.SX]:
        return [ca.SX.sym(argument.name, len(argument.entries)) for argument in self.arguments]

    @cached_property
    def bindings(self) -> dict[sp.Basic, ca.SX]:
        return dict(zip(self.symbols, ca.vertcat(*self.inputs).elements(), strict=True))

    @cached_property
    def node_graphs(self) -> list[Any]:
        return lower_nodes(self.tree, self.bindings)

    @cached_property
    def values(self) -> ca.SX:
        """The outputs before any derivative is taken."""
        if self.graph is not None:
            return ca.densify(self.graph(*self.inputs))
        return ca.densify(ca.vertcat(ca.SX(0, 1), *(self.node_graphs[root] for root in self.tree.roots)))

    @cached_property
    def full_shape(self) -> tuple[int, ...]:
        shape = self.shape + tuple(map(len, self.derivatives))
        if math.prod(shape) > MOST_ENTRIES:
            raise ModelError(f"the result has {math.prod(shape):,} entries; split it into parts of {MOST_ENTRIES:,}.")
        return shape

    @cached_property
    def entries(self) -> ca.SX:
        """A dense column of every entry of the result, row by row."""
        self.full_shape  # noqa: B018 (refuses a result that is too large)
        column = self.values
        # Reverse mode multiplies a branch that is not taken by zero, and 0 times NaN is NaN. Forward mode drops it.
        options = {"allow_reverse": not (self.derivatives and self._has_branches())}
        for symbols in self.derivatives:
            by = ca.vertcat(ca.SX(0, 1), *(self.bindings[symbol] for symbol in symbols))
            column = ca.densify(ca.vec(ca.jacobian(column, by, options).T))
        return column

    @cached_property
    def kept(self) -> NDArray[np.intp]:
        """The entries that the routine gives: all, or the structural non-zeros."""
        return np.array(
            [i for i, e in enumerate(self.entries.elements()) if not (self.sparse and e.is_zero())], np.intp
        )

    @cached_property
    def routine(self) -> Routine:
        shape = (len(self.kept),) if self.sparse else self.full_shape
        column = self.entries[self.kept.tolist(), 0] if self.sparse else self.entries
        return Routine(self.name, self.summary, self.arguments, shape, self.program_of(column))

    def program_of(self, column: ca.SX) -> Program:
        return Program.of(ca.Function("graph", self.inputs, [column]))

    def split(self, points: Floats) -> list[Floats]:
        """Points with a column a symbol, as one array an argument."""
        return np.split(points, np.cumsum([len(argument.entries) for argument in self.arguments])[:-1], axis=1)

    def labels(self) -> list[str]:
        """A name for every entry of the result."""
        outputs = [f"{self.name}{list(index) or ''}" for index in np.ndindex(self.shape)]
        names = [[f"d {symbol}" for symbol in symbols] for symbols in self.derivatives]
        prefix = "d " if len(names) == 1 else f"d{len(names)} "
        return [f"{prefix}{out} / {' '.join(by)}" if by else out for out, *by in itertools.product(outputs, *names)]

    def _has_branches(self) -> bool:
        function = ca.Function("graph", self.inputs, [self.values])
        return ca.OP_IF_ELSE_ZERO in map(function.instruction_id, range(function.n_instructions()))
