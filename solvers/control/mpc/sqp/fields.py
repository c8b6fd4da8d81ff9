"""What the stages' graphs and the loop that runs them must agree on."""

import numpy as np

HARD = 1e12  # the bound on a hard row's multiplier
FIXED = -1.0  # in place of that bound: a hard row that no input moves
SOFTNESS = 1e-11  # μ: an active row gives way by this times the change of its multiplier

# The sweeps. Each runs one graph on every stage.
LINEARISE, BACKWARD, FORWARD, JUDGE, REVISE, RATIO, ADVANCE, ROLLOUT = range(8)
SWEEPS = 8
SEQUENTIAL = (BACKWARD, FORWARD, ROLLOUT)

# The settings of a lane, which open its record.
(
    RENEW,  # 1 for a new iterate that was put in place; 2 for the last trial
    BLEND,  # the share of the way to the QP's multipliers that comes with it
    OBJECTIVE,  # 1 to lower the cost; 0 to lower the violation
    ROW_SOFTNESS,
    HAS_GAPS,
    NUDGE,  # how far beside the iterate its derivatives are taken
    CURVATURE,  # 1 for Newton's Hessian; 0 for the cost's alone
    DAMPING,
    REVISING,
    ADVANCING,  # 1 to begin an interior-point method; 2 to take its step
    CENTRE,  # τ, the product that it aims at for each multiplier and its slack
    SHARE,  # the length of that step, for the multipliers
    SLACK_SHARE,
    LINEAR,  # 1 if a trial's states are those of the QP, whatever gaps that leaves
    ALPHA,  # the length of a trial's step; below 0, the trial's inputs are given
) = range(15)
SETTINGS = 15

# What a sweep leaves at the start of each stage's record.
COST, VIOLATION, SQUARES, WORST, WORST_FIXED, GAP, MOTION = range(7)  # of an iterate, or of a trial
INDEFINITE, PIVOTS = 7, 8
ERROR, STEP, RESIDUAL, DESCENT, LEFT, LEFT_SQUARES, MULTIPLIER, GIVE = range(9, 17)  # of the QP's step
# Of an interior-point step: by how many times it oversteps the bounds, and the terms of Σ (y + Δy)(s + Δs).
BLOCKING, SLACK_BLOCKING, PAIRS, PRODUCT, BY_MULTIPLIER, BY_SLACK, BY_BOTH = range(17, 24)
RESULTS = 24

# A run's memory opens with how its last solve went. Each stage's state, inputs, multipliers and costate follow.
OUTCOME, ITERATIONS, HINGE = range(3)
HEADER = 3
NO_PLAN, FEASIBLE, OPTIMAL, FREE = range(4)  # a free plan is optimal, and no limit has a say in it

_WHOLE = """width lanes stages paths blocks settings code parents places leaders inputs input_places input_scales
states state_places root loads load_places load_sources load_ends saves save_places multipliers multiplier_places
guesses guess_inputs scores memory runs convex kinked smoothed unstable cost_sees_state most_iterations step_repeats"""
SIZES = np.dtype([(name, np.int64) for name in _WHOLE.split()] + [("least_damping", float)])

_WHOLE = """column run need guess phase restoring gaps small interior qp_iterations iterations attempt_iterations
nudges restorations searches optimisations outcome search_outcome varied saddle escapes scored modified linear"""
_REAL = """cost violation norm worst gap funnel predicted step alpha damping trust first_centre best least worst_guess
multiplier last_damping"""
LANE = np.dtype([(name, np.int64) for name in _WHOLE.split()] + [(name, float) for name in _REAL.split()])
