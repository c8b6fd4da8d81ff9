"""The explicit law in C beside a batched DAQP solve of the same programs."""

import tempfile

import numpy as np
from harness import row, timed

import feasym as fs
from feasym._export.printers import named
from feasym.codegen.program import Program
from feasym.codegen.routine import Routine
from feasym.codegen.targets import c
from feasym.solvers.control.controller import Status


def exported(controller):
    """The C law on a batch. Each row of its answer is the status and then the input."""
    plant = controller.setup.problem.plant
    with tempfile.TemporaryDirectory() as folder:
        seconds, (header, source, *_) = timed(lambda: fs.export(controller, folder, target="c"))
        routine = Routine("law", "", (named("x", plant.x),), (1 + len(plant.u),), Program((), (), ()))
        text = f"{source.read_text()}{c.prototype(routine)} {{ out[0] = {source.stem}_input(x, out + 1); }}\n"
        return seconds, c.load(text, [routine], (header.name, header.read_text()))[0]


def compare(job, controller, count):
    mpc, window = controller.setup.close().controller, controller.setup.problem.plant.window
    states = np.random.default_rng(7).uniform(*window.T, (count, len(window)))
    export_time, law = exported(controller)
    ours, found = timed(lambda: law([states]), 5)

    # DAQP's time leaves out the limits' matrix product and the checks of its answers.
    program, solver = mpc.program, mpc.critical.solver
    upper = program.W @ program.scaled(states.T) / solver.norms
    given = np.repeat(program.c[:, None], count, 1), np.full(upper.shape, -np.inf), upper
    theirs, _ = timed(lambda: solver.daqp.solve(*given), 2)

    action = mpc.act(states.T, mpc.start(count))
    solved = action.status == Status.SOLVED
    differing = int((found[:, 0] != ~solved).sum())
    error = np.abs(found[solved, 1:] - action.inputs.T[solved]).max()
    note = f"{count:,} states, {differing} verdicts differ, inputs within {error:.1e}; export {export_time:.1f} s"
    row(f"explicit MPC in C, {job}, a call", ours / count, "batched DAQP", theirs / count, note)


def main(count=100_000):
    for name, horizon in (
        ("braking", 5),
        ("braking", 20),
        ("double_integrator", 3),
        ("double_integrator", 10),
        ("unstable", 10),
    ):
        compare(f"{name}, horizon {horizon}", fs.controller(fs.load(name), fs.MPC(horizon)), count)


if __name__ == "__main__":
    main()
