"""The C of a filter that is the same for every model. Each kind of set defines `correct(x, goal, u)`."""

APPLY = """
double state[STATES], goal[INPUTS];
if (!wrap(x, state)) return 2;
for (int j = 0; j < INPUTS; ++j)
    if (isnan(wanted[j])) return 2;
for (int j = 0; j < INPUTS; ++j) {
    const double *fact = input_facts + j * FACTS;
    /* An input further beyond its bounds than this would only cost precision. */
    goal[j] = fmin(fmax(wanted[j], fact[LOW] - 1e3 * fact[SCALE]), fact[HIGH] + 1e3 * fact[SCALE]);
    goal[j] = fmin(fmax(goal[j], -1e150), 1e150);
    u[j] = fmin(fmax(goal[j], fact[LOW]), fact[HIGH]);
}
return correct(state, goal, u) ? 0 : 1;
"""

_COPY = """
static void copy(const double from[], double to[])
{
    for (int j = 0; j < INPUTS; ++j) to[j] = from[j];
}
"""

PROGRAMS = (
    _COPY
    + """
enum { WIDTH = INPUTS + 1, ALL_ROWS = ROWS + 2 * INPUTS };

static double dot(const double a[], const double b[])
{
    double sum = 0.0;
    for (int j = 0; j < INPUTS; ++j) sum += a[j] * b[j];
    return sum;
}

/* Split a normal into multiples of the active normals and a rest across them, by Gram-Schmidt. */
static void split(const double rows[], const int active[], int count, double shares[], double rest[])
{
    double q[WIDTH][INPUTS] = {{0}}, r[WIDTH][WIDTH] = {{0}};
    for (int k = 0; k <= count; ++k) {
        copy(rows + active[k] * WIDTH, rest);
        for (int i = 0; i < k; ++i) {
            r[i][k] = dot(q[i], rest) / dot(q[i], q[i]);
            for (int j = 0; j < INPUTS; ++j) rest[j] -= r[i][k] * q[i][j];
        }
        copy(rest, q[k]);
    }
    for (int i = count - 1; i >= 0; --i) {
        shares[i] = r[i][count];
        for (int k = i + 1; k < count; ++k) shares[i] -= r[i][k] * shares[k];
    }
}

/* Move v to the nearest point that keeps rows with unit normals: the dual method of Goldfarb and Idnani. */
static int nearest(const double rows[], double v[])
{
    int active[WIDTH] = {0}, count = 0, entering = 0;
    double multipliers[WIDTH] = {0}, shares[WIDTH] = {0}, rest[INPUTS] = {0};
    for (int iteration = 0; iteration < 50 + 10 * ALL_ROWS; ++iteration) {
        double worst = 1e-14 * (1 + sqrt(dot(v, v))), step = INFINITY;
        for (int r = 0, open = !entering; r < ALL_ROWS && open; ++r) {
            const double value = dot(rows + r * WIDTH, v) + rows[r * WIDTH + INPUTS];
            if (value > worst) {
                worst = value;
                active[count] = r;
                multipliers[count] = 0.0;
                entering = 1;
            }
        }
        if (!entering) return 1;
        const double *row = rows + active[count] * WIDTH;
        int leaving = -1;
        split(rows, active, count, shares, rest);
        if (count < INPUTS && dot(rest, rest) > 1e-20) step = (dot(row, v) + row[INPUTS]) / dot(rest, rest);
        else for (int j = 0; j < INPUTS; ++j) rest[j] = 0.0;
        for (int k = 0; k < count; ++k)
            if (shares[k] > 1e-12 && multipliers[k] / shares[k] < step) {
                step = multipliers[k] / shares[k];
                leaving = k;
            }
        if (!isfinite(step)) return 0;
        for (int j = 0; j < INPUTS; ++j) v[j] -= step * rest[j];
        for (int k = 0; k < count; ++k) multipliers[k] -= step * shares[k];
        multipliers[count] += step;
        for (int k = leaving; k >= 0 && k < count; ++k) {
            active[k] = active[k + 1];
            multipliers[k] = multipliers[k + 1];
        }
        entering = leaving >= 0;
        count += entering ? -1 : 1;
    }
    return 0;
}

/* What a row may reach. Above 0 the level loosens only the rows of the kind `loose` and later kinds. */
static double allowed(int r, double level, int loose)
{
    return kinds[r] == INPUT_ROW || (level > 0 && kinds[r] < loose) ? 0.0 : level;
}

/* The input nearest to the goal at a level, by programs linearised from `start`. On failure u stays as it was. */
static int project(const double x[], const double goal[], const double start[], double level, int loose, double u[])
{
    double rows[ALL_ROWS * WIDTH], at[INPUTS], v[INPUTS], change = INFINITY;
    copy(start, at);
    for (int turn = 0; turn < LINEARISATIONS && change > 1e-11; ++turn) {
        linearise(x, at, rows);
        for (int j = 0; j < INPUTS; ++j) {
            const double *fact = input_facts + j * FACTS;
            double *low = rows + (ROWS + 2 * j) * WIDTH, *high = low + WIDTH;
            for (int i = 0; i < INPUTS; ++i) low[i] = -(high[i] = i == j);
            low[INPUTS] = (fact[LOW] - at[j]) / fact[SCALE];
            high[INPUTS] = (at[j] - fact[HIGH]) / fact[SCALE];
            v[j] = (goal[j] - at[j]) / fact[SCALE];
        }
        for (int r = 0; r < ROWS; ++r) {
            double *row = rows + r * WIDTH;
            const double size = sqrt(dot(row, row));
            row[INPUTS] = size > 1e-10 ? (row[INPUTS] - allowed(r, level, loose)) / size : -INFINITY;
            for (int j = 0; j < INPUTS; ++j) row[j] = size > 1e-10 ? row[j] / size : 0.0;
        }
        if (!nearest(rows, v)) return 0;
        change = sqrt(dot(v, v));
        for (int j = 0; j < INPUTS; ++j) {
            const double *fact = input_facts + j * FACTS;
            at[j] = fmin(fmax(at[j] + fact[SCALE] * v[j], fact[LOW]), fact[HIGH]);
        }
    }
    linearise(x, at, rows);
    for (int r = 0; r < ROWS; ++r) {
        const double *row = rows + r * WIDTH, most = allowed(r, level, loose);
        /* A row that no input moves needs no margin, and once the state is lost it says nothing of the input. */
        const double unmoved = level > 0 && loose == REQUIRED ? INFINITY : fmax(most, 0.0);
        if (!(row[INPUTS] <= (dot(row, row) > 1e-20 ? most + 1e-3 * fabs(most) : unmoved) + round_off)) return 0;
    }
    copy(at, u);
    return 1;
}

/* The most by which a row, up to the kind `last`, exceeds a level. */
static double highest(const double x[], const double u[], double level, int last)
{
    double rows[ROWS * WIDTH], worst = -INFINITY;
    linearise(x, u, rows);
    for (int r = 0; r < ROWS; ++r) {
        if (isnan(rows[r * WIDTH + INPUTS])) return INFINITY;
        if (kinds[r] <= last) worst = fmax(worst, rows[r * WIDTH + INPUTS] - allowed(r, level, INPUT_ROW));
    }
    return worst;
}

static int correct(const double x[], const double goal[], double u[])
{
    const int within = inside(x);
    if (highest(x, u, -margin, SLOWING) <= 0 || project(x, goal, u, -margin, REQUIRED, u)) return within;

    /* The margin is out of reach, or the programs missed it. Find the lowest level from the best listed input. */
    double start[INPUTS], least = highest(x, u, 0.0, REQUIRED);
    for (int k = 0; k < TRIED; ++k) {
        const double value = highest(x, tried + k * INPUTS, 0.0, REQUIRED);
        if (value < least) {
            least = value;
            copy(tried + k * INPUTS, u);
        }
    }
    copy(u, start);
    for (int loose = SLOWING, found = 0; loose >= REQUIRED && !found; --loose) {
        double low = -margin, high = 0.0;
        while (!(found = project(x, goal, start, high, loose, u)) && high < 1e6) {
            low = high;
            high = 16 * high + 1e-12;
        }
        for (int halving = 0; halving < 30 && found; ++halving) {
            const double middle = (low + high) / 2;
            if (project(x, goal, u, middle, loose, u)) high = middle;
            else low = middle;
        }
    }
    return within && highest(x, u, 0.0, REQUIRED) <= 1e-10;
}
"""
)

