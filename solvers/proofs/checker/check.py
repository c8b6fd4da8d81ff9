"""The checker's one entry."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from feasym.solvers.proofs.checker import barriers, claims, levels, runs, sets
from feasym.solvers.proofs.checker.cells import RejectedError
from feasym.solvers.proofs.checker.intervals import exactly
from feasym.symbolic.errors import ModelError

_CHECKS: dict[type, Callable[[Any], int]] = {
    claims.LevelCertificate: levels.check_level,
    claims.ArrivalCertificate: runs.check_arrivals,
    claims.BarrierCertificate: barriers.check_barrier,
    claims.InnerCertificate: sets.check_inner,
    claims.HullCertificate: sets.check_hull,
    claims.LossCertificate: runs.check_losses,
}


@contextmanager
def fitting() -> Iterator[None]:
    """A file's arrays may have any shapes, and those that do not fit are a rejection."""
    try:
        yield
    except ModelError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as fault:
        raise RejectedError("its parts do not fit together") from fault


@fitting()
@exactly()
def check_certificate(certificate: Any) -> int:
    """How many cells and runs were checked. It raises `RejectedError` at the first that fails."""
    return _CHECKS[type(certificate)](certificate)
