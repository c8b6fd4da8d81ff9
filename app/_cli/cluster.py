"""`--scheduler`: a Dask cluster as an executor."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager

from feasym.symbolic.errors import ModelError, SolverError, shorten


@contextmanager
def cluster(address: str | None) -> Iterator[Executor | None]:
    if address is None:
        yield None
        return
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise ModelError("--scheduler needs Dask; install it with: pip install distributed") from None
    try:
        client = Client(address, timeout=10)
    except (OSError, ValueError):
        raise ModelError(
            f'--scheduler: no Dask scheduler answers at "{shorten(address)}"; check the address.'
        ) from None
    with client:
        try:
            yield client.get_executor(pure=False)
        except KilledWorker:
            raise SolverError("The cluster keeps losing workers. The same command finishes the rest.") from None
