"""Which rank of a training job this process is, and which GPU is its own."""

from __future__ import annotations

import os
import sys

from tailrace.kernels.errors import UsageError
from tailrace.kernels.runtime.backends import find_gpus


def rank_and_world_size(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """What is not given comes from PyTorch's process group, or else from torchrun's variables."""
    if rank is None and world_size == 1:
        rank = 0
    if rank is None or world_size is None:
        group = sys.modules.get("torch.distributed")
        if group and group.is_available() and group.is_initialized():
            found = group.get_rank(), group.get_world_size()
        else:
            found = _variable("RANK"), _variable("WORLD_SIZE")
        world_size = world_size or (1 if found[1] is None else found[1])
        rank = found[0] if rank is None else rank
    if rank is None and world_size > 1:
        raise UsageError(f"world_size is {world_size}, but neither `rank` nor RANK is set")
    if (rank or 0) >= world_size:
        raise UsageError(f"rank must be less than world_size; got {rank} of {world_size}")
    return rank or 0, world_size


def own_gpu() -> int:
    """The one that torchrun's LOCAL_RANK numbers, or else the current one."""
    if (local_rank := _variable("LOCAL_RANK")) is not None:
        # A launcher may show each rank only its own GPU, or have several ranks share one.
        return local_rank % find_gpus().visible
    import cupy

    return int(cupy.cuda.runtime.getDevice())


def is_data_loader_worker() -> bool:
    data = sys.modules.get("torch.utils.data")
    return bool(data and data.get_worker_info())


def _variable(name: str) -> int | None:
    if not (text := os.environ.get(name)):
        return None
    if not text.isdecimal():
        raise UsageError(f"the environment's {name} must be a whole number; got {text!r}")
    return int(text)
