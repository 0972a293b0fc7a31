"""The keys of a job's `cluster`."""

from __future__ import annotations

from typing import Annotated, Any, Literal, TypeAlias

import pydantic
from pydantic import BeforeValidator, Field

from tailrace.kernels.storage.urls import without_secrets
from tailrace.pipeline.job.config.values import (
    PathText,
    Real,
    Section,
    Whole,
    as_number,
    parse_bytes,
)

Size: TypeAlias = int | float | str
DEFAULT_TIMEOUT = 30.0


def _size(value: Size) -> float:
    return parse_bytes(value) if isinstance(value, str) else value


class Cluster(Section):
    """Where a job runs."""

    backend: Literal["auto", "cuda", "cpu", "emulate"] = "auto"
    """What computes: `auto` takes the GPUs if there are any, and otherwise the CPU."""
    executor: Literal["dask", "local"] = "dask"
    """`dask` runs the job on a cluster, and `local` in this process, on one device."""
    workers: Annotated[Whole, Field(ge=1, le=1024)] | None = None
    """The most workers to start or, with `scheduler`, the number to wait for."""
    dashboard_address: str | None = None
    """The host:port of Dask's dashboard. By default, 127.0.0.1:8787."""
    scheduler: Annotated[str, Field(min_length=1)] | None = None
    """The address of a running Dask scheduler, to use in place of a new cluster."""
    timeout: Annotated[Real, Field(gt=0, le=1e9)] = DEFAULT_TIMEOUT
    """Seconds to wait for the scheduler, or for a worker when there is none."""
    trace: bool = True
    """Time each kernel with CUDA events."""
    performance_report: PathText | None = None
    """A .html file to write Dask's performance report to."""
    device_memory_limit: Annotated[Size, BeforeValidator(as_number)] | None = None
    """Bytes, a size such as 20GB, or a fraction of a GPU's memory. By default, 0.8."""
    protocol: Literal["tcp", "tls", "ucx"] | None = None
    """How the processes of a new cluster talk to each other."""
    rmm_pool_size: Size | None = None
    """The size that RMM's pool starts with. This and the other `rmm_` keys go to dask-cuda."""
    rmm_maximum_pool_size: Size | None = None
    """The size that RMM's pool may grow to."""
    rmm_release_threshold: Size | None = None
    """With `rmm_async`, the size above which unused memory is given back."""
    rmm_async: bool | None = None
    """Use CUDA's stream-ordered allocator through RMM."""
    rmm_managed_memory: bool | None = None
    """Use CUDA's managed memory through RMM."""

    @property
    def cuda_options(self) -> dict[str, Any]:
        names = {name for name in Cluster.model_fields if name.startswith("rmm_")}
        return self.model_dump(include=names | {"protocol"}, exclude_none=True)

    @property
    def dask_keys(self) -> list[str]:
        """The keys that are set, among those that only a Dask cluster acts on."""
        own = {"backend", "executor", "workers", "trace", "device_memory_limit"}
        defaults = Cluster()
        return [key for key, value in self if key not in own and value != getattr(defaults, key)]

    def memory_limit(self, device_memory: int | None) -> int | None:
        """`device_memory_limit` in bytes. A fraction counts only where there is a device."""
        if self.device_memory_limit is None:
            return None
        size = _size(self.device_memory_limit)
        return int(size if size > 1 else size * (device_memory or 0)) or None

    @pydantic.field_validator("device_memory_limit")
    @classmethod
    def _bytes_or_fraction(cls, limit: Size | None) -> Size | None:
        if limit is not None and not (0 < _size(limit) <= 1 or 1 << 16 <= _size(limit) < 1 << 60):
            raise ValueError(
                f"it must be a size from 64KiB, such as 20GB, or a fraction up to 1; got {limit!r}"
            )
        return limit

    @pydantic.field_serializer("scheduler", when_used="json-unless-none")
    def _without_secrets(self, address: str) -> str:
        return without_secrets(address)

    @pydantic.field_validator("dashboard_address")
    @classmethod
    def _host_and_port(cls, address: str | None) -> str | None:
        if address is None:
            return None
        host, _, port = address.rpartition(":")
        if not (host and port.isdecimal() and int(port) < 65536):
            raise ValueError(f"it must be host:port, such as 127.0.0.1:8787; got {address!r}")
        return address
