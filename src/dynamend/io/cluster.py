"""Connecting to a Dask cluster."""

from collections.abc import Iterator
from contextlib import contextmanager

from dynamend.core.passes import CLIENT
from dynamend.errors import InputError
from dynamend.io.extras import needed
from dynamend.progress import log


@contextmanager
def cluster(address: str | None) -> Iterator[None]:
    """Inside this block, passes over gridded data run on that scheduler's workers; with None, here.

    The workers need dynamend, and must see the input and output files under the same paths.
    """
    if address is None:
        yield
        return
    distributed = needed("distributed", "--scheduler")
    try:
        client = distributed.Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise InputError(
            f"--scheduler {address}: no Dask scheduler answers there. Check the address."
        ) from error
    with client:
        if not client.nthreads():
            log.info("Waiting for workers to join %s", address)
        client.forward_logging(log.name)
        token = CLIENT.set(client)
        try:
            yield
        finally:
            CLIENT.reset(token)
