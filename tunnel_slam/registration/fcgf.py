"""Fully convolutional geometric features (Choy, Park and Koltun, ICCV 2019), and their matches."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from tunnel_slam.geometry import Array
from tunnel_slam.registration.model import Model
from tunnel_slam.registration.model_config import ModelConfig
from tunnel_slam.registration.sparse import UNet
from tunnel_slam.registration.views import View


@dataclass(frozen=True)
class Descriptors:
    points: Array
    values: Tensor  # unit rows


@dataclass(frozen=True)
class Nearest:
    """For each source point, the target point with the nearest descriptor."""

    index: Array
    mutual: Array
    distance: Array

    @classmethod
    def of(cls, source: Tensor, target: Tensor) -> "Nearest":
        likeness = source.detach() @ target.detach().T
        best, index = likeness.max(1)
        mutual = best >= likeness.amax(0)[index]
        distance = (2 - 2 * best).clamp_min(0).sqrt()
        return cls(index.cpu().numpy(), mutual.cpu().numpy(), distance.cpu().numpy())


class OnFcgf(Model[Descriptors]):
    """A method that starts from FCGF's descriptors."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.fcgf = UNet(3, config.inputs, config.widths, config.fine_width)

    def encode(self, view: View) -> Descriptors:
        values: torch.Tensor = self.fcgf(view.points, self.tensor(view.features))
        return Descriptors(view.points, functional.normalize(values))
