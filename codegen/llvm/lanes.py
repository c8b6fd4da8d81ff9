"""How IR spells values that hold one number for each of several points."""

import struct
from dataclasses import dataclass
from functools import cached_property


@dataclass(frozen=True)
class Lanes:
    """A width of 1 is plain scalars."""

    width: int

    def of(self, element: str) -> str:
        return element if self.width == 1 else f"<{self.width} x {element}>"

    def real(self, value: float) -> str:
        return self._spread("double", "0x" + struct.pack(">d", value).hex())

    def integer(self, value: int) -> str:
        return self._spread("i64", str(value))

    @cached_property
    def words(self) -> dict[str, str]:
        """The fields of the IR templates."""
        return {
            "T": self.of("double"),
            "I": self.of("i64"),
            "M": self.of("i1"),
            "V": "f64" if self.width == 1 else f"v{self.width}f64",
            "W": str(self.width),
            "zero": self.real(0.0),
            "one": self.real(1.0),
        }

    def _spread(self, element: str, literal: str) -> str:
        return literal if self.width == 1 else f"splat ({element} {literal})"
