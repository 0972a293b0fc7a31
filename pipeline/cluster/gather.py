"""Tables from the workers to one table on this process's device.

Workers on this host lend their device memory through CUDA IPC. All else comes by Dask's transport.
"""

from __future__ import annotations

import functools
import logging
import os
import uuid
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from tailrace.kernels.columns.buffers import Outline, put_together, take_apart
from tailrace.kernels.columns.concat import concat_tables
from tailrace.kernels.columns.conform import conformed
from tailrace.kernels.columns.table import Table
from tailrace.kernels.errors import DeviceError, DeviceMemoryError
from tailrace.kernels.runtime.backends import device
from tailrace.kernels.runtime.cores import machine_identity
from tailrace.pipeline.cluster import internals
from tailrace.pipeline.cluster.watch import Watch

if TYPE_CHECKING:
    from tailrace.kernels.runtime.cuda.ipc import Shared

logger = logging.getLogger(__name__)

# A worker keeps lent tables here, so they are not freed or spilled while another process reads.
_on_loan: dict[str, list[Table]] = {}


class Loan(NamedTuple):
    """A table in another process's device memory, which this one can open."""

    outline: Outline
    buffers: list[Shared]


def gather(watch: Watch, backend: str, futures: Sequence[Any], schema: pa.Schema) -> Table:
    """Concatenates the tables of tasks that have run, on this process's device."""
    if backend != "cuda":
        return concat_tables([conformed(table, schema) for table in watch.gather(list(futures))])
    from tailrace.kernels.runtime.cuda import ipc

    client = watch.client
    for future in futures:
        if future.status != "finished":  # a summary can be ahead of its table
            watch.result(watch.ending(future))
    gpu, token, keys = device("cuda"), uuid.uuid4().hex, [future.key for future in futures]
    try:
        offers = client.run(_lend, keys, token, _host(), os.getpid(), on_error="ignore").values()
        loans = {key: loan for offer in offers for key, loan in offer.items()}
        with ipc.borrowing(gpu) as borrow:
            tables = {}
            for key, loan in loans.items():
                try:
                    if isinstance(loan, DeviceError):
                        raise loan
                    tables[key] = put_together(gpu, loan.outline, map(borrow, loan.buffers))
                except DeviceMemoryError:
                    raise
                except DeviceError as error:
                    _warn(str(error))
            others = {future.key: future for future in futures if future.key not in tables}
            tables |= watch.gather(others) if others else {}
            return concat_tables([conformed(tables[key], schema) for key in keys], copy=True)
    finally:
        client.run(_take_back, token, on_error="ignore")


def _lend(
    keys: Sequence[Any], token: str, host: str, process: int, dask_worker: Any
) -> dict[Any, Loan | DeviceError]:
    from tailrace.kernels.runtime.cuda import ipc

    # A process cannot open its own handles.
    if _host() != host or os.getpid() == process:
        return {}
    gpu, loans = device("cuda"), dict[Any, Loan | DeviceError]()
    for key in keys:
        if (table := internals.held_table(dask_worker, key)) is None:
            continue
        _on_loan.setdefault(token, []).append(table)
        outline, buffers = take_apart(table)
        try:
            loans[key] = Loan(outline, [ipc.share(gpu, buffer) for buffer in buffers])
        except DeviceError as error:
            loans[key] = error
    if loans:
        gpu.synchronize()
    return loans


def _take_back(token: str) -> None:
    _on_loan.pop(token, None)


@functools.cache
def _host() -> str:
    return os.uname().nodename + machine_identity()


@functools.cache
def _warn(problem: str) -> None:
    logger.warning("Tailrace is gathering through Dask's transport, which is slower: %s", problem)
