"""Numba kernels as static C99, printed from their Python source and specialised to their arguments.

    x, u = Parameter("x", (2,)), Parameter("u", (1,))
    code, (body,) = transpile(Invocation(steer, (tables, work, 100, x, u)))
    text = f"{code} int apply(const double x[], double u[]) {{ {body} }}"

The arguments are those of the call in Python, with a `Parameter` for each array that the C caller supplies. Other
arrays become constant tables or, if a kernel writes to them, lie on the stack and start each call with the contents
that they have now. `call(address, ...)` becomes the graph that `point_function` compiled there.

A kernel may use scalars, tuples, NamedTuples, arrays and their rows, `if`, `while`, `for` over a `range`, other
kernels, module constants, `is None`, and the operators and functions of `scalars`. An `if` on a constant, a length or
`is None` is settled while printing. A name keeps to one array or NamedTuple.
Numbers from an array of fewer than 64 bits must meet a 64-bit one in arithmetic, or pass `np.float64` or `np.int64`.
Anything else raises `NotImplementedError`. As in Numba, indices and the range of integers are not checked.
"""

from feasym.codegen.transpile.unit import Invocation, Parameter, transpile

__all__ = ["Invocation", "Parameter", "transpile"]
