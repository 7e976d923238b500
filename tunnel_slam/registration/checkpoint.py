"""Weights files: float16 safetensors that carry their format version and model configuration."""

import json
from dataclasses import asdict
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from tunnel_slam.errors import InputError
from tunnel_slam.formats.atomic import atomic
from tunnel_slam.registration.geotransformer import GeoTransformer, ModelConfig

FORMAT_VERSION = 1
SHIPPED = Path(__file__).parent / "weights" / "geotransformer_tunnel.safetensors"


def save_model(model: GeoTransformer, path: Path) -> None:
    tensors = {name: tensor.detach().half().cpu() for name, tensor in model.state_dict().items()}
    header = {"version": FORMAT_VERSION, "method": "geotransformer", "config": asdict(model.config)}
    with atomic(path) as scratch:
        scratch.write_bytes(save(tensors, {"tunnel_slam": json.dumps(header)}))


def load_model(path: Path) -> GeoTransformer:
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})["tunnel_slam"])
            if header["version"] > FORMAT_VERSION:
                raise InputError(f"{path} was written by a newer tunnel_slam; upgrade to load it")
            config = header["config"] | {"widths": tuple(header["config"]["widths"])}
            model = GeoTransformer(ModelConfig(**config))
            model.load_state_dict({name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118
    except (OSError, SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is not a readable tunnel_slam weights file") from error
    return model.eval()
