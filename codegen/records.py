"""Graphs that update records of numbers in place, compiled for one record or for a vector of them.

Records are interleaved: with w lanes, field i of the record at `start` lies at `start + i * w`. So one layout serves
code that takes w neighbouring records at once, and code that takes them in turn.
"""

from collections.abc import Sequence
from typing import Any

import casadi as ca

from feasym.codegen.llvm.body import RecordBody
from feasym.codegen.llvm.engine import address_of_keyed
from feasym.codegen.llvm.lanes import Lanes
from feasym.codegen.program import Program

Updates = list[tuple[ca.SX, Any]]


class RecordLayout:
    """Hands out a symbol for each field."""

    def __init__(self) -> None:
        self.symbols: list[ca.SX] = []
        self._places: dict[int, int] = {}

    def __len__(self) -> int:
        return len(self.symbols)

    def adopt(self, symbols: ca.SX) -> ca.SX:
        for symbol in symbols.nonzeros():
            self._places[symbol.element_hash()] = len(self.symbols)
            self.symbols.append(symbol)
        return symbols

    def new(self, *shape: int) -> ca.SX:
        return self.adopt(ca.SX.sym("field", *shape))

    def keep(self, values: ca.SX, updates: Updates) -> ca.SX:
        """The matrix as later code reads it. Constants and repeated entries take no field, so it stays sparse."""
        fields: dict[int, ca.SX] = {}
        entries = []
        for value in values.nonzeros():
            if not value.is_constant() and value.element_hash() not in fields:
                fields[value.element_hash()] = self.new(1)
                updates.append((fields[value.element_hash()], value))
            entries.append(fields.get(value.element_hash(), value))
        return ca.SX(values.sparsity(), ca.vertcat(ca.SX(0, 1), *entries))

    def place(self, symbol: ca.SX) -> int | None:
        return self._places.get(symbol.element_hash())

    def places(self, symbols: ca.SX) -> list[int]:
        return [self._places[symbol.element_hash()] for symbol in symbols.nonzeros()]


class Update:
    """`void(double *first, double *second, ...)`, with a pointer to each record. No value sees another's update."""

    def __init__(self, records: Sequence[RecordLayout], updates: Updates) -> None:
        self.targets = [
            next((index, place) for index, record in enumerate(records) if (place := record.place(field)) is not None)
            for fields, _ in updates
            for field in fields.nonzeros()
        ]
        values = ca.vertcat(ca.SX(0, 1), *(ca.vec(ca.densify(ca.SX(value))) for _, value in updates))
        assert values.numel() == len(self.targets)
        self.function = ca.Function("update", [ca.vertcat(ca.SX(0, 1), *r.symbols) for r in records], [values])

    def address(self, lanes: int, stride: int) -> int:
        """Of code that takes `lanes` records at once, out of `stride` interleaved ones."""

        def source() -> str:
            return RecordBody(Program.of(self.function), Lanes(lanes), stride // lanes, self.targets).source

        return address_of_keyed((self.function.serialize(), self.targets, lanes, stride), source, "body")
