"""Model predictive control, with a subpackage or a file for each way to solve its program."""
