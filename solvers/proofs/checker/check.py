"""The checker's one entry."""

from collections.abc import Callable
from typing import Any

from flint import ctx

from feasym.solvers.proofs.checker import claims, levels, sets
from feasym.solvers.proofs.checker.cells import RejectedError
from feasym.symbolic.errors import ModelError, SolverError

_BITS = 128
_CHECKS: dict[type, Callable[[Any], int]] = {
    claims.LevelCertificate: levels.check_level,
    claims.ArrivalCertificate: levels.check_arrivals,
    claims.BarrierCertificate: levels.check_barrier,
    claims.InnerCertificate: sets.check_inner,
    claims.HullCertificate: sets.check_hull,
    claims.LossCertificate: sets.check_losses,
}


def check_certificate(certificate: Any) -> int:
    """How many cells and runs were checked. It raises `SolverError` at the first that fails."""
    try:
        with ctx.workprec(_BITS):
            return _CHECKS[type(certificate)](certificate)
    except RejectedError as fault:
        raise SolverError(f"The certificate is rejected: {fault}.") from None
    except ModelError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, ZeroDivisionError) as fault:
        raise SolverError("The certificate is rejected: its parts do not fit together.") from fault
