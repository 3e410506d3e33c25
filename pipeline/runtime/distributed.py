"""Collectives over the processes that share a stage. Without `torch.distributed` there is one, and they are no-ops."""

from collections.abc import Callable

import torch
import torch.distributed as dist

from ovd.pipeline.runtime.environment import read_environment


def get_rank() -> int:
    """Return this process's global rank, or 0 if no process group is initialized."""
    return dist.get_rank() if dist.is_initialized() else 0


def get_world_size() -> int:
    """Return the process count over all nodes, or 1 if no process group is initialized."""
    return dist.get_world_size() if dist.is_initialized() else 1


def is_local_rank_zero() -> bool:
    """Return whether this process writes the stage's outputs. One per node does, as each has its own checkout."""
    return not read_environment().local_rank


def get_local_indices(count: int) -> range:
    """Return the indices in `range(count)` that this rank processes."""
    return range(get_rank(), count, get_world_size())


def all_gather_object[T](local_value: T) -> list[T]:
    """Return every rank's picklable `local_value`, ordered by rank."""
    values = [local_value] * get_world_size()
    if len(values) > 1:
        dist.all_gather_object(values, local_value)
    return values


def broadcast_from_rank_zero[T](compute_value: Callable[[], T]) -> T:
    """Call `compute_value` on rank 0 alone, and return its result on every rank."""
    if get_world_size() == 1:
        return compute_value()
    values: list[T | None] = [compute_value()] if get_rank() == 0 else [None]
    dist.broadcast_object_list(values)
    return values[0]  # type: ignore[return-value]


def all_reduce_any(*flags: bool) -> list[bool]:
    """Return, for each flag, whether any rank has set it. This does not synchronize with a GPU."""
    if get_world_size() == 1:
        return list(flags)
    counts = torch.tensor(flags, dtype=torch.int32)
    dist.all_reduce(counts)
    return counts.bool().tolist()
