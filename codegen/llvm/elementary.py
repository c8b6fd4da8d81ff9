"""Elementary functions across lanes, each within three units in the last place, or 1e-29 near a zero of sin or cos.

sin, cos, exp, log, atan and tanh reduce the argument and sum a series, with the same arithmetic at every width.
Arguments beyond the reduction's reach, and all other functions, go to the C library one lane at a time. Every
function's last argument is the number of lanes that hold a point.
"""

import math
from collections.abc import Sequence
from fractions import Fraction

from feasym.codegen.llvm.lanes import Lanes

_HALF_PI = Fraction("1.57079632679489661923132169163975144209858469968755")
_LOG_TWO = Fraction("0.69314718055994530941723212145817656807550013436026")
# The Chebyshev fit of (atan(r) / r - 1) / r², in powers of r².
_ATAN = [
    -0.3333333333333333,
    0.1999999999999548,
    -0.14285714284657894,
    0.11111111014561013,
    -0.09090904549884611,
    0.07692182535116648,
    -0.06664502215671447,
    0.058580687568615106,
    -0.05085030492810941,
    0.03921955253255129,
    -0.019162068915902577,
]
_ROUNDER = 1.5 * 2.0**52  # adding it rounds to an integer, which then stands in the lowest bits


def definition(name: str, operands: int, lanes: Lanes) -> list[str]:
    """The IR that `@lanes.<name>` needs. `sincos` returns both values."""
    if name == "sincos":
        return [_sincos(lanes), *_by_lane("sin", 1, lanes, "libm"), *_by_lane("cos", 1, lanes, "libm")]
    if name in ("tanh", "atan"):
        return [(_tanh if name == "tanh" else _atan)(lanes)]
    if name in ("exp", "log"):
        return [(_exp if name == "exp" else _log)(lanes), *_by_lane(name, 1, lanes, "libm")]
    return _by_lane(name, operands, lanes, "lanes")


