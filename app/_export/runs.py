"""A nonlinear plant's largest EFR in C: its tables, and the runs of its safest input, as `kernels.run` makes them."""

import casadi as ca
import numpy as np

from feasym._export.printers import graph, grid_look_up, table
from feasym.solvers.core.model import lowered
from feasym.solvers.loop.trend import FAINT, STEADY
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
    x, u, w = model.x, model.u, model.w
    step = model.function(model.next_state, model.h / ca.DM(model.limit_scales) if model.limits else ca.SX(-1.0))
    after, now = step(x, u, w, model.values, 0.0)
    turns = zip(after.elements(), model.plant.states, model.window.tolist(), strict=True)
    after = ca.vertcat(*(v - (b - a) * ca.floor((v - a) / (b - a)) if s.periodic else v for v, s, (a, b) in turns))
    then = step(after, u, w, model.values, 0.0)[1]
    rows = [(then if alone else now)[i] for i, alone in enumerate(model.on_state.tolist() or [True])]
    sizes = {"STATES": x.numel(), "INPUTS": u.numel(), "ROWS": len(rows), "TRIED": len(game.inputs)}
    sizes |= {"DISTURBANCES": w.numel(), "SAMPLES": len(game.disturbances), "PATIENCE": safe_set.max_steps}
    sizes |= {"ROUNDS": safe_set.rounds, "HAS_CORE": int(safe_set.has_core)}
    matters = np.array([len(axis) > 1 for axis in safe_set.pessimistic.axes])
    level = float(safe_set.core_level) if safe_set.has_core else 0.0
    return f"""
enum {{ {", ".join(f"{name} = {size}" for name, size in sizes.items())} }};
static const double level_floor = {float(safe_set.floor)!r}, core_level = {level!r};
static const double faint = {FAINT!r}, steady = {STEADY!r};
{table("tried", game.inputs)}{table("spacing", game.spacing)}{table("searched", game.bounds)}\
{table("overstated", game.disturbances)}{table("per_scale", matters / game.scales)}
{graph("advance", ca.cse(ca.vertcat(after, *rows)), x=x, u=u, w=w)}{_RUNS}"""


_RUNS = """
enum { BROKE, IN_CORE, SETTLED };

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

/* The highest and lowest value of a state or a constraint in this span and the last, and how far the lowest fell. */
typedef struct { double high, low, earlier_high, earlier_low, earlier_fall; } Trend;

/* Whether the span that ends now leaves a doubt: a constraint peaks higher, or recedes ever more slowly, or a
 * `watched` state drifts or has a dying swing. Starts the next span. */
static int in_doubt(Trend trends[], const double after[], int watched)
{
    int doubt = 0;
    for (int i = 0; i < STATES + ROWS; ++i) {
        Trend *t = trends + i;
        const double rise = t->high - t->earlier_high, fall = t->earlier_low - t->low, swing = t->high - t->low;
        if (i >= STATES) {
            doubt |= rise > 1e-11 + 1e-3 * fmin(swing, -t->high);
            doubt |= 1e-9 + swing / 2 < fall && fall < steady * t->earlier_fall;
        } else if (watched) {
            doubt |= (fmax(rise, fall) - swing / 20) * per_scale[i] > 1e-9;
            doubt |= swing * per_scale[i] > faint && -(rise + fall) > swing / 20;
        }
        *t = (Trend){after[i], after[i], t->high, t->low, fall};
    }
    return doubt;
}

/* Follow the safest input until the run is in the core, comes to rest, or a span leaves no doubt. */
static int follow(const double start[], int which, int least_steps, double first[])
{
    double x[STATES], u[INPUTS + 1] = {0}, after[STATES + ROWS] = {0}, at[3], last_move = INFINITY;
    Trend trends[STATES + ROWS] = {{0.0, 0.0, 0.0, 0.0, 0.0}};
    int still = 0, span_end = PATIENCE / 4;
    for (int i = 0; i < STATES; ++i) x[i] = start[i];
    for (int step = 0; step <= 4 * PATIENCE; ++step) {
        if (HAS_CORE != 0 && step >= least_steps && look_up(x, at) && at[CORE] <= core_level) return IN_CORE;
        const double value = best_input(x, which, u, after);
        double move = 0.0;
        for (int j = 0; j < INPUTS && step == 0; ++j) first[j] = u[j];
        if (value >= 1e30) break;
        for (int i = 0; i < STATES; ++i) {
            move = fmax(move, fabs(after[i] - x[i]) * per_scale[i]);
            x[i] = after[i];
        }
        for (int i = 0; i < STATES + ROWS; ++i) {
            if (i >= STATES && after[i] > 1e-11) return BROKE;
            trends[i].high = step ? fmax(trends[i].high, after[i]) : after[i];
            trends[i].low = step ? fmin(trends[i].low, after[i]) : after[i];
        }
        const int closing = step == span_end && in_doubt(trends, after, value > 0.05 * level_floor || look_up(x, at));
        still = move <= fmin(1e-12, last_move) ? still + 1 : 0;
        last_move = move;
        if (still == 12 || (step == span_end && step >= PATIENCE && !closing)) return SETTLED;
        if (step == span_end) span_end *= 2;
    }
    return BROKE;
}

/* Whether a run from x keeps the constraints, and its first input. Under disturbances the table must agree. */
static int lasts(const double x[], int least_steps, double first[])
{
    double at[3];
    int fate = HAS_CORE != 0 ? follow(x, PESSIMISTIC, least_steps, first) : BROKE;
    if (fate == BROKE) fate = follow(x, OPTIMISTIC, least_steps, first);
    look_up(x, at);
    return fate == IN_CORE || (fate == SETTLED && (SAMPLES == 1 || at[HAS_CORE != 0 ? PESSIMISTIC : OPTIMISTIC] <= 0));
}
"""