SEARCH = (
    _COPY
    + """
enum { BY_TABLE, BY_RUN };

/* Whether an input leaves the next state inside by the margin: by the table, and then by that state's own run. */
static int clear(const double x[], const double u[], int test)
{
    for (int k = 0; k < SAMPLES; ++k) {
        double out[STATES + ROWS], at[3], first[INPUTS];
        advance(x, u, disturbances + k * DISTURBANCES, out);
        for (int i = 0; i < STATES + ROWS; ++i)
            if (!isfinite(out[i]) || (i >= STATES && out[i] > 0)) return 0;
        if (!look_up(out, at)) return 0;
        if ((margin > 0 || SAMPLES > 1) && at[HAS_CORE != 0 ? PESSIMISTIC : OPTIMISTIC] > -margin) return 0;
        if (test == BY_RUN && !lasts(out, 0, first)) return 0;
    }
    return 1;
}

/* Bisect towards the wanted input from the nearest that is clear, among the listed ones and the safest. */
static int search(const double x[], const double wanted[], const double safest[], int test, double u[])
{
    double least = INFINITY, anchor[INPUTS] = {0}, unsafe[INPUTS], middle[INPUTS];
    for (int k = 0; k <= TRIED; ++k) {
        const double *option = k ? tried + (k - 1) * INPUTS : safest;
        double distance = 0.0;
        for (int j = 0; j < INPUTS; ++j) distance += pow((option[j] - wanted[j]) / input_facts[j * FACTS + SCALE], 2);
        if (distance < least && clear(x, option, test)) {
            least = distance;
            copy(option, anchor);
        }
    }
    if (isinf(least)) return 0;
    copy(anchor, u);
    copy(wanted, unsafe);
    for (int halving = 0; halving < 12; ++halving) {
        for (int j = 0; j < INPUTS; ++j) middle[j] = (u[j] + unsafe[j]) / 2;
        copy(middle, clear(x, middle, test) ? u : unsafe);
    }
    /* With no margin, nothing else keeps the next state off the boundary. */
    for (int j = 0; j < INPUTS && margin <= 0; ++j) u[j] += 1e-3 * (anchor[j] - u[j]);
    return clear(x, u, BY_RUN);
}

static int correct(const double x[], const double goal[], double u[])
{
    const int within = keeps_limits(x);
    double wanted[INPUTS], safest[INPUTS] = {0};
    (void)goal;
    if (within && clear(x, u, BY_RUN)) return 1;
    copy(u, wanted);
    const int held = lasts(x, 1, safest);
    if (within && ((margin > 0 && search(x, wanted, safest, BY_TABLE, u)) || search(x, wanted, safest, BY_RUN, u)))
        return 1;
    copy(safest, u);
    return within && held;
}
"""
)
