"""`--scheduler`: a Dask cluster as an executor."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager

from feasym._extras import require
from feasym.symbolic.errors import ModelError, SolverError, shorten


@contextmanager
def cluster(address: str | None) -> Iterator[Executor | None]:
    if address is None:
        yield None
        return
    dask = require("distributed", "--scheduler")
    try:
        client = dask.Client(address, timeout=10)
    except OSError, ValueError:
        raise ModelError(
            f'--scheduler: no Dask scheduler answers at "{shorten(address)}"; check the address.'
        ) from None
    with client:
        try:
            yield client.get_executor(pure=False)
        except dask.KilledWorker:
            raise SolverError("The cluster keeps losing workers. The same command finishes the rest.") from None
