"""The processes that `torchrun` started, or this one alone."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

from tunnel_slam.errors import TunnelSlamError
from tunnel_slam.registration.checkpoint import best_device

T = TypeVar("T")


@dataclass(frozen=True)
class Team:
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    @property
    def share(self) -> slice:
        return slice(self.rank, None, self.size)

    def total(self, values: Tensor) -> Tensor:
        """The sum over all processes, in place."""
        if self.size > 1:
            distributed.all_reduce(values)
        return values

    def from_leader(self, read: Callable[[], T]) -> T:
        """Only the leader's machine need have the files. Its error is everybody's."""
        box: list[Any] = [None]
        if self.leads:
            try:
                box = [read()]
            except TunnelSlamError as error:
                box = [error]
        if self.size > 1:
            distributed.broadcast_object_list(box)
        if isinstance(box[0], TunnelSlamError):
            raise box[0]
        return box[0]

    def counts(self, *values: float) -> list[float]:
        return self.total(torch.tensor(values, dtype=torch.float64, device=best_device())).tolist()


@contextmanager
def joined_team() -> Iterator[Team]:
    if not distributed.is_torchelastic_launched():
        yield Team()
        return
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    distributed.init_process_group("nccl" if torch.cuda.is_available() else "gloo")
    try:
        yield Team(distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
