"""Which solver an MPC gets."""

from contextlib import suppress

from feasym.solvers.control.controller import Controller
from feasym.solvers.control.mpc.exact_ifr import WithExactIFR
from feasym.solvers.control.mpc.regions.mpc import LinearMPC
from feasym.solvers.control.mpc.regions.program import NotConvexError, is_linear, is_quadratic
from feasym.solvers.core.model import Model, lowered
from feasym.symbolic.errors import ModelError
from feasym.symbolic.mpc import INVARIANT, MPC
from feasym.symbolic.rows import virtual_rows


def mpc_controller(model: Model, mpc: MPC, varying: bool) -> Controller:
    """If `varying`, it takes signals and parameters as they come."""
    if computed := mpc.terminal == INVARIANT:
        from feasym.solvers.control.mpc.terminal import with_invariant_terminal  # slow to import

        problem, mpc = with_invariant_terminal(model.problem, mpc)
        model = lowered(problem)
    plant, cost = model.plant, model.problem.cost
    virtual = virtual_rows(plant, model.problem.constraints, mpc)
    if not plant.inputs:
        raise ModelError("[inputs]: an MPC needs at least one; add it with its bounds, such as u = [-1, 1].")
    if plant.uses_time(*plant.f, cost.stage, cost.terminal, *(limit.h for limit in virtual.limits)):
        raise ModelError("the model uses the time t, which an MPC cannot predict with; make t a state.")
    if mpc.solver:
        from feasym.solvers.control.mpc.nlp import CasadiMPC

        return CasadiMPC(model, mpc)
    if is_quadratic(model, virtual) and not varying and mpc.iterations is None:
        with suppress(NotConvexError):
            return LinearMPC(model, mpc, computed)
    from feasym.solvers.control.mpc.sqp.mpc import NonlinearMPC  # it loads LLVM, which linear maps do without

    own = NonlinearMPC(model, mpc)
    return WithExactIFR(own, mpc) if is_linear(model, virtual) and not varying else own
