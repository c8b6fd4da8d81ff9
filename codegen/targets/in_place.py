"""A program as NumPy calls that write into a few reused buffers, and each result straight into its row."""

import re
from collections import Counter

import casadi as ca

from feasym.codegen.listing import Language
from feasym.codegen.operations import OPERATIONS
from feasym.codegen.program import CONSTANT, INPUT, Instruction, Program

_UFUNCS = {
    "add": "np.add({0}, {1})",
    "sub": "np.subtract({0}, {1})",
    "mul": "np.multiply({0}, {1})",
    "div": "np.divide({0}, {1})",
    "neg": "np.negative({0})",
    "sq": "np.square({0})",
    "twice": "np.add({0}, {0})",
    "inv": "np.divide(1.0, {0})",
}
_TAKES_OUT = re.compile(r"np\.(?!where)\w+\([^()]*\)")
Signed = tuple[int, bool]  # a place in the program, and whether its value is to be negated


def statements(program: Program, language: Language, arguments: list[str]) -> tuple[list[str], int]:
    """Lines that fill the rows of `out`, and how many rows of `work` they use. Arguments have a row an entry."""
    program = without_opposites(program)
    last, destinations = program.last_uses(), program.destinations()
    reads = Counter(operand for instruction in program.instructions for operand in instruction.operands)
    lines, names, buffers, free, count = list[str](), dict[int, str](), dict[int, str](), list[str](), 0
    for place, (code, operands, value) in enumerate(program.instructions):
        rows = [f"out[{row}]" for row in destinations.get(place, ())]
        # The buffer that was freed last is the likeliest to be in the processor's cache.
        free += [buffers.pop(o) for o in dict.fromkeys(operands) if last[o] == place and o in buffers]
        if code == CONSTANT:
            names[place] = f"({language.number(value)})" if value < 0 else language.number(value)
        elif code == INPUT and reads[place] + len(rows) < 2:
            names[place] = f"{arguments[value[0]]}[{value[1]}]"
        else:
            if not rows and not free:
                free, count = [f"t{count}"], count + 1
            names[place] = rows.pop() if rows else buffers.setdefault(place, free.pop())
            if code == INPUT:
                lines.append(f"{names[place]}[:] = {arguments[value[0]]}[{value[1]}]")
            else:
                lines.append(_call(code, [names[operand] for operand in operands], names[place]))
        lines += [f"{row} = {names[place]}" for row in rows]
    return [f"[{', '.join(f't{index}' for index in range(count))}] = work", *lines], count


def _call(code: int, operands: list[str], into: str) -> str:
    template = _UFUNCS.get(OPERATIONS[code].name, OPERATIONS[code].numpy)
    text = template.format(*operands)
    return f"{text[:-1]}, {into})" if _TAKES_OUT.fullmatch(template) else f"{into}[:] = {text}"


def without_opposites(program: Program) -> Program:
    """Values that differ only in sign are computed once, which derivatives often allow. No rounding changes."""
    places: dict[Instruction, int] = {}
    made: list[Instruction] = []
    products: dict[object, Signed] = {}

    def emit(instruction: Instruction) -> int:
        if instruction not in places:
            places[instruction] = len(made)
            made.append(instruction)
        return places[instruction]

    def plain(signed: Signed) -> int:
        return emit(Instruction(ca.OP_NEG, signed[:1])) if signed[1] else signed[0]

    def product(code: int, parts: list[Signed]) -> Signed:
        numbers = [made[place].value if made[place].code == CONSTANT else None for place, _ in parts]
        sizes = [str(place if n is None else abs(n)) for (place, _), n in zip(parts, numbers, strict=True)]
        key = code, *(sorted(sizes) if code == ca.OP_MUL else sizes)
        flipped, negative = parts[0][1] != parts[1][1], sum(n is not None and n < 0 for n in numbers) == 1
        if key not in products:
            products[key] = emit(Instruction(code, (parts[0][0], parts[1][0]))), negative
        return products[key][0], flipped ^ negative ^ products[key][1]

    signed: list[Signed] = []
    for code, operands, value in program.instructions:
        parts = [signed[operand] for operand in operands]
        if code == ca.OP_NEG:
            signed.append((parts[0][0], not parts[0][1]))
        elif code in (ca.OP_MUL, ca.OP_DIV):
            signed.append(product(code, parts))
        elif code in (ca.OP_ADD, ca.OP_SUB):
            (a, minus_a), (b, minus_b) = parts
            if minus_a == (minus_b != (code == ca.OP_SUB)):
                signed.append((emit(Instruction(ca.OP_ADD, (min(a, b), max(a, b)))), minus_a))
            else:
                signed.append((emit(Instruction(ca.OP_SUB, (b, a) if minus_a else (a, b))), False))
        else:
            taken = (place for place, _ in parts) if code == ca.OP_SQ else map(plain, parts)
            signed.append((emit(Instruction(code, tuple(taken), value)), False))
    results = tuple(plain(signed[place]) for place in program.results)
    return Program(program.sizes, tuple(made), results)
