"""Keeping small matrix products on one thread."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

P = ParamSpec("P")
R = TypeVar("R")


def one_blas_thread(job: Callable[P, R]) -> Callable[P, R]:
    """For jobs of many small products, where waking BLAS's threads costs more than they save."""

    @wraps(job)
    def limited(*arguments: P.args, **options: P.kwargs) -> R:
        with threadpool_limits(1):
            return job(*arguments, **options)

    return limited
