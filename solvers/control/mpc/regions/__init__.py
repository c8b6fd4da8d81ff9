"""The MPC of a linear plant with a convex quadratic cost and linear constraints."""
