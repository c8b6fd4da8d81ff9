"""A body for one point that takes every function from the C library, and so gives the same bits as exported C."""

from feasym.codegen.llvm.body import Body
from feasym.codegen.llvm.elementary import _by_lane

_SINCOS = """declare double @sin(double)
declare double @cos(double)
define internal fastcc {double, double} @lanes.sincos(double %x, i64 %used) {
%sin = call double @sin(double %x)
%cos = call double @cos(double %x)
%half = insertvalue {double, double} poison, double %sin, 0
%both = insertvalue {double, double} %half, double %cos, 1
ret {double, double} %both
}"""


class LibmBody(Body):
    def _declarations(self) -> list[str]:
        called, self._library = self._library, {}
        lines = [_SINCOS] if called.pop("sincos", 0) else []
        lines += [line for name, count in called.items() for line in _by_lane(name, count, self._lanes, "lanes")]
        return lines + super()._declarations()
