"""Keeping small matrix products on one thread."""

from collections.abc import Callable
from functools import wraps

from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]


def one_blas_thread[**P, R](job: Callable[P, R]) -> Callable[P, R]:
    """For jobs of many small products, where waking BLAS's threads costs more than they save."""

    @wraps(job)
    def limited(*arguments: P.args, **options: P.kwargs) -> R:
        with threadpool_limits(1):
            return job(*arguments, **options)

    return limited
