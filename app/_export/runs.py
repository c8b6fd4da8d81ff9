"""A nonlinear plant's largest EFR in C: its tables, and the runs of its safest input, as `kernels.run` makes them."""

import numpy as np

from feasym._export.printers import graph, grid_look_up, table
from feasym.solvers.core.model import lowered
from feasym.solvers.viability.game import step_and_rows
from feasym.solvers.viability.grid_set import GridSet
from feasym.symbolic.errors import ModelError

MAX_NODES = 2_000_000
SLACK = 1e-9  # far above the round-off of a look-up, so that C is never the more optimistic


def grid_tables(safe_set: GridSet) -> str:
    """`look_up(x, at)`, which fills in at[PESSIMISTIC], at[OPTIMISTIC] and at[CORE]."""
    if (nodes := safe_set.pessimistic.values.size) > MAX_NODES:
        raise ModelError(f"resolution: {nodes:,} nodes are more than the {MAX_NODES:,} of a C table; lower it.")
    tables = grid_look_up("look_up", safe_set.pessimistic, safe_set.optimistic, safe_set.core)
    return f"enum {{ PESSIMISTIC, OPTIMISTIC, CORE }};\n{tables}"


def safest_runs(safe_set: GridSet) -> str:
    """`lasts(x, least_steps, u)`, and `advance(x, u, w, out)`, which gives the next state and then ROWS limits."""
    if safe_set.step is not None:
        raise ModelError("[time] step: this set has no core, so its C code must run the plant; add a sampling time.")
    model, game = lowered(safe_set.problem), safe_set.overstated
    x, u, w, advance = model.x, model.u, model.w, step_and_rows(model, None)
    sizes = {"STATES": x.numel(), "INPUTS": u.numel(), "ROWS": game.rows, "TRIED": len(game.inputs)}
    sizes |= {"DISTURBANCES": w.numel(), "SAMPLES": len(game.disturbances), "MAX_STEPS": safe_set.max_steps}
    sizes |= {"ROUNDS": safe_set.rounds, "HAS_CORE": int(safe_set.has_core)}
    matters = np.array([len(axis) > 1 for axis in safe_set.pessimistic.axes])
    level = float(safe_set.core_level) if safe_set.has_core else 0.0
    return f"""
enum {{ {", ".join(f"{name} = {size}" for name, size in sizes.items())} }};
static const double level_floor = {float(safe_set.floor)!r}, core_level = {level!r};
{table("tried", game.inputs)}{table("spacing", game.spacing)}{table("searched", game.bounds)}\
{table("overstated", game.disturbances)}{table("matters", matters, "int")}
{graph("advance", advance, x=x, u=u, w=w)}{_RUNS}"""


_RUNS = """
/* The margin after an input, at the worst disturbance. The constraints break ties, and breaking one costs most. */
static double score(const double x[], const double u[], int which, double after[])
{
    double worst = -INFINITY;
    for (int k = 0; k < SAMPLES; ++k) {
        double out[STATES + ROWS], at[3], h = -INFINITY, value = 1e30;
        int finite = 1;
        advance(x, u, overstated + k * DISTURBANCES, out);
        for (int i = 0; i < STATES + ROWS; ++i) finite &= isfinite(out[i]) != 0;
        for (int r = 0; r < ROWS; ++r) h = fmax(h, out[STATES + r]);
        if (finite) {
            if (!look_up(out, at)) at[which] = fmax(at[which], which == PESSIMISTIC ? level_floor : -level_floor);
            value = fmax(at[which], h) + (1e-4 * h + (h > 0 ? 1e3 : 0.0));
        }
        if (k == 0 || value > worst) {
            worst = value;
            for (int i = 0; i < STATES + ROWS; ++i) after[i] = out[i];
        }
    }
    return worst;
}

/* The listed inputs, then ever shorter steps to each side of the best; for longer while some break a constraint. */
static double best_input(const double x[], int which, double best[], double best_after[])
{
    const int rounds = which == PESSIMISTIC ? ROUNDS : 8;
    double least = INFINITY, width = 1.0, u[INPUTS + 1] = {0}, after[STATES + ROWS] = {0};
    int useful = 1, keeps = 0, breaks = 0;
    for (int trial = 0, done = 0, move = 0;; ++trial) {
        if (trial < TRIED) {
            for (int j = 0; j < INPUTS; ++j) u[j] = tried[trial * INPUTS + j];
        } else {
            if (INPUTS == 0) break;
            if (move == 0) {
                const int pressed = keeps && breaks;
                if (done >= (pressed ? 40 : rounds) || !(useful || pressed)) break;
                width /= 2;
                useful = 0;
                breaks &= done++ < 5;
            }
            const int j = move / 2;
            for (int i = 0; i < INPUTS; ++i) u[i] = best[i];
            u[j] = fmin(fmax(best[j] + (move % 2 ? width : -width) * spacing[j], searched[2 * j]), searched[2 * j + 1]);
            useful |= searched[2 * j] < best[j] && best[j] < searched[2 * j + 1];
            if (++move == 2 * INPUTS) move = 0;
            if (u[j] == best[j]) continue;
        }
        const double value = score(x, u, which, after);
        int broken = 0;
        for (int r = 0; r < ROWS; ++r) broken |= after[STATES + r] > 0;
        keeps |= !broken;
        breaks |= broken;
        if (trial == 0 || value < least) {
            least = value;
            useful = 1;
            for (int j = 0; j < INPUTS; ++j) best[j] = u[j];
            for (int i = 0; i < STATES + ROWS; ++i) best_after[i] = after[i];
        }
    }
    return least;
}

/* Follow the safest input. Returns 1 once the run is in the core or, with no disturbance, rests to the last bit. */
static int follow(const double start[], int which, int least_steps, double first[])
{
    double x[STATES], u[INPUTS + 1] = {0}, after[STATES + ROWS] = {0}, at[3];
    for (int i = 0; i < STATES; ++i) x[i] = start[i];
    for (int step = 0; step <= least_steps + MAX_STEPS; ++step) {
        if (HAS_CORE != 0 && step >= least_steps && look_up(x, at) && at[CORE] <= core_level) return 1;
        const double value = best_input(x, which, u, after);
        int resting = SAMPLES == 1;
        for (int j = 0; j < INPUTS && step == 0; ++j) first[j] = u[j];
        if (value >= 1e30) break;
        for (int r = 0; r < ROWS; ++r)
            if (after[STATES + r] > 1e-11) return 0;
        for (int i = 0; i < STATES; ++i) {
            resting &= after[i] == x[i] || !matters[i];
            x[i] = after[i];
        }
        if (resting) return 1;
    }
    return 0;
}

/* Whether a run from x keeps the constraints for ever, and its first input. */
static int lasts(const double x[], int least_steps, double first[])
{
    return (HAS_CORE != 0 && follow(x, PESSIMISTIC, least_steps, first)) || follow(x, OPTIMISTIC, least_steps, first);
}
"""
