"""Being one of the processes that `torchrun` starts."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

T = TypeVar("T")

_LONGEST_WAIT = timedelta(days=7)  # One rank's scans may take far longer than another's.


def rank() -> int:
    """Return this process's number among those that work together, or 0 if it is alone."""
    return distributed.get_rank() if _has_peers() else 0


def rank_count() -> int:
    """Return how many processes work together."""
    return distributed.get_world_size() if _has_peers() else 1


def rank_device() -> torch.device:
    """Return the GPU that `torchrun` means this process to use, made current, or else the CPU."""
    if not torch.cuda.is_available():
        return torch.device("cpu")
    torch.cuda.set_device(index := int(os.environ["LOCAL_RANK"]))
    return torch.device("cuda", index)


def gather(value: T) -> list[T]:
    """Wait for every rank to call this, and return their values in order."""
    if not _has_peers():
        return [value]
    values: list[Any] = [None] * rank_count()
    distributed.all_gather_object(values, value)
    return values


def unwrapped(network: nn.Module) -> nn.Module:
    """Return the network itself, without the wrapper that averages its gradients over the ranks."""
    return network.module if isinstance(network, DistributedDataParallel) else network


@contextmanager
def joined_ranks() -> Iterator[None]:
    """Connect to the other ranks for the length of a block, unless they are connected already."""
    if _has_peers():
        yield
        return
    distributed.init_process_group("gloo", timeout=_LONGEST_WAIT)
    try:
        yield
    finally:
        distributed.destroy_process_group()


def _has_peers() -> bool:
    return distributed.is_available() and distributed.is_initialized()
