"""A program rewritten in the few operations that the interval interpreter knows."""

import math

import numpy as np

from feasym.codegen.intervals import arithmetic as op
from feasym.codegen.operations import OPERATIONS
from feasym.codegen.program import Program

_AS_THEY_ARE = ("sub", "mul", "neg", "sq", "inv", "fabs", "fmax", "floor", "ceil", "sign", "lt", "le", "eq")
_LARGEST_POWER = 1024


class Tape:
    """`rows` holds (code, a, b, c, varies), and `numbers` each constant's ends.

    `varies` says whether the row depends on the first `varying` inputs. A library function's `b` is its slope,
    and a selection gives `a` where `c` is true and `b` elsewhere.
    """

    def __init__(self, program: Program, varying: int, rounded: bool = True) -> None:
        self._rows: list[tuple[int, int, int, int]] = []
        self._known: dict[tuple[int, int, int, int], int] = {}
        self._values: dict[int, float] = {}
        self._constants: dict[float, int] = {}
        self._halves: dict[int, tuple[int, int]] = {}
        self._zero, self._one = self._number(0.0), self._number(1.0)
        starts, places = np.cumsum([0, *program.sizes]).tolist(), list[int]()
        for code, operands, value in program.instructions:
            if code == op.INPUT:
                places.append(self._add(code, starts[value[0]] + value[1]))
            elif code == op.CONSTANT:
                places.append(self._number(value))
            else:
                places.append(self._rewritten(code, *(places[operand] for operand in operands)))
        self._finish([places[place] for place in program.results], varying, rounded)

    def _finish(self, results: list[int], varying: int, rounded: bool) -> None:
        live = {self._zero, *results}
        for place in reversed(range(len(self._rows))):
            if place in live and self._rows[place][0] not in (op.INPUT, op.CONSTANT):
                live.update(self._rows[place][1:])
        moved = {place: index for index, place in enumerate(sorted(live))}
        rows: list[tuple[int, ...]] = []
        for place in moved:
            code, *operands = self._rows[place]
            if code in (op.INPUT, op.CONSTANT):
                rows.append((code, operands[0], 0, 0, code == op.INPUT and operands[0] < varying))
            else:
                operands = [moved[operand] for operand in operands]
                rows.append((code, *operands, any(rows[operand][4] for operand in operands)))
        self.rows, self.results = np.array(rows, np.int64), np.array([moved[place] for place in results], np.int64)
        values = np.array([self._values.get(place, 0.0) for place in moved])
        # Lowering has rounded the model's numbers, and may have multiplied a few of them together.
        self.numbers = np.sort(values[:, None] * (1 + np.array([-4, 4]) * op.ROUNDING * rounded), axis=1)

    def _add(self, code: int, a: int, b: int = 0, c: int = 0) -> int:
        if (row := (code, a, b, c)) not in self._known:
            self._known[row] = len(self._rows)
            self._rows.append(row)
        return self._known[row]

    def _number(self, value: float) -> int:
        if value not in self._constants:
            self._constants[value] = place = self._add(op.CONSTANT, len(self._rows))
            self._values[place] = value
        return self._constants[value]

    def _rewritten(self, code: int, a: int, b: int = 0) -> int:
        add, zero = self._add, self._zero
        match OPERATIONS[code].name:
            case "add":
                return self._joined(a, b) or add(code, a, b)
            case "if_else_zero":
                return self._select(a, b, zero)
            case "twice":
                return add(op.ADD, a, a)
            case "div":
                return add(op.MUL, a, add(op.INV, b))
            case "pow":
                return self._power(a, b)
            case "fmin":
                return self._smaller(a, b)
            case "not":
                return self._negated(a)
            case "ne":
                return self._negated(add(op.EQ, a, b))
            case "and" | "or" as name:
                both = add(op.FABS, a), add(op.FABS, b)
                return add(op.LT, zero, self._smaller(*both) if name == "and" else add(op.FMAX, *both))
            case "hypot":
                return self._rewritten(op.SQRT, add(op.ADD, add(op.SQ, a), add(op.SQ, b)))
            case "copysign":  # the sign of a zero is not known
                size = add(op.FABS, a)
                either = add(op.SELECT, size, add(op.NEG, size), add(op.LT, self._one, self._one))
                return add(op.SELECT, either, add(op.MUL, size, add(op.SIGN, b)), add(op.EQ, b, zero))
            case "fmod" | "remainder" as name:
                ratio = self._rewritten(op.DIV, a, b)
                nearest = add(op.FLOOR, add(op.ADD, ratio, self._number(0.5)))
                return add(op.SUB, a, add(op.MUL, b, add(op.TRUNCATE, ratio) if name == "fmod" else nearest))
            case "atan2":
                return self._angle(a, b)
            case name if name in _AS_THEY_ARE:
                return add(code, a, b)
        return add(code, a, self._slope(code, a))

    def _slope(self, code: int, a: int) -> int:
        """The derivative of a library function, or the zero row where the interpreter has its own rule."""
        add, one = self._add, self._one
        if code in (op.SIN, op.COS, op.SINH, op.COSH, op.EXP, op.EXPM1, op.SQRT, op.TAN, op.TANH):
            return self._zero
        square = add(op.SQ, a)
        if code == op.ERF:
            return add(op.MUL, self._number(2 / math.sqrt(math.pi)), add(op.EXP, add(op.NEG, square)))
        above, below = add(op.ADD, one, square), add(op.SUB, one, square)
        divisor = {
            op.LOG: a,
            op.LOG1P: add(op.ADD, one, a),
            op.ATAN: above,
            op.ATANH: below,
            op.ASINH: add(op.SQRT, above),
            op.ASIN: add(op.SQRT, below),
            op.ACOS: add(op.NEG, add(op.SQRT, below)),
            op.ACOSH: add(op.SQRT, add(op.NEG, below)),
        }[code]
        return add(op.INV, divisor)

    def _power(self, base: int, exponent: int) -> int:
        add, value = self._add, self._values.get(exponent, math.nan)
        if not ((2 * value).is_integer() and abs(value) <= _LARGEST_POWER):
            return add(op.EXP, add(op.MUL, exponent, self._rewritten(op.LOG, base)))
        if not value.is_integer():
            base, value = add(op.SQRT, base), 2 * value
        result = base if value else self._one
        for digit in f"{abs(int(value)):b}"[1:]:
            result = add(op.MUL, add(op.SQ, result), base) if digit == "1" else add(op.SQ, result)
        return add(op.INV, result) if value < 0 else result

    def _angle(self, y: int, x: int) -> int:
        """From y/x on the right, and x/y elsewhere. There is no bound on the cut."""
        add = self._add
        right = self._rewritten(op.ATAN, self._rewritten(op.DIV, y, x))
        turned = self._rewritten(op.ATAN, self._rewritten(op.DIV, x, y))
        left = add(op.SUB, add(op.MUL, self._number(math.pi / 2), add(op.SIGN, y)), turned)
        return add(op.SELECT, right, left, add(op.LT, add(op.FABS, y), x))

    def _smaller(self, a: int, b: int) -> int:
        return self._add(op.NEG, self._add(op.FMAX, self._add(op.NEG, a), self._add(op.NEG, b)))

    def _negated(self, truth: int) -> int:
        code, a, b, _ = self._rows[truth]
        if code in (op.LT, op.LE):
            return self._add(op.LT if code == op.LE else op.LE, b, a)
        return self._add(op.EQ, truth, self._zero)

    def _select(self, truth: int, a: int, b: int) -> int:
        """A choice of the larger or the smaller is continuous, so its slopes stay usable."""
        code, left, right, _ = self._rows[truth]
        if code in (op.LT, op.LE) and {a, b} == {left, right}:
            place = self._add(op.FMAX, a, b) if a == right else self._smaller(a, b)
        else:
            place = self._add(op.SELECT, a, b, truth)
        if b == self._zero:
            self._halves[place] = truth, a
        return place

    def _joined(self, first: int, second: int) -> int | None:
        """CasADi writes a choice as the sum of two halves, whose separate bounds would never meet."""
        if first in self._halves and second in self._halves:
            (truth, a), (other, b) = self._halves[first], self._halves[second]
            if other == self._negated(truth) or truth == self._negated(other):
                return self._select(truth, a, b)
        return None
