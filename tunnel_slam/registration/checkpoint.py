"""Weights files: float16 safetensors that carry their format version and model configuration."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from tunnel_slam.errors import InputError
from tunnel_slam.formats.atomic import atomic
from tunnel_slam.registration.authors import AUTHORS_SUFFIXES, import_checkpoint
from tunnel_slam.registration.cdmct import CDMCT
from tunnel_slam.registration.cofinet import CoFiNet
from tunnel_slam.registration.dgr import DGR
from tunnel_slam.registration.geotransformer import GeoTransformer
from tunnel_slam.registration.lmvr import LMVR
from tunnel_slam.registration.model import Model
from tunnel_slam.registration.model_config import ModelConfig

FORMAT_VERSION = 3
MODELS: dict[str, type[Model]] = {
    "geotransformer": GeoTransformer,
    "cofinet": CoFiNet,
    "dgr": DGR,
    "lmvr": LMVR,
    "cdmct": CDMCT,
}


def shipped(method: str, scenes: str = "tunnel") -> Path:
    return Path(__file__).parent / "weights" / f"{method}_{scenes}.safetensors"


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def new_model(config: ModelConfig) -> Model:
    return MODELS[config.method](config)


def save_model(model: Model, path: Path) -> None:
    tensors = {name: tensor.detach().half().cpu() for name, tensor in model.state_dict().items()}
    header = {"version": FORMAT_VERSION, "config": asdict(model.config)}
    with atomic(path) as scratch:
        scratch.write_bytes(save(tensors, {"tunnel_slam": json.dumps(header)}))


def _config(header: dict[str, Any]) -> ModelConfig:
    fields = dict(header["config"])
    if header["version"] == 1:
        fields["inputs"] = 6
        fields["neighbour_limits"] = [fields.pop("neighbour_limit")] * len(fields["widths"])
    for name in ("widths", "neighbour_limits", "without"):
        fields[name] = tuple(fields.get(name, ()))
    return ModelConfig(**fields)


def load_model(path: Path) -> Model:
    """One of our files, or a checkpoint of GeoTransformer's authors."""
    if not path.is_file():
        raise InputError(f"the weights file {path} does not exist")
    if path.suffix.lower() in AUTHORS_SUFFIXES:
        return import_checkpoint(path).eval()
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})["tunnel_slam"])
            if header["version"] > FORMAT_VERSION:
                raise InputError(f"{path} was written by a newer tunnel_slam; upgrade to load it")
            model = new_model(_config(header))
            model.load_state_dict({name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118
    except (OSError, SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is not a readable tunnel_slam weights file") from error
    return model.eval()