class _Writer:
    """One function of %x. Operands are the names of values, or Python numbers."""

    def __init__(self, lanes: Lanes) -> None:
        self.lanes, self.lines = lanes, list[str]()
        self.T, self.I, self.M, self.V = (lanes.words[key] for key in "TIMV")

    def emit(self, text: str) -> str:
        self.lines.append(f"%t{len(self.lines)} = {text}")
        return f"%t{len(self.lines) - 1}"

    def real(self, code: str, *operands: str | float) -> str:
        return self.emit(f"{code} {self.T} " + ", ".join(map(self._real, operands)))

    def whole(self, code: str, a: str, b: str | int) -> str:
        return self.emit(f"{code} {self.I} {a}, {b if isinstance(b, str) else self.lanes.integer(b)}")

    def intrinsic(self, name: str, *operands: str | float) -> str:
        listed = ", ".join(f"{self.T} {self._real(operand)}" for operand in operands)
        return self.emit(f"call {self.T} @llvm.{name}.{self.V}({listed})")

    def fma(self, a: str | float, b: str | float, c: str | float) -> str:
        return self.intrinsic("fmuladd", a, b, c)

    def select(self, mask: str, a: str | float, b: str | float) -> str:
        return self.emit(f"select {self.M} {mask}, {self.T} {self._real(a)}, {self.T} {self._real(b)}")

    def bits(self, value: str) -> str:
        return self.emit(f"bitcast {self.T} {value} to {self.I}")

    def from_bits(self, value: str) -> str:
        return self.emit(f"bitcast {self.I} {value} to {self.T}")

    def series(self, x: str, coefficients: Sequence[float]) -> str:
        total = self._real(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            total = self.fma(total, x, coefficient)
        return total

    def reduce(self, x: str, period: Fraction, pieces: int) -> tuple[str, str]:
        """x = n period + r, as n in the lowest bits and r. Each product of n < 2^20 and a leading piece is exact."""
        shifted = self.fma(x, float(1 / period), _ROUNDER)
        n = self.real("fsub", shifted, _ROUNDER)
        for index in range(1, pieces + 1):
            piece = period if index == pieces else Fraction(round(period * 2 ** (32 * index)), 2 ** (32 * index))
            x, period = self.fma(n, -float(piece), x), period - piece
        return self.bits(shifted), x

    def exponential(self, x: str) -> tuple[str, str]:
        """exp(x) = scale (1 + rest), as the power of two `scale` and `rest`."""
        n, r = self.reduce(x, _LOG_TWO, 2)
        rest = self.fma(self.real("fmul", r, r), self.series(r, [1 / math.factorial(k) for k in range(2, 14)]), r)
        return self.from_bits(self.whole("shl", self.whole("add", n, 1023), 52)), rest

    def finish(self, name: str, results: dict[str, str], beyond: str = "") -> str:
        """The function that returns `results`. Lanes marked `beyond` take the library's functions of those names."""
        kind = self.T if len(results) == 1 else f"{{{self.T}, {self.T}}}"
        if beyond:
            packed = f"i{self.lanes.width}"
            mask = self.emit(f"bitcast {self.M} {beyond} to {packed}")
            self.lines += [f"br i1 {self.emit(f'icmp ne {packed} {mask}, 0')}, label %rare, label %usual", "rare:"]
            calls = {key: self.emit(f"call fastcc {self.T} @libm.{key}({self.T} %x, i64 %used)") for key in results}
            self._return(kind, [self.select(beyond, calls[key], value) for key, value in results.items()])
            self.lines.append("usual:")
        self._return(kind, list(results.values()))
        head = f"define internal fastcc {kind} @lanes.{name}({self.T} %x, i64 %used) nounwind {{"
        return "\n".join([head, *self.lines, "}"])

    def _return(self, kind: str, values: list[str]) -> None:
        whole = values[0] if len(values) == 1 else "poison"
        for index, value in enumerate(values if len(values) > 1 else ()):
            whole = self.emit(f"insertvalue {kind} {whole}, {self.T} {value}, {index}")
        self.lines.append(f"ret {kind} {whole}")

    def _real(self, operand: str | float) -> str:
        return operand if isinstance(operand, str) else self.lanes.real(operand)


def _sincos(lanes: Lanes) -> str:
    w = _Writer(lanes)
    size = w.intrinsic("fabs", "%x")
    quadrant, r = w.reduce(size, _HALF_PI, 3)
    square = w.real("fmul", r, r)
    odd = w.series(square, [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, 9)])
    sine = w.fma(w.real("fmul", square, r), odd, r)
    cosine = w.series(square, [(-1) ** k / math.factorial(2 * k) for k in range(9)])
    swap = w.whole("icmp ne", w.whole("and", quadrant, 1), 0)

    def signed(value: str, sign: str) -> str:
        return w.from_bits(w.whole("xor", w.bits(value), w.whole("and", sign, -(2**63))))

    results = {
        "sin": signed(w.select(swap, cosine, sine), w.whole("xor", w.whole("shl", quadrant, 62), w.bits("%x"))),
        "cos": signed(w.select(swap, sine, cosine), w.whole("shl", w.whole("add", quadrant, 1), 62)),
    }
    return w.finish("sincos", results, w.real("fcmp ogt", size, 1e6))


def _exp(lanes: Lanes) -> str:
    w = _Writer(lanes)
    scale, rest = w.exponential("%x")
    value = w.real("fmul", scale, w.real("fadd", rest, 1.0))
    return w.finish("exp", {"exp": value}, w.real("fcmp ogt", w.intrinsic("fabs", "%x"), 708.0))


def _tanh(lanes: Lanes) -> str:
    """tanh |x| = m / (m + 2), with m = exp(2 |x|) - 1. It rounds to 1 beyond 20."""
    w = _Writer(lanes)
    size = w.intrinsic("fabs", "%x")
    size = w.select(w.real("fcmp ogt", size, 20.0), 20.0, size)
    scale, rest = w.exponential(w.real("fadd", size, size))
    m = w.fma(scale, rest, w.real("fsub", scale, 1.0))
    return w.finish("tanh", {"tanh": w.intrinsic("copysign", w.real("fdiv", m, w.real("fadd", m, 2.0)), "%x")})


