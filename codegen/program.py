"""A graph as a straight list of instructions, which every target is printed from."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import casadi as ca

from feasym.codegen.operations import OPERATIONS
from feasym.symbolic.errors import ModelError

INPUT: int = ca.OP_INPUT
CONSTANT: int = ca.OP_CONST
_COMMUTATIVE = {ca.OP_ADD, ca.OP_MUL}


class Instruction(NamedTuple):
    """`code` is INPUT, CONSTANT or a key of OPERATIONS, and `operands` are places earlier in the list.

    `value` is a constant's float, or an input's (argument, entry).
    """

    code: int
    operands: tuple[int, ...] = ()
    value: Any = None


@dataclass(frozen=True)
class Program:
    """`sizes` counts each argument's entries. `results` is the place of each output entry, outputs end to end."""

    sizes: tuple[int, ...]
    instructions: tuple[Instruction, ...]
    results: tuple[int, ...]

    @classmethod
    def of(cls, function: ca.Function) -> Program:
        """The non-zeros of a CasADi function, with equal instructions merged."""
        if not function.is_a("SXFunction"):
            function = function.expand()
        places: dict[Instruction, int] = {}
        registers: dict[int, int] = {}
        results: dict[tuple[int, ...], int] = {}
        for index in range(function.n_instructions()):
            code = function.instruction_id(index)
            taken, given = function.instruction_input(index), function.instruction_output(index)
            if code == ca.OP_OUTPUT:
                results[tuple(given)] = registers[taken[0]]
                continue
            if code == INPUT:
                instruction = Instruction(code, (), tuple(taken))
            elif code == CONSTANT:
                instruction = Instruction(code, (), function.instruction_constant(index))
            elif code in OPERATIONS:
                operands = [registers[register] for register in taken]
                instruction = Instruction(code, tuple(sorted(operands) if code in _COMMUTATIVE else operands))
            else:
                name = next(name for name in dir(ca) if name.startswith("OP_") and getattr(ca, name) == code)
                raise ModelError(f"there is no rule for the operation {name[3:].lower()}; write it another way.")
            registers[given[0]] = places.setdefault(instruction, len(places))
        sizes = tuple(function.nnz_in(index) for index in range(function.n_in()))
        return cls(sizes, tuple(places), tuple(results[key] for key in sorted(results)))

    def last_uses(self) -> list[int]:
        """For each instruction, the place of the last one that reads it, or its own."""
        last = list(range(len(self.instructions)))
        for place, instruction in enumerate(self.instructions):
            for operand in instruction.operands:
                last[operand] = place
        return last

    def destinations(self) -> dict[int, list[int]]:
        """The output entries that each instruction gives."""
        found: dict[int, list[int]] = {}
        for entry, place in enumerate(self.results):
            found.setdefault(place, []).append(entry)
        return found