def _atan(lanes: Lanes) -> str:
    """atan |x| = angle + atan r, with an angle of 0, π/4 or π/2 that leaves |r| <= tan(π/8)."""
    w = _Writer(lanes)
    size = w.intrinsic("fabs", "%x")
    middle, far = (w.real("fcmp ogt", size, math.sqrt(2) + side) for side in (-1, 1))

    def pick(*options: str | float) -> str:
        return w.select(far, options[2], w.select(middle, options[1], options[0]))

    r = w.real("fdiv", pick(size, w.real("fsub", size, 1.0), -1.0), pick(1.0, w.real("fadd", size, 1.0), size))
    square, rest = w.real("fmul", r, r), float(_HALF_PI - Fraction(math.pi / 2))
    fourth = w.real("fmul", square, square)
    series = w.fma(w.series(fourth, _ATAN[1::2]), square, w.series(fourth, _ATAN[::2]))
    small = w.real("fadd", w.fma(w.real("fmul", square, r), series, pick(0.0, rest / 2, rest)), r)
    return w.finish(
        "atan", {"atan": w.intrinsic("copysign", w.real("fadd", small, pick(0.0, math.pi / 4, math.pi / 2)), "%x")}
    )


def _log(lanes: Lanes) -> str:
    """x = 2^n (1 + f) with 1 + f between √½ and √2, and log(1 + f) = 2 atanh(s) with s = f / (2 + f)."""
    w = _Writer(lanes)
    bits = w.bits("%x")
    exponent = w.whole("ashr", w.whole("sub", bits, w.bits(lanes.real(math.sqrt(0.5)))), 52)
    f = w.real("fsub", w.from_bits(w.whole("sub", bits, w.whole("shl", exponent, 52))), 1.0)
    n = w.emit(f"sitofp {w.I} {exponent} to {w.T}")
    s = w.real("fdiv", f, w.real("fadd", f, 2.0))
    square = w.real("fmul", s, s)
    tail = w.real("fmul", square, w.series(square, [2 / (2 * k + 1) for k in range(1, 11)]))
    near = w.fma(s, w.real("fsub", tail, f), f)  # 2 s = f - s f
    value = w.fma(n, float(_LOG_TWO), w.fma(n, float(_LOG_TWO - Fraction(float(_LOG_TWO))), near))
    beyond = w.emit(f"or {w.M} {w.real('fcmp ult', '%x', 1e-300)}, {w.real('fcmp ogt', '%x', 1e300)}")
    return w.finish("log", {"log": value}, beyond)


def _by_lane(name: str, operands: int, lanes: Lanes, prefix: str) -> list[str]:
    kind, names = lanes.words["T"], "ab"[:operands]
    lines = [
        f"define internal fastcc {kind} @{prefix}.{name}({''.join(f'{kind} %{n}, ' for n in names)}i64 %used) {{",
        "start:",
        *(f"%{n}.all = alloca {kind}\nstore {kind} %{n}, ptr %{n}.all" for n in names),
        "br label %lane\nlane:\n%i = phi i64 [0, %start], [%next, %lane]",
        *(f"%{n}.at = getelementptr double, ptr %{n}.all, i64 %i\n%{n}.i = load double, ptr %{n}.at" for n in names),
        f"%value = call double @{name}({', '.join(f'double %{n}.i' for n in names)})",
        "store double %value, ptr %a.at\n%next = add i64 %i, 1\n%more = icmp ult i64 %next, %used",
        "br i1 %more, label %lane, label %done\ndone:",
        f"%all = load {kind}, ptr %a.all\nret {kind} %all\n}}",
    ]
    return [f"declare double @{name}({', '.join(['double'] * operands)})", "\n".join(lines)]
